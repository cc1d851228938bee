package fsm

import (
	"errors"
	"strconv"

	"dlnode/cq"
	"dlnode/internal/base/record"
)

// The Java broker keeps metadata outside its log, and writes no base states. These make up for that.

// Restart takes the state back to pos, where the log starts, so that all of the
// log is applied again. If there is no base state there, one is made of the
// current metadata and the queues' next offsets. Call it before Start.
func (f *FSM) Restart(pos int64, next map[cq.ID]int64) error {
	base, err := f.readBase(pos)
	if errors.Is(err, ErrCorrupt) {
		base, err = f.capture(pos), nil
		base.ends = sortedEnds(next)
	}
	if err != nil {
		return err
	}
	return f.Restore(base.encode(), func(int64, []byte) error { return nil })
}

// Overlay changes metadata outside the log. The next checkpoint saves it, but no
// replica gets it, and it is lost if the log is applied again.
func (f *FSM) Overlay(changes ...Change) {
	f.saveMu.Lock()
	defer f.saveMu.Unlock()
	f.applyMu.Lock()
	defer f.applyMu.Unlock()
	f.setMeta(changes...)
	f.savedAt = -1
}

func (f *FSM) foreign() bool { return f.opts.Foreign != nil && f.opts.Foreign() }

// restartQueue drops the queue of a record that begins it anew, and reports whether it did.
func (f *FSM) restartQueue(v *view, r record.Record) (cq.ID, bool) {
	if r.QueueOffset() != 0 || !r.Queued() || !f.foreign() {
		return cq.ID{}, false
	}
	topic, _ := r.Tail()
	id := cq.ID{Topic: string(topic), Queue: r.QueueID()}
	if _, end := v.queues.Offsets(id); end == 0 {
		return id, false
	}
	v.queues.Drop(id)
	v.ledger.Drop(id)
	return id, true
}

// applyRestart is restartQueue for Apply.
func (f *FSM) applyRestart(r record.Record) {
	if id, dropped := f.restartQueue(f.view, r); dropped {
		f.dropped = true
		f.setMeta(Change{Table: dropsTable, Key: id.String(), Value: strconv.FormatInt(r.Pos(), 10)})
	}
}
