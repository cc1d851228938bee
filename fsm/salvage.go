package fsm

import (
	"errors"
	"fmt"
	"maps"

	"dlnode/cq"
	"dlnode/internal/base/record"
)

// A rebuild that meets damage which cannot be repaired yet goes on past it. The
// queues' ends are known without the log, so every lost message still gets its
// offset, with a unit of size zero that no reader can pass. Such a view is
// partial: no checkpoint counts on it, and Rebuild replaces it.

var errPartial = fmt.Errorf("the queues were rebuilt from a damaged log: %w", ErrCorrupt)

// span is a queue's first offset and the one after its last.
type span struct{ first, end int64 }

// known returns what a rebuild must come to, apart from the units. The ledger is nil if it is not known.
func (f *FSM) known() (spans map[cq.ID]span, ledger []byte) {
	spans = map[cq.ID]span{}
	if s := f.adopted; s != nil {
		for _, end := range s.ends {
			spans[end.id] = span{-1, end.offset}
		}
		cq.Spans(s.derived.queues, func(id cq.ID, first, end int64) { spans[id] = span{first, end} })
		return spans, f.ledger
	}
	for id := range f.view.queues.Ends() {
		first, end := f.view.queues.Offsets(id)
		spans[id] = span{first, end}
	}
	if !f.view.unsettled {
		ledger = f.view.ledger.Encode(f.pos.Load())
	}
	return spans, ledger
}

// salvage is replay for a log that is damaged, or whose oldest base state is.
func (f *FSM) salvage() (*view, error) {
	spans, ledger := f.known()
	base, err := f.readBase(f.log.Start())
	baseLost := errors.Is(err, ErrCorrupt)
	if baseLost {
		base, err = &state{pos: f.log.Start()}, nil
		for id, s := range spans {
			if s.first >= 0 && f.DroppedAt(id) < base.pos {
				base.ends = append(base.ends, queueEnd{id, s.first})
			}
		}
	}
	if err != nil {
		return nil, err
	}
	lostAt, holes := base.pos, false
	// reach makes a queue end at offset.
	reach := func(v *view, id cq.ID, offset int64) error {
		_, end := v.queues.Offsets(id)
		if end > offset { // it was dropped in a hole
			v.queues.Drop(id)
			end = 0
		}
		if end == 0 && (!holes || baseLost && spans[id].first < 0) {
			return v.queues.Trim(id, offset)
		}
		for ; end < offset; end++ {
			if err := v.queues.Append(id, end, cq.Unit{Pos: lostAt}); err != nil {
				return err
			}
		}
		return nil
	}
	v, err := f.replay(base, func(from, to int64, visit func(int64, []byte) error) error {
		return f.opts.Salvage(from, to, visit, func(from, _ int64) { lostAt, holes = from, true })
	}, func(v *view, r record.Record) error {
		if !r.Queued() || !holes && !baseLost {
			return nil
		}
		id, _, _ := f.describe(r)
		return reach(v, id, r.QueueOffset())
	})
	if err != nil || !holes && !baseLost {
		return v, err
	}
	for id := range maps.Collect(v.queues.Ends()) {
		if _, exists := spans[id]; !exists {
			v.queues.Drop(id)
		}
	}
	for id, s := range spans {
		if err := reach(v, id, s.end); err != nil {
			return nil, err
		}
	}
	// An outcome or a delivery may lie in a hole, and must not be made again.
	v.partial = true
	v.unsettled = !v.ledger.Decode(ledger, f.pos.Load()) && holes && v.hasDeferred()
	if holes {
		v.lostTimers, err = v.ledger.HasLostTimers(v.queues)
	}
	return v, err
}

// asPartial turns a checkpoint into one that has the queues' ends, and nothing derived.
func (v *view) asPartial(s *state) {
	s.derived = derivedState{}
	for id, offset := range v.queues.Ends() {
		s.ends = append(s.ends, queueEnd{id, offset})
	}
	if v.unsettled {
		delete(s.meta, ledgerTable)
	}
}

// Partial returns an error if the queues and the index were last rebuilt past damage in the log.
func (f *FSM) Partial() error {
	f.viewMu.RLock()
	defer f.viewMu.RUnlock()
	if f.view.partial {
		return errPartial
	}
	return nil
}

// Rebuild replaces a partial view, for when some of that damage has been repaired.
func (f *FSM) Rebuild() error {
	f.saveMu.Lock()
	defer f.saveMu.Unlock()
	if f.Err() != nil || !f.view.partial {
		return f.Err()
	}
	return f.rebuild(errPartial)
}
