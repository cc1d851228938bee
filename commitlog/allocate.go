package commitlog

import (
	"time"
)

// allocateRetry spaces out attempts on a full disk: each one briefly takes
// whatever room is left.
const allocateRetry = 100 * time.Millisecond

// Allocated is the position up to which segments exist.
func (l *Log) Allocated() int64 {
	if segments := l.segments.all(); len(segments) > 0 {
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
	l.segments.mu.Lock()
	defer l.segments.mu.Unlock()
	for pos > l.Allocated() {
		if err := l.Err(); err != nil {
			return err
		}
		if l.segments.paused {
			return ErrFull
		}
		if l.segments.allocErr == nil || time.Since(l.segments.allocAt) > allocateRetry {
			l.segments.allocErr, l.segments.allocAt = l.segments.add(l.Allocated()), time.Now()
		}
		if l.segments.allocErr != nil {
			return l.segments.allocErr
		}
	}
	return nil
}

// PauseAllocation leaves what room the disk has to other files. While allocation
// is paused, whatever needs a new segment gets ErrFull.
func (l *Log) PauseAllocation(paused bool) {
	l.segments.mu.Lock()
	defer l.segments.mu.Unlock()
	l.segments.paused = paused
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
