package fsm

import (
	"errors"
	"fmt"
	"slices"
)

// Repairs counts the saved states that were written anew because they were
// damaged, and the rebuilds that damage caused.
func (f *FSM) Repairs() (files, rebuilds int64) { return f.rewrites.Load(), f.rebuilds.Load() }

// ScrubDerived reads the queues and the index from the disk itself, and rebuilds
// them if they are damaged. It calls spend before each read, and stops at its error.
func (f *FSM) ScrubDerived(spend func(bytes int64) error) error {
	f.derivedMu.RLock()
	d := f.derived
	f.derivedMu.RUnlock()
	err := d.queues.Scrub(spend)
	if err == nil && d.index != nil {
		err = d.index.Scrub(spend)
	}
	if !errors.Is(err, ErrCorrupt) {
		return err
	}
	f.saveMu.Lock()
	defer f.saveMu.Unlock()
	if f.derived != d || f.Err() != nil { // a rebuild has replaced its files meanwhile
		return f.Err()
	}
	return f.rebuild(err)
}

// ScrubStates is ScrubDerived for the checkpoint and the base states, which it
// writes anew from memory or from their twins. It returns the positions of the
// base states that have no sound twin either: see MendBase.
func (f *FSM) ScrubStates(spend func(bytes int64) error) (lost []int64, err error) {
	// A file is read without the lock first, and with it only if it looks bad.
	if isDamaged(f.opts.FS, f.checkpoints.path, -1, spend) {
		if err := f.mendCheckpoint(); err != nil {
			return nil, err
		}
	}
	for pos := max(f.log.Start(), f.opts.SegmentSize); pos == f.log.Start() || pos < f.pos.Load(); pos += f.opts.SegmentSize {
		if err := spend(0); err != nil {
			return lost, err
		}
		if !slices.ContainsFunc(f.bases.twins(pos), func(path string) bool { return isDamaged(f.opts.FS, path, pos, spend) }) {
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
	if f.checkpoints.savedAt >= 0 { // or else none was ever written, or the next is due anyway
		f.rewrites.Add(1)
		f.opts.Logger.Warn("writing a damaged file anew", "file", f.checkpoints.path)
	}
	f.checkpoints.outdate()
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
		if f.bases.soundOnDisk(pos) {
			return nil // a checkpoint has written them meanwhile
		}
		if s, err = f.bases.read(pos); err != nil {
			return err
		}
	}
	if err := f.bases.write(s); err != nil {
		return err
	}
	f.rewrites.Add(1)
	f.opts.Logger.Warn("wrote a damaged file anew", "file", f.bases.path(pos))
	return nil
}

// mendStart puts back the file that says where the log was meant to start.
func (f *FSM) mendStart() error {
	f.saveMu.Lock()
	defer f.saveMu.Unlock()
	allowed, _, err := f.bases.starts()
	if start := f.log.Start(); err == nil && allowed < start && f.Err() == nil {
		f.rewrites.Add(1)
		return f.bases.allowStart(start)
	}
	return err
}
