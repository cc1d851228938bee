package commitlog

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"dlnode/internal/base/disk"
)

// allocateRetry spaces out attempts on a full disk: each one briefly takes
// whatever room is left.
const allocateRetry = 100 * time.Millisecond

// segmentAt returns the segment that holds pos, or nil.
func (l *Log) segmentAt(pos int64) *segment {
	segments := *l.segments.Load()
	if len(segments) == 0 || pos < segments[0].pos {
		return nil
	}
	if i := (pos - segments[0].pos) / l.opts.SegmentSize; i < int64(len(segments)) {
		return segments[i]
	}
	return nil
}

// Allocated is the position up to which segments exist.
func (l *Log) Allocated() int64 {
	if segments := *l.segments.Load(); len(segments) > 0 {
		return segments[len(segments)-1].pos + l.opts.SegmentSize
	}
	return l.End()
}

// Reserve makes sure that appends up to pos will find their disk space. It
// returns ErrFull if they would not. It is safe to call beside appends.
func (l *Log) Reserve(pos int64) error {
	if err := l.Err(); err != nil {
		return err
	}
	if !l.writable.Load() {
		return errNotWritable
	}
	if pos <= l.Allocated() {
		return nil
	}
	l.allocMu.Lock()
	defer l.allocMu.Unlock()
	for pos > l.Allocated() {
		if err := l.Err(); err != nil {
			return err
		}
		if l.allocErr == nil || time.Since(l.allocAt) > allocateRetry {
			l.allocErr, l.allocAt = l.addSegment(l.Allocated()), time.Now()
		}
		if l.allocErr != nil {
			return l.allocErr
		}
	}
	return nil
}

// allocateLoop keeps one segment ready past the one being written.
func (l *Log) allocateLoop() {
	for {
		select {
		case <-l.stop:
			return
		case <-l.rolled:
			// The append that needs the segment tries again, and reports.
			_ = l.Reserve(l.End() + l.opts.SegmentSize)
		}
	}
}

// addSegment creates the next segment, in the first directory that has room
// for it. The caller holds allocMu.
func (l *Log) addSegment(pos int64) (err error) {
	for _, dir := range l.dirsFor(pos) {
		path := filepath.Join(dir, disk.PosName(pos))
		if err = l.createSegment(pos, path); err == nil {
			return nil
		}
		// With one directory the next attempt would reuse a leftover, or Recover
		// remove it. With several it could become the segment's twin.
		if removeErr := disk.Remove(path); !disk.IsShortage(err) || removeErr != nil && len(l.opts.MoreDirs) > 0 {
			return l.fail(err)
		}
		if !disk.IsFull(err) {
			return err
		}
	}
	return fmt.Errorf("%w: %w", ErrFull, err)
}

// dirsFor orders the directories for the segment at pos: by turns, the crowded ones last.
func (l *Log) dirsFor(pos int64) []string {
	dirs := l.Dirs()
	turn := pos / l.opts.SegmentSize % int64(len(dirs))
	var roomy, crowded []string
	for _, dir := range slices.Concat(dirs[turn:], dirs[:turn]) {
		if len(dirs) > 1 && l.opts.Crowded != nil && l.opts.Crowded(dir) {
			crowded = append(crowded, dir)
		} else {
			roomy = append(roomy, dir)
		}
	}
	return append(roomy, crowded...)
}

// createSegment makes a segment's length and name durable before anything is written to it.
func (l *Log) createSegment(pos int64, path string) error {
	if err := sizeSegment(path, l.opts.SegmentSize); err != nil {
		return err
	}
	s, err := l.openSegment(pos, path)
	if err != nil {
		return err
	}
	if err := l.warm(s); err != nil {
		return errors.Join(err, s.close())
	}
	l.appendSegment(s)
	return nil
}

// warm takes a new segment's page faults and block allocation out of the way of
// its appends. Close cuts it short.
func (l *Log) warm(s *segment) error {
	if l.opts.WarmStep <= 0 {
		return nil
	}
	zeros := make([]byte, min(l.opts.WarmStep, 64<<10))
	limit := s.pos + l.opts.SegmentSize
	for from := s.pos; from < limit; from += l.opts.WarmStep {
		to := min(from+l.opts.WarmStep, limit)
		for at := from; at < to; at += int64(len(zeros)) {
			select {
			case <-l.stop:
				return nil
			default:
			}
			if err := s.write(zeros[:min(int64(len(zeros)), to-at)], at, l.opts.Buffered); err != nil {
				return err
			}
		}
		if err := s.sync(from, to, l.opts.Buffered); err != nil {
			return err
		}
	}
	return nil
}

// openSegment maps an existing file.
func (l *Log) openSegment(pos int64, path string) (s *segment, err error) {
	s = &segment{pos: pos, path: path}
	mode := disk.ReadWrite
	if l.opts.ReadOnly {
		mode = disk.ReadOnly
	}
	if s.file, err = disk.For(path).Open(path, mode); err != nil {
		return nil, err
	}
	if s.mapping, err = s.file.Map(l.opts.SegmentSize, !l.opts.ReadOnly && !l.opts.Buffered); err != nil {
		return nil, errors.Join(err, s.file.Close())
	}
	return s, nil
}

func (l *Log) appendSegment(s *segment) { l.setSegments(append(slices.Clip(*l.segments.Load()), s)) }

func (l *Log) setSegments(segments []*segment) { l.segments.Store(&segments) }
