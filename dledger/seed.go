package dledger

import (
	"crypto/rand"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/internal/base/image"
)

// UID returns the group's, or "" before its first leader has drawn one.
func (g *Group) UID() string {
	uid, _, _ := g.who.own()
	return uid
}

// Seed is for a replica with an empty log, in place of Start.
func (g *Group) Seed() image.Replica { return &seed{applier{g: g}} }

// seed fills a replica from a backup, without Raft: all of a backup was committed.
type seed struct{ applier }

func (s *seed) Begin(base []byte) error {
	_, err := s.g.restore(base)
	return err
}

func (s *seed) Add(entry []byte) error {
	g := s.g
	h, err := parseHeader(entry)
	if err == nil {
		err = g.ledger.append(h, entry)
	}
	if err != nil {
		return err
	}
	g.joined.Store(0) // a member that the old group removed may have had this replica's id
	defer g.ledger.release(h.index)
	return s.apply(h, entry[headerSize:])
}

// Found appends a configuration with a new uid, so that each group refuses the
// other's members. A recovery's higher epoch alone would fence the old group,
// which may be alive and well. The other voters have empty stores, and such a
// member votes only for the best log among all the others: this one.
func (s *seed) Found() error {
	g := s.g
	_, epoch, _ := g.who.own()
	// Whoever replays the old configurations keeps the highest epoch.
	uid, epoch := rand.Text(), max(epoch+1, uint64(max(time.Now().UnixMilli(), 0)))
	body := signConfig(raft.EncodeConfiguration(votersOf(g.listedIDs())), uid, epoch)
	last := g.ledger.last()
	h := header{index: last.index + 1, term: last.term + 1, kind: raft.LogConfiguration, pos: place(g.log, last.end, headerSize+int64(len(body)))}
	if err := s.Add(appendEntry(nil, &h, body)); err != nil {
		return err
	}
	return g.votes.update(func(v *vote) {
		*v = vote{term: h.term, votedTerm: h.term, votedFor: nobody, uid: uid, epoch: epoch, firmConfig: h.index, joined: h.index}
	})
}
