package fsm

import (
	"errors"
	"fmt"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
)

// rebuild derives the queues and the index again, from the oldest base state
// and the log. Reads and Apply wait meanwhile. The caller holds saveMu, or is Start.
func (f *FSM) rebuild(cause error) error {
	began, work := time.Now(), f.pos.Load()-f.log.Start()
	if work > 0 {
		f.opts.Logger.Warn("rebuilding the queues and the index from the log", "bytes", work, "cause", cause)
		if f.opts.BeforeRebuild != nil {
			f.opts.BeforeRebuild()
		}
	}
	f.applyMu.Lock()
	f.viewMu.Lock()
	err := f.derive()
	f.viewMu.Unlock()
	f.applyMu.Unlock()
	if err != nil {
		return err
	}
	if err := f.save(false); err != nil && !disk.IsShortage(err) {
		return f.fail(err)
	}
	if work > 0 {
		f.rebuilds.Add(1)
		f.opts.Logger.Info("rebuilt the queues and the index", "took", time.Since(began).Round(time.Millisecond))
	}
	return nil
}

// derive replaces the view. The caller holds every lock up to viewMu. An error is final.
func (f *FSM) derive() (err error) {
	defer func() {
		if err != nil {
			err = f.fail(fmt.Errorf("rebuild the queues and the index: %w", err))
		}
	}()
	// Whatever the derived files come to hold must be in the log after a crash.
	if err := f.log.Sync(f.pos.Load()); err != nil {
		return err
	}
	var v *view
	base, err := f.readBase(f.log.Start())
	if err == nil {
		v, err = f.replay(base, f.log.Replay, nil)
	}
	if disk.IsDamage(err) && f.opts.Salvage != nil {
		f.opts.Logger.Warn("the rebuild has met damage", "error", err)
		v, err = f.salvage()
	}
	if err == nil {
		f.view, f.savedAt, f.forgotten, f.adopted = v, -1, f.log.Start(), nil
	}
	return err
}

// replay makes a view from a base state and the records after it. If prepare is set, it sees each message first.
func (f *FSM) replay(base *state, records func(from, to int64, visit func(int64, []byte) error) error, prepare func(*view, record.Record) error) (*view, error) {
	v, err := f.openView(derivedState{}, false)
	if err != nil {
		return nil, err
	}
	if err := v.trim(base); err != nil {
		return nil, err
	}
	unwritten := 0
	return v, records(base.pos, f.pos.Load(), func(pos int64, records []byte) error {
		if max(int64(unwritten), v.newKeys) > checkpointRecords {
			unwritten = 0
			_, write := v.snapshot(true)
			if err := write(); err != nil && !disk.IsShortage(err) {
				return err
			}
		}
		return eachRecord(pos, records, func(r record.Record) error {
			unwritten++
			if isMeta(r) {
				_, err := v.drop(r)
				return err
			}
			if f.restartQueue(v, r); prepare != nil {
				if err := prepare(v, r); err != nil {
					return err
				}
			}
			_, err := f.dispatch(v, r)
			return err
		})
	})
}

// read runs call on the view. If that finds damage, it rebuilds the view and runs call once more.
func (f *FSM) read(call func(*view) error) error {
	try := func() (*view, error) {
		f.viewMu.RLock()
		defer f.viewMu.RUnlock()
		if err := f.Err(); err != nil {
			return nil, err
		}
		return f.view, call(f.view)
	}
	v, err := try()
	if v == nil || !errors.Is(err, ErrCorrupt) {
		return err
	}
	f.saveMu.Lock()
	if f.view == v && f.Err() == nil { // or another reader was first
		_ = f.rebuild(err) // if it fails, so does try
	}
	f.saveMu.Unlock()
	_, err = try()
	return err
}
