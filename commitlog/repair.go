package commitlog

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"dlnode/internal/base/disk"
)

// AwaitingRepair reports whether Recover has met damage in what was synced. The log is
// then read-only and ends at the damage, until Recover is called again and succeeds.
func (l *Log) AwaitingRepair() bool { return l.repairUpTo.Load() > 0 }

// Reach is End or, while the log awaits repair, how far it was synced.
func (l *Log) Reach() int64 { return max(l.repairUpTo.Load(), l.End()) }

// AwaitRepair makes a log that is not recovered yet end at pos, as if there were damage there.
func (l *Log) AwaitRepair(pos int64) error {
	synced, _, err := readSynced(l.opts.FS, l.opts.SyncedFile)
	l.repairUpTo.Store(max(synced, pos, 1))
	l.end.Store(pos)
	l.durable.Store(pos)
	return err
}

// Abandon lets the next Recover cut a log that awaits repair, at its damage.
func (l *Log) Abandon() { l.abandoned = true }

// SyncedUnknown reports whether Recover found content but no sound SyncedFile, and so could not tell damage from a torn tail.
func (l *Log) SyncedUnknown() bool { return l.syncedUnknown }

// ReadStored fills p, within one segment, from the disk itself, or from the
// page cache if cached is set. It may read past End.
func (l *Log) ReadStored(p []byte, pos int64, cached bool) error {
	s := l.segments.at(pos)
	if s == nil || int64(len(p)) > l.Room(pos) {
		return fmt.Errorf("read of %d bytes at pos %d: %w", len(p), pos, ErrOutOfRange)
	}
	if cached {
		if end := l.End(); l.pool != nil && l.writable.Load() && pos < end {
			p = l.pool.read(p, pos)
		}
		return s.read(p, pos, false)
	}
	return s.use(func() error {
		return l.opts.FS.With(s.path, disk.Direct, func(f disk.File) error {
			_, err := f.ReadAt(p, pos-s.pos)
			return err
		})
	})
}

// Patch durably overwrites damaged bytes, within one segment, with what they should be.
func (l *Log) Patch(p []byte, pos int64) error {
	defer l.exclude()()
	if err := l.Err(); err != nil {
		return err
	}
	s := l.segments.at(pos)
	if l.opts.ReadOnly || s == nil || int64(len(p)) > l.Room(pos) || !l.AwaitingRepair() && pos+int64(len(p)) > l.End() {
		return fmt.Errorf("patch of %d bytes at pos %d: %w", len(p), pos, ErrOutOfRange)
	}
	if err := s.write(p, pos, true); err != nil {
		return err
	}
	if err := s.sync(pos, pos, true); err != nil {
		return l.fail(err) // it may have been an append's error
	}
	return nil
}

// MendFile gives the segment at pos its file and its length back, if it has
// lost either while it was open. It reports whether it had to.
func (l *Log) MendFile(pos int64) (mended bool, err error) {
	s := l.segments.at(pos)
	if s == nil {
		return false, nil
	}
	var size int64
	err = l.opts.FS.With(s.path, disk.ReadOnly, func(f disk.File) (err error) {
		size, err = f.Size()
		return err
	})
	if err == nil && size == l.opts.SegmentSize || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	missing := err != nil
	defer l.exclude()()
	if l.Err() != nil || l.segments.at(pos) != s {
		return false, l.Err()
	}
	if err := l.opts.FS.MkdirAll(filepath.Dir(s.path)); err != nil {
		return false, err
	}
	if err := sizeSegment(l.opts.FS, s.path, l.opts.SegmentSize); err != nil || !missing {
		if err != nil && missing {
			err = errors.Join(err, l.opts.FS.Remove(s.path))
		}
		return err == nil, err
	}
	if err := l.segments.relink(s); err != nil {
		return false, errors.Join(err, l.opts.FS.Remove(s.path))
	}
	return true, nil
}

// MendSyncedFile syncs the SyncedFile, and writes it anew if the disk has something else.
// It reports whether it had to.
func (l *Log) MendSyncedFile() (mended bool, err error) {
	if !l.writable.Load() || l.opts.SyncedFile == "" {
		return false, nil
	}
	// The file changes under this read, so only its own checksum can tell.
	sound := func() bool {
		data, err := l.opts.FS.ReadStored(l.opts.SyncedFile)
		_, ok := parseSynced(data)
		return ok || err != nil && !disk.IsDamage(err)
	}
	if sound() {
		return false, l.syncedFile.sync()
	}
	defer l.exclude()()
	if l.Err() != nil || sound() {
		return false, l.Err()
	}
	return true, l.syncedFile.reopen(l.opts.SyncedFile, l.Durable())
}

// MendFiles is for a log that is not open. It gives the segments that should
// hold the positions from start to end, or to the SyncedFile's position, their files and their
// length back, and returns the paths. What they have lost reads as zeros.
//
// It leaves alone a log that seems to have another segment size, unless sized
// says that this one is right, and creates no file for a log in several
// directories: one of those may not be mounted.
func MendFiles(opts Options, start, end int64, sized bool) (mended []string, err error) {
	files, err := opts.list()
	synced, _, markErr := readSynced(opts.FS, opts.SyncedFile)
	if err := errors.Join(err, markErr); err != nil {
		return nil, err
	}
	found := map[int64]segmentFile{}
	for _, f := range files {
		if _, twice := found[f.pos]; twice || f.pos%opts.SegmentSize != 0 || f.size > opts.SegmentSize && !sized {
			return nil, nil
		}
		found[f.pos], sized, start = f, sized || f.size == opts.SegmentSize, min(start, f.pos)
	}
	if end = max(end, synced); !sized && len(files) > 0 || end == 0 {
		return nil, nil
	}
	if len(files) > 0 {
		last := files[len(files)-1]
		if end = max(end, last.pos); last.size != opts.SegmentSize {
			if empty, err := beginsWithZeros(opts.FS, last.path); err == nil && !empty { // or its allocation was interrupted
				end = max(end, last.pos+1)
			}
		}
	}
	for pos := end - 1 - (end-1)%opts.SegmentSize; pos >= start; pos -= opts.SegmentSize {
		f, there := found[pos]
		if there && f.size == opts.SegmentSize || !there && len(opts.allDirs()) > 1 {
			continue
		}
		if !there {
			f.path = filepath.Join(opts.Dir, disk.PosName(pos))
			if err := opts.FS.MkdirAll(opts.Dir); err != nil {
				return mended, err
			}
		}
		if err := sizeSegment(opts.FS, f.path, opts.SegmentSize); err != nil {
			if there {
				return mended, err
			}
			// The oldest segments may have been deleted by hand, for the room.
			if removeErr := opts.FS.Remove(f.path); disk.IsFull(err) && len(files) > 0 && pos < files[0].pos {
				return mended, removeErr
			}
			return mended, err
		}
		mended = append(mended, f.path)
	}
	return mended, nil
}
