package store

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"dlnode/internal/base/disk"
	"dlnode/internal/storage/staging"
)

// build makes the store that opts describe, for a restore or a move. It appears
// whole or not at all. fill gets it unopened, and must not start it.
func build(opts Options, fill func(*Store) error) error {
	return staging.Build(opts.Dir, func(work string) error {
		// Only under the root's lock is what appears in them this run's, and not another's.
		if err := opts.checkOutsideDirs(); err != nil {
			return err
		}
		s := newStore(opts.within(work).withDefaults())
		err := fill(s)
		if err = cmp.Or(err, s.Close()); err == nil || errors.Is(err, disk.ErrLocked) {
			return err
		}
		for _, dir := range opts.outsideDirs() {
			err = errors.Join(err, disk.Prune(dir, func(e disk.Entry) bool {
				_, isSegment := disk.ParsePosName(e.Name)
				return !isSegment && e.Name != versionFile
			}))
		}
		return err
	})
}

// within returns the options for building the store under another root. The log is
// written at full speed, and synced with each checkpoint.
func (o Options) within(root string) Options {
	rebase := func(dirs []string) (moved []string) {
		for _, dir := range dirs {
			if relative, err := portable(o.Dir, dir); err == nil {
				dir = resolve(root, relative)
			}
			moved = append(moved, dir)
		}
		return moved
	}
	o.LogDirs, o.ReadOnlyLogDirs = rebase(o.LogDirs), rebase(o.ReadOnlyLogDirs)
	o.Dir, o.Flush, o.WritePath, o.Pipeline, o.Classic = root, SyncFlush, WriteBuffered, PipelineOptions{}, ClassicOptions{}
	return o
}

// outsideDirs returns the log's directories that are not under the root.
func (o Options) outsideDirs() []string {
	l, _ := o.layout() // Validate has
	return slices.DeleteFunc(l.Dirs, func(dir string) bool { return !filepath.IsAbs(dir) })
}

func (o Options) checkOutsideDirs() error {
	for _, dir := range o.outsideDirs() {
		if size, marked, err := survey(dir); err != nil {
			return err
		} else if size >= 0 || marked {
			return fmt.Errorf("%s holds a log: name an empty directory, or empty it if a run that was killed has left that", dir)
		}
	}
	return nil
}

// saveBuilt writes what has been derived from the log so far, which frees its memory.
// It is the last step too, since Close would do without a checkpoint on a full disk.
func (s *Store) saveBuilt() error {
	if err := s.fsm.Checkpoint(); err != nil {
		return err
	}
	return s.repair.WriteSums()
}
