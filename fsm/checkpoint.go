package fsm

import (
	"errors"
	"time"

	"dlnode/internal/base/disk"
)

// A checkpoint is also due after this much. It bounds the time that a restart
// takes, and the memory that holds what is not written yet.
const (
	checkpointBytes   = 512 << 20
	checkpointRecords = 512 << 10
	// A checkpoint writes a page for each queue with news. Beyond this many
	// queues the bounds grow in step, up to maxStretch times.
	queuesPerStretch = 2000
	maxStretch       = 8
	// restFactor keeps timed checkpoints from taking more than a tenth of the time.
	restFactor = 9
)

// overdue is called with applyMu held.
func (f *FSM) overdue() bool {
	entries := max(f.unsaved.records, f.view.newKeys)
	if f.unsaved.bytes <= checkpointBytes && entries <= checkpointRecords {
		return false
	}
	stretch := int64(min(max(f.view.queues.Len()/queuesPerStretch, 1), maxStretch))
	return f.unsaved.bytes > stretch*checkpointBytes || entries > stretch*checkpointRecords
}

func (f *FSM) checkpointLoop() {
	timer := time.NewTimer(f.opts.CheckpointInterval)
	defer timer.Stop()
	for last, postponed := time.Now(), false; ; {
		select {
		case <-f.stop:
			return
		case <-f.due:
		case <-timer.C:
			f.applyMu.Lock()
			few := f.unsaved.records < f.opts.CheckpointRecords
			f.applyMu.Unlock()
			if few && !postponed && time.Since(last) < f.opts.ThoroughInterval {
				timer.Reset(f.opts.CheckpointInterval)
				continue
			}
		}
		last = time.Now()
		err := f.checkpointNow(true)
		if f.Err() != nil {
			return
		}
		if err != nil && !postponed {
			f.opts.Logger.Warn("the checkpoint is postponed", "error", err)
		}
		postponed = err != nil
		timer.Reset(max(f.opts.CheckpointInterval, min(restFactor*time.Since(last), time.Minute)))
	}
}

// Checkpoint saves the state now, unless nothing has changed. A lack of disk
// space or descriptors only postpones it; any other error is final.
func (f *FSM) Checkpoint() error { return f.checkpointNow(false) }

// checkpointNow with lazy lets the index's slots lag on disk. A start makes up for that.
func (f *FSM) checkpointNow(lazy bool) error {
	f.saveMu.Lock()
	defer f.saveMu.Unlock()
	if start := f.log.Start(); start > f.forgotten && f.Err() == nil {
		_ = f.forget(start) // it failed after the last Trim, which reported that
	}
	return f.checkpoint(lazy)
}

// checkpoint is checkpointNow for a caller that holds saveMu.
func (f *FSM) checkpoint(lazy bool) error {
	err := f.save(lazy)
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

func (f *FSM) save(lazy bool) error {
	f.applyMu.Lock()
	if err := f.Err(); err != nil || f.savedAt == f.pos.Load() && (lazy || !f.savedLazily) {
		f.applyMu.Unlock()
		return err
	}
	s, bases, dropped := f.capture(f.pos.Load()), f.newBases, f.dropped
	f.dropped = false
	var writeDerived func() error
	s.derived, writeDerived = f.view.snapshot(lazy)
	if f.view.saveDeferred(s); f.view.partial {
		f.view.asPartial(s)
	}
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
		if err := f.writeBase(base); err != nil {
			return err
		}
	}
	if err := f.writeState(f.checkpointPath(), s); err != nil {
		return err
	}
	f.savedAt, f.savedLazily = s.pos, lazy
	f.applyMu.Lock()
	defer f.applyMu.Unlock()
	f.newBases = append([]*state(nil), f.newBases[len(bases):]...)
	if dropped {
		return f.sweep()
	}
	return nil
}

// sweep deletes the derived files that the last checkpoint does not count on.
// The caller holds saveMu and applyMu.
func (f *FSM) sweep() error {
	if f.dropped {
		return nil // the checkpoint still has that queue; the next one sweeps
	}
	if f.view.index == nil {
		return f.view.queues.Sweep()
	}
	return errors.Join(f.view.queues.Sweep(), f.view.index.Sweep())
}

func (v *view) snapshot(lazy bool) (derivedState, func() error) {
	v.newKeys = 0
	queues, writeQueues := v.queues.Snapshot()
	if v.index == nil {
		return derivedState{queues: queues}, writeQueues
	}
	snapshot := v.index.Snapshot
	if lazy {
		snapshot = v.index.LazySnapshot
	}
	index, writeIndex := snapshot()
	return derivedState{queues, index}, func() error {
		if err := writeQueues(); err != nil {
			return err
		}
		return writeIndex()
	}
}
