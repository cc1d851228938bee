package fsm

import (
	"errors"
	"fmt"

	"dlnode/internal/base/disk"
)

// Repairs counts the saved states that were written anew because they were
// damaged, and the rebuilds that damage caused.
func (f *FSM) Repairs() (files, rebuilds int64) { return f.rewrites.Load(), f.rebuilds.Load() }

// ScrubDerived reads the queues and the index from the disk itself, and rebuilds
// them if they are damaged. It calls spend before each read, and stops at its error.
func (f *FSM) ScrubDerived(spend func(bytes int64) error) error {
	f.viewMu.RLock()
	v := f.view
	f.viewMu.RUnlock()
	err := v.queues.Scrub(spend)
	if err == nil && v.index != nil {
		err = v.index.Scrub(spend)
	}
	if !errors.Is(err, ErrCorrupt) {
		return err
	}
	f.saveMu.Lock()
	defer f.saveMu.Unlock()
	if f.view != v || f.Err() != nil { // its files are another view's by now
		return f.Err()
	}
	return f.rebuild(err)
}

// ScrubStates is ScrubDerived for the checkpoint and the base states, which it
// writes anew from memory or from their twins. It returns the positions of the
// base states that have no sound twin either: see MendBase.
func (f *FSM) ScrubStates(spend func(bytes int64) error) (lost []int64, err error) {
	// A file is read without the lock first, and with it only if it looks bad.
	damaged := func(path string, pos int64) bool {
		data, err := disk.ReadStored(path)
		if _ = spend(int64(len(data))); err != nil {
			return disk.IsDamage(err)
		}
		s, err := decodeState(data)
		return errors.Is(err, ErrCorrupt) || err == nil && pos >= 0 && s.pos != pos
	}
	if damaged(f.checkpointPath(), -1) {
		if err := f.mendCheckpoint(); err != nil {
			return nil, err
		}
	}
	for pos := max(f.log.Start(), f.opts.SegmentSize); pos == f.log.Start() || pos < f.pos.Load(); pos += f.opts.SegmentSize {
		if err := spend(0); err != nil {
			return lost, err
		}
		if !damaged(f.basePath(pos), pos) && !damaged(f.basePath(pos)+twinSuffix, pos) {
			continue
		}
		if err := f.mendBase(pos, nil); errors.Is(err, ErrCorrupt) {
			lost = append(lost, pos)
		} else if err != nil {
			return lost, err
		}
	}
	return lost, f.mendStart()
}

func (f *FSM) mendCheckpoint() error {
	f.saveMu.Lock()
	defer f.saveMu.Unlock()
	if f.savedAt >= 0 { // or else none was ever written, or the next is due anyway
		f.rewrites.Add(1)
		f.opts.Logger.Warn("writing a damaged file anew", "file", f.checkpointPath())
	}
	f.savedAt = -1
	return f.checkpoint(false)
}

// MendBase stores another replica's base state, as Base returned it, in place of the lost one at pos.
func (f *FSM) MendBase(pos int64, base []byte) error {
	s, err := decodeState(base)
	if err == nil && s.pos != pos {
		err = fmt.Errorf("it is the state at pos %d: %w", s.pos, ErrCorrupt)
	}
	if err != nil {
		return err
	}
	return f.mendBase(pos, s)
}

// mendBase writes both twins: from s, or without one from whichever is sound.
func (f *FSM) mendBase(pos int64, s *state) (err error) {
	f.saveMu.Lock()
	defer f.saveMu.Unlock()
	f.applyMu.Lock()
	due := pos == f.log.Start() || pos > f.log.Start() && pos < f.pos.Load() && (len(f.newBases) == 0 || pos < f.newBases[0].pos)
	f.applyMu.Unlock()
	if !due || f.Err() != nil {
		return f.Err()
	}
	if s == nil {
		if soundOnDisk(f.basePath(pos), pos) && soundOnDisk(f.basePath(pos)+twinSuffix, pos) {
			return nil // a checkpoint has written them meanwhile
		}
		if s, err = f.readBase(pos); err != nil {
			return err
		}
	}
	if err := f.writeBase(s); err != nil {
		return err
	}
	f.rewrites.Add(1)
	f.opts.Logger.Warn("wrote a damaged file anew", "file", f.basePath(pos))
	return nil
}

func soundOnDisk(path string, pos int64) bool {
	data, _ := disk.ReadStored(path) // what it cannot read does not decode
	s, err := decodeState(data)
	return err == nil && s.pos == pos
}

// mendStart puts back the file that says where the log was meant to start.
func (f *FSM) mendStart() error {
	f.saveMu.Lock()
	defer f.saveMu.Unlock()
	allowed, _, err := f.starts()
	if start := f.log.Start(); err == nil && allowed < start && f.Err() == nil {
		f.rewrites.Add(1)
		return f.allowStart(start)
	}
	return err
}
