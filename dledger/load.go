package dledger

import (
	"crypto/rand"

	"github.com/hashicorp/raft"
)

// A group can begin with records that it did not write. One founder is given
// them before it first starts, as committed entries after a base state. It has no
// vote file, so like its empty peers it waits for all founders; its log is then the
// best, and they refill from it. Its uid is new, so two that were loaded apart
// refuse each other: their entries would agree in index and term alone.

// BeginLoad starts the log of an empty replica at the base state that is made for
// a mark, in place of Start. Each call of load then appends and applies an entry,
// once stamp has told its records their position.
func (g *Group) BeginLoad(base func(mark []byte) []byte) (load func(records []byte, stamp func(pos int64)) error, err error) {
	s := &seed{applier{g: g}}
	// Entry 1 is every founder's, and has no uid.
	m := mark{index: 2, term: 1, configIndex: 2, config: signConfig(raft.EncodeConfiguration(votersOf(g.listedIDs())), rand.Text(), 0)}
	return func(records []byte, stamp func(pos int64)) error {
		last := g.ledger.last()
		h := header{index: last.index + 1, term: last.term, kind: raft.LogCommand, pos: place(g.log, last.end, headerSize+int64(len(records)))}
		stamp(h.pos + headerSize)
		s.entry = appendEntry(s.entry[:0], &h, records)
		return s.Add(s.entry)
	}, s.Begin(base(m.appendTo(nil)))
}

// LastEntry returns the term and index of the log's last.
func (g *Group) LastEntry() (term, index uint64) {
	last := g.ledger.last()
	return last.term, last.index
}
