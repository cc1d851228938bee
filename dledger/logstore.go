package dledger

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/commitlog"
)

// logStore is the ledger as a raft.LogStore. Raft's main loop alone changes it.
//
// Records never pass through Raft. GetLog leaves a command's Data empty: the
// transport and the state machine read it from the segments, into buffers of
// their own. And a leader's command arrives empty: StoreLogs fills it with the
// writes that are waiting at that moment.
type logStore struct {
	g       *Group
	scratch []byte
}

func (s *logStore) FirstIndex() (uint64, error) { return s.g.ledger.first(), nil }
func (s *logStore) LastIndex() (uint64, error)  { return s.g.ledger.last().index, nil }

func (s *logStore) GetLog(index uint64, out *raft.Log) error {
	l := &s.g.ledger
	// Raft asks for its last entry as it starts. After a clean stop that is the
	// anchor, whose header would take a walk over a whole segment.
	if anchor := l.upTo(0); index == anchor.index && index > 0 {
		*out = raft.Log{Index: index, Term: anchor.term, Type: raft.LogNoop}
		return nil
	}
	h, err := l.header(index)
	if err != nil {
		return err
	}
	*out = raft.Log{Index: h.index, Term: h.term, Type: h.kind}
	if h.kind == raft.LogConfiguration {
		l.mu.RLock()
		body := l.configs[index] // Raft decodes only those that are not applied yet
		l.mu.RUnlock()
		out.Data = s.g.showConfig(body)
	}
	return nil
}

func (s *logStore) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs does not sync: the transport waits for that, on both ends. A
// replicated entry is known by its Extensions, which hold its stored form, and
// not by Raft's state, which can change beside this call.
func (s *logStore) StoreLogs(entries []*raft.Log) error {
	g := s.g
	g.health.storing.begin()
	defer g.health.storing.end()
	store := s.storeLeading
	if len(entries[0].Extensions) > 0 {
		store = s.storeReplicated
	}
	err := store(entries)
	if !slices.ContainsFunc(entries, func(e *raft.Log) bool { return e.Type == raft.LogConfiguration }) {
		return err
	}
	// Whatever the flush mode, a configuration is on disk before it is in force.
	g.refreshRoster(nil)
	return cmp.Or(err, g.log.Sync(g.log.End()))
}

func (s *logStore) storeLeading(entries []*raft.Log) error {
	g := s.g
	for i, entry := range entries {
		if err := s.storeOwn(entry); err != nil {
			if i > 0 {
				g.requestRestart(err)
			}
			return err
		}
	}
	// Where no follower's reply stands between this copy and the commit, it is synced here.
	if len(g.roster.Load().voters) == 1 && !g.opts.AsyncFlush {
		return g.log.Sync(g.log.End())
	}
	g.startSync()
	return nil
}

func (g *Group) startSync() {
	if !g.opts.AsyncFlush {
		g.log.StartSync()
	}
}

func (s *logStore) storeOwn(entry *raft.Log) error {
	g := s.g
	end, body := g.ledger.last().end, entry.Data
	h := header{index: entry.Index, term: entry.Term, kind: entry.Type}
	f := flight{index: h.index, term: h.term, began: time.Now()}
	switch entry.Type {
	case raft.LogConfiguration:
		body = g.sign(body)
	case raft.LogCommand:
		f.batch = g.takeBatch(h.term, end)
		if f.batch != nil {
			body = f.batch.Data
			g.sm.Stamp(place(g.log, end, headerSize+int64(len(body)))+headerSize, body)
		}
	}
	h.pos = place(g.log, end, headerSize+int64(len(body)))
	s.scratch = appendEntry(s.scratch[:0], &h, body)
	if entry.Type == raft.LogCommand {
		g.launch(f) // first, so that its writers get an outcome even if the disk hangs
	}
	encoded := s.scratch
	s.scratch = g.ledger.recent.keep(h, encoded) // only the next call can be given this buffer again
	return g.ledger.append(h, encoded)
}

func (s *logStore) storeReplicated(entries []*raft.Log) error {
	for _, entry := range entries {
		h, err := parseHeader(entry.Extensions)
		if err == nil {
			err = s.g.ledger.append(h, entry.Extensions)
		}
		if err != nil {
			s.g.requestRestart(err)
			return err
		}
	}
	return nil
}

// DeleteRange only ever cuts a conflicting tail. Raft would also call it to
// compact, with the same arguments, but its settings rule that out.
func (s *logStore) DeleteRange(from, to uint64) error {
	g := s.g
	if last, applied := g.ledger.last().index, g.appliedIndex.Load(); to < last || from <= applied {
		return fmt.Errorf("cut entries %d to %d of a log that ends at %d and is applied up to %d: %w",
			from, to, last, applied, errors.ErrUnsupported)
	}
	defer g.refreshRoster(nil)
	return g.ledger.cut(from)
}

// reserve is the disk space that writes leave free for the entries of a new
// term. Without it a full disk would depose one leader after another.
func reserve(log *commitlog.Log) int64 { return min(64<<10, log.SegmentSize()/4) }
