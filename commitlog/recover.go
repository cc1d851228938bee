package commitlog

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"dlnode/internal/disk"
)

// load opens the segments that are there. It changes no file, so a store that
// is refused stays as it was.
func (l *Log) load() error {
	entries, err := disk.List(l.opts.Dir)
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e disk.Entry) bool {
		_, ok := disk.ParsePosName(e.Name)
		return !ok
	})
	for i, e := range entries {
		pos, _ := disk.ParsePosName(e.Name)
		path := filepath.Join(l.opts.Dir, e.Name)
		if i == len(entries)-1 && e.Size < l.opts.SegmentSize {
			if empty, err := beginsWithZeros(path); err != nil {
				return err
			} else if empty {
				break // its allocation was interrupted
			}
		}
		if e.Size != l.opts.SegmentSize || pos%l.opts.SegmentSize != 0 {
			return fmt.Errorf("segment %s has %d bytes, but the segment size (mappedFileSizeCommitLog) is %d",
				path, e.Size, l.opts.SegmentSize)
		}
		if i > 0 && pos != l.allocated() {
			return fmt.Errorf("segment %s is missing from %s: %w", disk.PosName(l.allocated()), l.opts.Dir, ErrCorrupt)
		}
		if err := l.openSegment(pos); err != nil {
			return err
		}
	}
	l.end.Store(l.allocated())
	l.durable.Store(l.Start())
	return nil
}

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
// was never synced. Otherwise Recover returns the error and cuts nothing.
func (l *Log) Recover(from int64, measure func(pos int64) (int64, error)) error {
	if from < l.Start() || from > l.End() {
		return fmt.Errorf("%s holds positions %d to %d, but should reach %d: segments are missing: %w",
			l.opts.Dir, l.Start(), l.End(), from, ErrCorrupt)
	}
	synced, err := readMark(l.opts.MarkFile)
	if err != nil {
		return err
	}
	end, cause := from, fmt.Errorf("nothing at pos %d: %w", l.End(), ErrCorrupt)
	for end < l.End() {
		n, err := measure(end)
		if err != nil && !errors.Is(err, ErrCorrupt) {
			return err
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
	if end < synced {
		return fmt.Errorf("%s was synced up to pos %d, so this is no torn tail: %w", l.opts.Dir, synced, cause)
	}
	if l.opts.ReadOnly {
		l.end.Store(end)
		l.durable.Store(end)
		return nil
	}
	l.durable.Store(from)
	return l.Truncate(end)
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
	l.beginFlush()
	defer l.endFlush()
	l.allocMu.Lock()
	defer l.allocMu.Unlock()
	err := l.Err()
	if err == nil && !l.writable.Load() {
		err = l.prepareToWrite()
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
	l.durable.Store(end)
	l.writable.Store(true)
	if end%l.opts.SegmentSize != 0 || end > l.Start() {
		signal(l.rolled)
	}
	return nil
}

func (l *Log) prepareToWrite() (err error) {
	if err := disk.MkdirAll(l.opts.Dir); err != nil {
		return err
	}
	err = disk.Prune(l.opts.Dir, func(e disk.Entry) bool {
		pos, isSegment := disk.ParsePosName(e.Name)
		return !isSegment || l.segmentAt(pos) != nil
	})
	if err != nil {
		return err
	}
	// A killed process may have left names that are not durable yet.
	if err := l.fs.SyncDir(l.opts.Dir); err != nil {
		return err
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
