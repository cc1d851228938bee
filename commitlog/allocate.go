package commitlog

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"dlnode/internal/disk"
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

// allocated is the position up to which segments exist.
func (l *Log) allocated() int64 {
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
	if pos <= l.allocated() {
		return nil
	}
	l.allocMu.Lock()
	defer l.allocMu.Unlock()
	for pos > l.allocated() {
		if err := l.Err(); err != nil {
			return err
		}
		if l.allocErr == nil || time.Since(l.allocAt) > allocateRetry {
			l.allocErr, l.allocAt = l.addSegment(l.allocated()), time.Now()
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

// addSegment creates the next segment. Its length and name are durable before
// anything is written to it. The caller holds allocMu.
func (l *Log) addSegment(pos int64) error {
	path := filepath.Join(l.opts.Dir, disk.PosName(pos))
	err := disk.With(path, disk.Create, func(f disk.File) error {
		if err := f.Allocate(l.opts.SegmentSize); err != nil {
			return err
		}
		return f.Sync()
	})
	if err == nil {
		err = l.fs.SyncDir(l.opts.Dir)
	}
	if err == nil {
		err = l.openSegment(pos)
	}
	if err == nil {
		return nil
	}
	// If this fails too, the next attempt reuses the file, or Recover removes it.
	_ = disk.Remove(path)
	if disk.IsFull(err) {
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	if !disk.IsShortage(err) {
		return l.fail(err)
	}
	return err
}

// openSegment maps an existing file as the last segment.
func (l *Log) openSegment(pos int64) (err error) {
	s := &segment{pos: pos, path: filepath.Join(l.opts.Dir, disk.PosName(pos))}
	mode := disk.ReadWrite
	if l.opts.ReadOnly {
		mode = disk.ReadOnly
	}
	if s.file, err = l.fs.Open(s.path, mode); err != nil {
		return err
	}
	if s.mapping, err = s.file.Map(l.opts.SegmentSize, !l.opts.ReadOnly && !l.opts.Buffered); err != nil {
		return errors.Join(err, s.file.Close())
	}
	l.setSegments(append(slices.Clip(*l.segments.Load()), s))
	return nil
}

func (l *Log) setSegments(segments []*segment) { l.segments.Store(&segments) }
