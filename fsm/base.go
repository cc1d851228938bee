package fsm

import (
	"errors"
	"fmt"
	"slices"

	"dlnode/internal/base/disk"
	"dlnode/internal/storage/deferred"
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

// BareBase makes a base state at pos with the current metadata and no queues,
// for a log that starts where no replica has one to give.
func (f *FSM) BareBase(pos int64) []byte {
	f.applyMu.Lock()
	defer f.applyMu.Unlock()
	s := f.capture(pos)
	s.mark = nil
	delete(s.meta, deferred.DeletionsTable) // its positions are those of the old log
	return s.encode()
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
	if err := errors.Join(f.cutSums(0), f.writeBase(s), f.allowStart(s.pos)); err != nil {
		return f.fail(err)
	}
	if err := f.writeState(f.checkpointPath(), s); err != nil {
		return f.fail(err)
	}
	f.adopt(s)
	if f.log == nil {
		return nil
	}
	defer f.waiters.wakeAll()
	return f.derive()
}

func (f *FSM) cutSums(pos int64) error {
	if f.opts.Sums == nil {
		return nil
	}
	return f.opts.Sums.Cut(pos)
}

// Rewind takes the state back to at or before pos, and calls cutLog, which
// must cut the log there. The caller then applies the log from Position on,
// and calls Lead. Going back past applied records rebuilds the queues and the index.
func (f *FSM) Rewind(pos int64, cutLog func() error) error {
	f.saveMu.Lock()
	defer f.saveMu.Unlock()
	if err := f.checkpoint(true); err != nil { // it saves the base states
		return err
	}
	f.applyMu.Lock()
	defer f.applyMu.Unlock()
	cut := func() error {
		if err := f.cutSums(pos); err != nil {
			return err
		}
		return cutLog()
	}
	if pos >= f.pos.Load() {
		return cut()
	}
	base, err := f.readBase(pos - pos%f.opts.SegmentSize)
	if err != nil {
		return err
	}
	f.viewMu.Lock()
	defer f.viewMu.Unlock()
	// From here on a crash finds a state that suits the log, cut or not.
	if err := f.writeState(f.checkpointPath(), base); err != nil {
		return f.fail(err)
	}
	f.adopt(base)
	err = disk.Prune(f.stateDir(), func(e disk.Entry) bool {
		at, isBase := basePos(e.Name)
		return !isBase || at <= base.pos
	})
	if err = errors.Join(err, disk.For(f.stateDir()).SyncDir(f.stateDir())); err == nil {
		err = cut()
	}
	if err != nil {
		return f.fail(err)
	}
	return f.derive()
}

// Trim deletes the segments that lie wholly below both pos and the last
// applied record, with what was derived from them. It calls trimLog to delete
// them, with the log's new start and the mark that was current there.
func (f *FSM) Trim(pos int64, trimLog func(start int64, mark []byte) error) error {
	f.saveMu.Lock()
	defer f.saveMu.Unlock()
	// A full disk is when Trim is needed most, and an older checkpoint will do.
	if err := f.checkpoint(true); err != nil && !disk.IsShortage(err) {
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
	if err := f.allowStart(start); err != nil {
		return err
	}
	if err := trimLog(start, base.mark); err != nil {
		return err
	}
	if err = f.forget(f.log.Start()); errors.Is(err, ErrCorrupt) {
		return f.rebuild(err)
	}
	return err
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
	f.applyMu.Lock()
	// The base state says nothing of a queue that has started again since.
	base.ends = slices.DeleteFunc(base.ends, func(end queueEnd) bool { return f.DroppedAt(end.id) >= start })
	err = f.view.trim(base)
	f.applyMu.Unlock()
	if err != nil {
		return err
	}
	// The files may go only when no checkpoint counts on them.
	f.savedAt, f.forgotten = -1, start
	if err := f.checkpoint(true); disk.IsShortage(err) {
		return nil
	} else if err != nil {
		return err
	}
	f.applyMu.Lock()
	defer f.applyMu.Unlock()
	return errors.Join(f.sweep(), disk.Prune(f.stateDir(), func(e disk.Entry) bool {
		pos, dated := basePos(e.Name)
		if !dated {
			pos, dated = startPos(e.Name)
		}
		return !dated || pos >= start
	}))
}

func (v *view) trim(base *state) error {
	if v.index != nil {
		v.index.Trim(base.pos)
	}
	for _, end := range base.ends {
		if err := v.queues.Trim(end.id, end.offset); err != nil {
			return err
		}
	}
	return nil
}
