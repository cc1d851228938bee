package fsm

import (
	"errors"
	"fmt"

	"dlnode/internal/disk"
)

// captureBase is called as the first record of the segment at pos arrives.
func (f *FSM) captureBase(pos int64) *state {
	s := f.capture(pos)
	for id, offset := range f.view.queues.Ends() {
		s.ends = append(s.ends, queueEnd{id, offset})
	}
	return s
}

// Base returns the base state of the segment at pos, as Restore takes it, and
// the mark that was current there.
func (f *FSM) Base(pos int64) (base, mark []byte, err error) {
	s, err := f.readBase(pos)
	if err != nil {
		return nil, nil, err
	}
	return s.encode(), s.mark, nil
}

// Restore replaces everything with a base state from another replica. Once
// the base state has been found sound, it calls resetLog, which must empty the
// log and start it at pos. A crash can interrupt all this, so the caller must
// be able to repeat it, and may do so before Start.
func (f *FSM) Restore(base []byte, resetLog func(pos int64, mark []byte) error) error {
	s, err := decodeState(base)
	if err != nil {
		return fmt.Errorf("base state: %w", err)
	}
	s.derived = derivedState{}
	f.saveMu.Lock()
	defer f.saveMu.Unlock()
	f.applyMu.Lock()
	defer f.applyMu.Unlock()
	f.viewMu.Lock()
	defer f.viewMu.Unlock()
	if err := resetLog(s.pos, s.mark); err != nil {
		return err
	}
	for _, path := range []string{f.basePath(s.pos), f.checkpointPath()} {
		if err := f.writeState(path, s); err != nil {
			return f.fail(err)
		}
	}
	f.adopt(s)
	if f.log == nil {
		return nil
	}
	defer f.waiters.wakeAll()
	return f.derive()
}

// Trim deletes the segments that lie wholly below both pos and the last
// applied record, with what was derived from them. It calls trimLog to delete
// them, with the log's new start and the mark that was current there.
func (f *FSM) Trim(pos int64, trimLog func(start int64, mark []byte) error) error {
	f.saveMu.Lock()
	defer f.saveMu.Unlock()
	// A full disk is when Trim is needed most, and an older checkpoint will do.
	if err := f.checkpoint(); err != nil && !disk.IsShortage(err) {
		return err
	}
	saved, err := readState(f.checkpointPath())
	if err != nil {
		return err
	}
	start := min(pos, saved.pos-1)
	if start -= start % f.opts.SegmentSize; start <= f.log.Start() {
		return nil
	}
	base, err := f.readBase(start)
	if err != nil {
		return err
	}
	if err := trimLog(start, base.mark); err != nil {
		return err
	}
	return f.forget(f.log.Start())
}

// forget drops what was derived from the log below start, where it now begins.
func (f *FSM) forget(start int64) error {
	if start == 0 {
		return nil
	}
	base, err := f.readBase(start)
	if err != nil {
		return err
	}
	if err := f.view.trim(base); err != nil {
		return err
	}
	// The files may go only when no checkpoint counts on them.
	f.savedAt = -1
	if err := f.checkpoint(); disk.IsShortage(err) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(f.view.queues.Sweep(), f.view.index.Sweep(), disk.Prune(f.stateDir(), func(e disk.Entry) bool {
		pos, isBase := basePos(e.Name)
		return !isBase || pos >= start
	}))
}

func (v *view) trim(base *state) error {
	v.index.Trim(base.pos)
	for _, end := range base.ends {
		if err := v.queues.Trim(end.id, end.offset); err != nil {
			return err
		}
	}
	return nil
}
