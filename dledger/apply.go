package dledger

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/commitlog"
	"dlnode/internal/base/pending"
	"dlnode/internal/base/wait"
	"dlnode/internal/base/wire"
)

// mark is Raft's part of the state, saved by the state machine beside its own.
type mark struct {
	index, term uint64
	configIndex uint64
	config      []byte // as raft.EncodeConfiguration gives it
}

func (m mark) appendTo(b []byte) []byte {
	return wire.AppendBytes(wire.AppendUint(b, m.index, m.term, m.configIndex), m.config)
}

// parseMark reads an empty mark as the start of the log.
func parseMark(b []byte) (mark, error) {
	if len(b) == 0 {
		return mark{}, nil
	}
	r := wire.NewReader(b)
	m := mark{r.Uint(), r.Uint(), r.Uint(), slices.Clone(r.Bytes())}
	if r.Err() != nil || checkConfiguration(m.config) != nil {
		return m, fmt.Errorf("the saved Raft state is malformed: %w", commitlog.ErrCorrupt)
	}
	return m, nil
}

func (m mark) at(end int64) point { return point{m.index, m.term, end} }

// checkConfiguration turns the library's panic into an error.
func checkConfiguration(encoded []byte) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	raft.DecodeConfiguration(encoded)
	return nil
}

// applier is the raft.FSM. Raft only tells it how far the log is committed. It
// follows the ledger up to there, since Raft would skip the no-ops and could
// repeat entries after a restart.
type applier struct {
	g            *Group
	entry, saved []byte // buffers
}

func (a *applier) Apply(committed *raft.Log) any {
	g := a.g
	for g.applied.index < committed.Index && g.Err() == nil {
		g.health.applying.begin()
		err := a.applyNext()
		if g.health.applying.end(); errors.Is(err, errInterrupted) {
			return nil
		} else if err != nil {
			g.fail(err)
		}
	}
	g.ledger.release(g.applied.index)
	if g.applied.term != g.leadTerm.Load() {
		g.beginTerm(g.applied.term)
	}
	return nil
}

// StoreConfiguration has Raft report a committed configuration too.
func (a *applier) StoreConfiguration(index uint64, _ raft.Configuration) {
	a.Apply(&raft.Log{Index: index})
}

func (a *applier) applyNext() error {
	g := a.g
	h, err := g.ledger.header(g.applied.index + 1)
	if err != nil {
		return fmt.Errorf("committed entry %d: %w", g.applied.index+1, err)
	}
	var own *pending.Batch
	settled := g.takeFlights(func(f flight) bool {
		if f.index == h.index && f.term == h.term {
			own = f.batch
			g.gathering.expect(own.Writes(), time.Since(f.began), g.queue)
		}
		// Terms never fall along the log, so this entry also rules out later flights of earlier terms.
		return f.index <= h.index || f.term < h.term
	})
	for _, f := range settled {
		if f.batch != own {
			g.finish(f.batch, ErrNotLeader)
		}
	}
	if own == nil {
		if a.entry, err = g.readCommitted(a.entry[:0], h); err != nil {
			return err
		}
		return a.apply(h, a.entry[headerSize:])
	}
	if err := a.apply(h, own.Data); err != nil {
		g.finish(own, fmt.Errorf("%w: %s", ErrUnknownOutcome, err.Error()))
		return err
	}
	g.finish(own, nil)
	return nil
}

func (a *applier) apply(h header, body []byte) error {
	g := a.g
	m := g.applied
	m.index, m.term = h.index, h.term
	if h.kind == raft.LogConfiguration {
		m.configIndex, m.config = h.index, slices.Clone(body)
	}
	if h.kind != raft.LogCommand {
		body = nil
	}
	a.saved = m.appendTo(a.saved[:0])
	if err := g.sm.Apply(h.end()-int64(len(body)), body, a.saved); err != nil {
		return err
	}
	g.setApplied(m)
	if h.kind == raft.LogConfiguration {
		c := g.roster.Load().applied
		g.who.learn(c)
		g.noteConfig(c.index, c.has(g.opts.ID))
		wait.Wake(g.news)
	}
	return nil
}

// setApplied is for the applier, or for others while Raft is stopped.
func (g *Group) setApplied(m mark) {
	if m.configIndex != g.applied.configIndex {
		g.refreshRoster(new(parseConfig(m.configIndex, m.config)))
	}
	g.applied = m
	g.appliedIndex.Store(m.index)
}

// Raft is set never to take a snapshot, and the transport keeps installs from it.

func (*applier) Snapshot() (raft.FSMSnapshot, error) { return nil, errors.ErrUnsupported }
func (*applier) Restore(io.ReadCloser) error         { return errors.ErrUnsupported }

// Replay visits the records of the entries from one position to another, checking each entry.
func (g *Group) Replay(from, to int64, visit func(pos int64, records []byte) error) error {
	s := scanner{log: g.log}
	var previous header
	for pos := from; pos < to; {
		h, size, err := s.next(pos)
		if err == nil && size == 0 {
			err = fmt.Errorf("no entry at pos %d: %w", pos, commitlog.ErrCorrupt)
		}
		if err != nil {
			return err
		}
		if pos += size; h.index == 0 {
			continue
		}
		if previous.index != 0 {
			if err := h.follows(previous.index, previous.term); err != nil {
				return err
			}
		}
		previous = h
		body, err := s.body(h)
		if err == nil && h.kind == raft.LogCommand {
			err = visit(h.pos+headerSize, body)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
