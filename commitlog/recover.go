package commitlog

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/wait"
)

// load opens the segments that are there. It changes no file, so a store that
// is refused stays as it was.
func (l *Log) load() error {
	files, err := l.list()
	if err != nil {
		return err
	}
	for i, f := range files {
		if i == len(files)-1 && f.size < l.opts.SegmentSize {
			if empty, err := beginsWithZeros(f.path); err != nil {
				return err
			} else if empty {
				break // its allocation was interrupted
			}
		}
		switch {
		case f.size != l.opts.SegmentSize || f.pos%l.opts.SegmentSize != 0:
			return fmt.Errorf("segment %s has %d bytes, but the segment size (mappedFileSizeCommitLog) is %d",
				f.path, f.size, l.opts.SegmentSize)
		case i > 0 && f.pos == files[i-1].pos:
			return fmt.Errorf("%s and %s are the same segment: remove the one that is a copy", files[i-1].path, f.path)
		case i > 0 && f.pos != l.Allocated():
			return fmt.Errorf("segment %s is missing from %s: %w", disk.PosName(l.Allocated()), l.where(), ErrCorrupt)
		}
		s, err := l.openSegment(f.pos, f.path)
		if err != nil {
			return err
		}
		l.appendSegment(s)
	}
	l.end.Store(l.Allocated())
	l.durable.Store(l.Start())
	return nil
}

type segmentFile struct {
	path      string
	pos, size int64
}

// list returns the segments of all the directories, by position.
func (l *Log) list() (files []segmentFile, err error) {
	for _, dir := range l.allDirs() {
		entries, err := disk.List(dir)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			if pos, ok := disk.ParsePosName(e.Name); ok {
				files = append(files, segmentFile{filepath.Join(dir, e.Name), pos, e.Size})
			}
		}
	}
	slices.SortStableFunc(files, func(a, b segmentFile) int { return cmp.Compare(a.pos, b.pos) })
	return files, nil
}

func (l *Log) allDirs() []string { return append(l.Dirs(), l.opts.ReadOnlyDirs...) }

// where names the log in an error.
func (l *Log) where() string { return strings.Join(l.allDirs(), ",") }

func beginsWithZeros(path string) (bool, error) {
	var head [disk.SectorSize]byte
	err := disk.With(path, disk.ReadOnly, func(f disk.File) error {
		_, err := f.ReadAt(head[:], 0)
		return err
	})
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	return head == [disk.SectorSize]byte{}, nil
}

// Recover finds the end of the content, cuts off a torn tail, and makes the
// rest durable. Call it once, after Open.
//
// The caller knows that the log is whole up to from. Recover calls measure
// with the position of each later frame in turn; measure reads the frame and
// returns its length, zero if nothing was written there, or an error that
// wraps ErrCorrupt if it is not whole. Such a frame is a torn tail only if it
// was never synced. Otherwise Recover returns the error, cuts nothing, and
// leaves the log Held.
func (l *Log) Recover(from int64, measure func(pos int64) (int64, error)) error {
	if l.Held() {
		l.end.Store(l.Allocated())
	}
	if from < l.Start() || from > l.End() {
		return fmt.Errorf("%s holds positions %d to %d, but should reach %d: segments are missing: %w",
			l.where(), l.Start(), l.End(), from, ErrCorrupt)
	}
	synced, marked, err := readMark(l.opts.MarkFile)
	if err != nil {
		return err
	}
	end, cause := from, fmt.Errorf("nothing at pos %d: %w", l.End(), ErrCorrupt)
	for end < l.End() {
		n, err := measure(end)
		if err != nil && !errors.Is(err, ErrCorrupt) {
			if end >= synced || !disk.IsDamage(err) {
				return err
			}
			err = fmt.Errorf("%w: %w", err, ErrCorrupt)
		}
		if err == nil && n == 0 {
			err = fmt.Errorf("nothing at pos %d: %w", end, ErrCorrupt)
		}
		if err != nil {
			cause = err
			break
		}
		end += n
	}
	if end < synced && !l.abandoned {
		return errors.Join(fmt.Errorf("%s was synced up to pos %d, so this is no torn tail: %w", l.where(), synced, cause), l.Hold(end))
	}
	if l.opts.ReadOnly {
		l.end.Store(end)
		l.durable.Store(end)
		return nil
	}
	if err := l.rewrite(max(from, synced), end); err != nil {
		return err
	}
	l.unmarked = !marked && end > 0
	l.durable.Store(from)
	return l.Truncate(end)
}

// rewrite makes the next sync cover [from, to). After a failed sync the kernel
// keeps pages that never reached the disk, and counts them as clean.
func (l *Log) rewrite(from, to int64) error {
	buf := make([]byte, min(max(to-from, 0), 1<<20))
	for from < to {
		p := buf[:min(int64(len(buf)), l.Room(from), to-from)]
		if _, err := l.ReadAt(p, from); err != nil {
			return err
		}
		if err := l.segmentAt(from).write(p, from, true); err != nil {
			return err
		}
		from += int64(len(p))
	}
	return nil
}

// Truncate drops everything from pos on, durably. It must not run beside an append.
func (l *Log) Truncate(pos int64) error {
	if pos < l.Start() || pos > l.End() {
		return fmt.Errorf("truncate at pos %d: %w", pos, ErrOutOfRange)
	}
	return l.reshape(pos, func() error {
		l.end.Store(pos)
		// The mark first comes down to what stays durable whatever happens next.
		l.durable.Store(min(pos, l.Durable()))
		if err := l.mark.set(l.Durable()); err != nil {
			return err
		}
		// One spare segment stays, so that a full disk need not allocate it again.
		if err := l.removeFrom(pos + l.Room(pos) + l.opts.SegmentSize); err != nil {
			return err
		}
		for _, s := range slices.Backward(*l.segments.Load()) {
			limit := s.pos + l.opts.SegmentSize
			if limit <= l.Durable() {
				break
			}
			if err := s.zero(max(pos, s.pos), limit); err != nil {
				return err
			}
		}
		return nil
	})
}

// Reset drops every segment and starts again, empty, at pos: the start of a
// segment. A crash can interrupt it, so the caller must be able to repeat it.
func (l *Log) Reset(pos int64) error {
	if pos < 0 || pos%l.opts.SegmentSize != 0 {
		return fmt.Errorf("reset to pos %d: not the start of a segment", pos)
	}
	return l.reshape(pos, func() error {
		if err := l.mark.set(0); err != nil {
			return err
		}
		if err := l.removeFrom(0); err != nil {
			return err
		}
		l.end.Store(pos)
		return nil
	})
}

// reshape runs cut, which leaves the log durable and ending at end, with no
// sync or allocation beside it. A cut that fails halfway stops the log.
func (l *Log) reshape(end int64, cut func() error) error {
	if l.opts.ReadOnly {
		return errNotWritable
	}
	defer l.exclude()()
	err := l.Err()
	if err == nil && !l.writable.Load() {
		err = l.prepareToWrite()
	} else if err == nil && l.pool != nil {
		err = l.drain(l.End()) // so that the cut finds everything in the files
	}
	if err == nil {
		err = cut()
	}
	if err == nil && len(*l.segments.Load()) == 0 {
		err = l.addSegment(end) // its name is what records Start
	}
	if err == nil {
		err = l.mark.raise(end)
	}
	if err != nil {
		return l.fail(err)
	}
	if l.pool != nil {
		l.pool.written.Store(end)
	}
	l.paving.upTo = 0
	l.durable.Store(end)
	l.writable.Store(true)
	l.heldUpTo.Store(0)
	if end%l.opts.SegmentSize != 0 || end > l.Start() {
		wait.Wake(l.rolled)
	}
	return nil
}

func (l *Log) prepareToWrite() (err error) {
	for _, dir := range l.Dirs() {
		if err := disk.MkdirAll(dir); err != nil {
			return err
		}
	}
	for _, dir := range l.allDirs() {
		err = disk.Prune(dir, func(e disk.Entry) bool {
			pos, isSegment := disk.ParsePosName(e.Name)
			s := l.segmentAt(pos)
			return !isSegment || s != nil && s.path == filepath.Join(dir, e.Name)
		})
		if err != nil {
			return err
		}
		// A killed process may have left names that are not durable yet.
		if err := disk.For(dir).SyncDir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	l.mark, err = openMark(l.opts.MarkFile)
	return err
}

// removeFrom deletes the segments that start at or after pos, newest first,
// so that a crash leaves no gap.
func (l *Log) removeFrom(pos int64) error {
	for i, s := range slices.Backward(*l.segments.Load()) {
		if s.pos < pos {
			break
		}
		l.setSegments((*l.segments.Load())[:i])
		if err := s.remove(); err != nil {
			return err
		}
	}
	return nil
}

// Trim deletes the oldest segments, as long as they end at or before both pos
// and Durable. The last segment stays. It is safe to call beside appends.
func (l *Log) Trim(pos int64) error {
	l.allocMu.Lock()
	defer l.allocMu.Unlock()
	if err := l.Reserve(0); err != nil {
		return err
	}
	for {
		segments := *l.segments.Load()
		if len(segments) < 2 || segments[1].pos > min(pos, l.Durable()) {
			return nil
		}
		l.setSegments(segments[1:])
		if err := segments[0].remove(); err != nil {
			return l.fail(err) // deleting a later one would leave a gap
		}
	}
}
