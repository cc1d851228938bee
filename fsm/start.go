package fsm

import (
	"fmt"
	"path/filepath"
	"strings"

	"dlnode/internal/base/disk"
)

// An empty file, named by a position, says that the log was meant to lose what
// lies before it. Being empty, it can be made on a full disk.
const startSuffix = ".start"

func startPos(name string) (int64, bool) {
	name, isStart := strings.CutSuffix(name, startSuffix)
	pos, ok := disk.ParsePosName(name)
	return pos, ok && isStart
}

func (f *FSM) startPath(pos int64) string {
	return filepath.Join(f.stateDir(), disk.PosName(pos)+startSuffix)
}

// allowStart is called before the log's start moves to pos.
func (f *FSM) allowStart(pos int64) error {
	if err := disk.With(f.startPath(pos), disk.Create, func(disk.File) error { return nil }); err != nil {
		return err
	}
	return disk.For(f.stateDir()).SyncDir(f.stateDir())
}

// starts returns the furthest start that was allowed, and the position of the oldest base state. Either may be 0.
func (f *FSM) starts() (allowed, oldestBase int64, err error) {
	entries, err := disk.List(f.stateDir())
	for _, e := range entries {
		if pos, ok := startPos(e.Name); ok {
			allowed = max(allowed, pos)
		} else if pos, ok := basePos(e.Name); ok && oldestBase == 0 {
			oldestBase = pos
		}
	}
	return allowed, oldestBase, err
}

// Kept returns where the log starts if it has lost no segment. It may be called before Start.
func (f *FSM) Kept() (int64, error) {
	allowed, oldestBase, err := f.starts()
	if allowed == 0 && oldestBase > f.opts.SegmentSize { // the file that said so is lost
		return oldestBase, err
	}
	return allowed, err
}

// checkStart refuses a log whose oldest segments are gone without a Trim, unless that is allowed.
func (f *FSM) checkStart(start int64) error {
	if allowed, _, err := f.starts(); err != nil || allowed >= start {
		return err
	}
	if f.opts.Scattered {
		return fmt.Errorf("the log's segments before pos %d are missing: is one of its directories not mounted? If they are gone for good, create the empty file %s",
			start, f.startPath(start))
	}
	return f.allowStart(start)
}
