package fsm

import (
	"errors"
	"time"

	"dlnode/internal/disk"
)

// A checkpoint is due after any of these. They bound the time that a restart
// takes, and the memory that holds what is not written yet.
const (
	checkpointInterval = 5 * time.Second
	checkpointBytes    = 512 << 20
	checkpointRecords  = 512 << 10
)

func (f *FSM) checkpointSoon() {
	select {
	case f.due <- struct{}{}:
	default:
	}
}

func (f *FSM) checkpointLoop() {
	tick := time.NewTicker(checkpointInterval)
	defer tick.Stop()
	for postponed := false; ; {
		select {
		case <-f.stop:
			return
		case <-f.due:
			tick.Reset(checkpointInterval)
		case <-tick.C:
		}
		err := f.Checkpoint()
		if f.Err() != nil {
			return
		}
		if err != nil && !postponed {
			f.opts.Logger.Warn("the checkpoint is postponed", "error", err)
		}
		postponed = err != nil
	}
}

// Checkpoint saves the state now, unless nothing has changed. A lack of disk
// space or descriptors only postpones it; any other error is final.
func (f *FSM) Checkpoint() error {
	f.saveMu.Lock()
	defer f.saveMu.Unlock()
	return f.checkpoint()
}

// checkpoint is Checkpoint for a caller that holds saveMu.
func (f *FSM) checkpoint() error {
	err := f.save()
	if errors.Is(err, ErrCorrupt) && f.Err() == nil { // a derived file has gone
		if err = f.rebuild(err); err == nil {
			return nil
		}
	}
	if err != nil && !disk.IsShortage(err) {
		return f.fail(err)
	}
	return err
}

func (f *FSM) save() error {
	f.applyMu.Lock()
	if err := f.Err(); err != nil || f.savedAt == f.pos.Load() {
		f.applyMu.Unlock()
		return err
	}
	s, bases := f.capture(f.pos.Load()), f.newBases
	var writeDerived func() error
	s.derived, writeDerived = f.view.snapshot()
	f.unsaved.bytes, f.unsaved.records = 0, 0
	select {
	case <-f.due: // this checkpoint answers it
	default:
	}
	f.applyMu.Unlock()

	if err := f.log.Sync(s.pos); err != nil {
		return err
	}
	if err := writeDerived(); err != nil {
		return err
	}
	for _, base := range bases {
		if err := f.writeState(f.basePath(base.pos), base); err != nil {
			return err
		}
	}
	if err := f.writeState(f.checkpointPath(), s); err != nil {
		return err
	}
	f.savedAt = s.pos
	f.applyMu.Lock()
	defer f.applyMu.Unlock()
	f.newBases = append([]*state(nil), f.newBases[len(bases):]...)
	return nil
}

func (v *view) snapshot() (derivedState, func() error) {
	queues, writeQueues := v.queues.Snapshot()
	index, writeIndex := v.index.Snapshot()
	return derivedState{queues, index}, func() error {
		if err := writeQueues(); err != nil {
			return err
		}
		return writeIndex()
	}
}
