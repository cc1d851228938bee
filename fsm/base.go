package fsm

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"dlnode/internal/base/disk"
)

const (
	baseSuffix = ".base"
	// A trimmed store cannot be opened without its oldest base state, so each has a twin.
	twinSuffix = ".twin"
	// A start file says that the log was meant to lose what lies before its
	// position. It is empty, so that it can be made on a full disk.
	startSuffix = ".start"
)

// baseStates are the files of the base states, and the start files. Each is named by its position.
type baseStates struct {
	fsys disk.FS
	dir  string
}

func (b baseStates) path(pos int64) string { return filepath.Join(b.dir, disk.PosName(pos)+baseSuffix) }

// twins returns the paths of both copies of a base state.
func (b baseStates) twins(pos int64) []string { return []string{b.path(pos), b.path(pos) + twinSuffix} }

func (b baseStates) startPath(pos int64) string {
	return filepath.Join(b.dir, disk.PosName(pos)+startSuffix)
}

// namedPos returns the position in the name of a file, if that has the suffix.
func namedPos(name, suffix string) (int64, bool) {
	name, found := strings.CutSuffix(strings.TrimSuffix(name, twinSuffix), suffix)
	pos, ok := disk.ParsePosName(name)
	return pos, ok && found
}

// read returns the state at a segment boundary, from whichever twin is sound. Before any record it is empty.
func (b baseStates) read(pos int64) (*state, error) {
	if pos == 0 {
		return &state{meta: tables{}}, nil
	}
	s, err := readBaseFile(b.fsys, b.path(pos), pos)
	if errors.Is(err, ErrCorrupt) {
		if twin, twinErr := readBaseFile(b.fsys, b.path(pos)+twinSuffix, pos); twinErr == nil {
			return twin, nil
		}
	}
	return s, err
}

func readBaseFile(fsys disk.FS, path string, pos int64) (*state, error) {
	s, err := readState(fsys, path)
	if err == nil && s.pos != pos {
		return nil, fmt.Errorf("%s is the state at pos %d: %w", path, s.pos, ErrCorrupt)
	}
	return s, err
}

// newest returns the latest base state that is sound.
func (b baseStates) newest() (*state, error) {
	entries, err := b.fsys.List(b.dir)
	if err != nil {
		return nil, err
	}
	for _, e := range slices.Backward(entries) {
		if pos, ok := namedPos(e.Name, baseSuffix); ok {
			if s, err := b.read(pos); !errors.Is(err, ErrCorrupt) {
				return s, err
			}
		}
	}
	return b.read(0)
}

func (b baseStates) write(s *state) error {
	for _, path := range b.twins(s.pos) {
		if err := b.fsys.WriteFileAll(path, s.encode()); err != nil {
			return err
		}
	}
	return nil
}

// soundOnDisk reports whether both twins can be read from the disk itself.
func (b baseStates) soundOnDisk(pos int64) bool {
	return !slices.ContainsFunc(b.twins(pos), func(path string) bool {
		data, _ := b.fsys.ReadStored(path) // what it cannot read does not decode
		s, err := decodeState(data)
		return err != nil || s.pos != pos
	})
}

// removeAfter durably deletes the base states past pos.
func (b baseStates) removeAfter(pos int64) error {
	err := b.fsys.Prune(b.dir, func(e disk.Entry) bool {
		at, isBase := namedPos(e.Name, baseSuffix)
		return !isBase || at <= pos
	})
	return errors.Join(err, b.fsys.Driver().SyncDir(b.dir))
}

// removeBefore deletes the base states and start files below pos.
func (b baseStates) removeBefore(pos int64) error {
	return b.fsys.Prune(b.dir, func(e disk.Entry) bool {
		at, named := namedPos(e.Name, baseSuffix)
		if !named {
			at, named = namedPos(e.Name, startSuffix)
		}
		return !named || at >= pos
	})
}

// allowStart writes a start file. Call it before the log's start moves to pos.
func (b baseStates) allowStart(pos int64) error {
	if err := b.fsys.With(b.startPath(pos), disk.Create, func(disk.File) error { return nil }); err != nil {
		return err
	}
	return b.fsys.Driver().SyncDir(b.dir)
}

// starts returns the furthest start that was allowed, and the position of the oldest base state. Either may be 0.
func (b baseStates) starts() (allowed, oldestBase int64, err error) {
	entries, err := b.fsys.List(b.dir)
	for _, e := range entries {
		if pos, ok := namedPos(e.Name, startSuffix); ok {
			allowed = max(allowed, pos)
		} else if pos, ok := namedPos(e.Name, baseSuffix); ok && oldestBase == 0 {
			oldestBase = pos
		}
	}
	return allowed, oldestBase, err
}

// checkStart deals with a log whose oldest segments are gone without a Trim, as Options.Scattered says.
func (b baseStates) checkStart(start int64, scattered bool) error {
	if allowed, _, err := b.starts(); err != nil || allowed >= start {
		return err
	}
	if scattered {
		return fmt.Errorf("the log's segments before pos %d are missing: is one of its directories not mounted? If they are gone for good, create the empty file %s",
			start, b.startPath(start))
	}
	return b.allowStart(start)
}
