package commitlog

import (
	"time"

	"dlnode/internal/base/wait"
)

// Sync returns once everything below pos, or End if that is lower, is durable.
//
// It is a group commit without a goroutine in between: the first caller syncs
// all that has been appended, and those who come meanwhile wait for it. If it
// did not cover them, one of them goes next.
func (l *Log) Sync(pos int64) error {
	l.flushMu.Lock()
	for {
		if l.Durable() >= min(pos, l.End()) {
			l.flushMu.Unlock()
			return nil
		}
		if !l.flushing {
			break
		}
		l.flushDone.Wait()
	}
	l.flushing = true
	l.flushMu.Unlock()
	defer l.endFlush()
	return l.flush()
}

// StartSync begins to sync what has been appended, and does not wait.
func (l *Log) StartSync() { wait.Wake(l.dirty) }

// beginFlush waits until the caller alone may move Durable.
func (l *Log) beginFlush() {
	l.flushMu.Lock()
	defer l.flushMu.Unlock()
	for l.flushing {
		l.flushDone.Wait()
	}
	l.flushing = true
}

func (l *Log) endFlush() {
	l.flushMu.Lock()
	l.flushing = false
	l.flushMu.Unlock()
	l.flushDone.Broadcast()
}

func (l *Log) flush() error {
	if err := l.Err(); err != nil {
		return err
	}
	if !l.writable.Load() {
		return errNotWritable
	}
	end, began := l.End(), time.Since(epoch)
	if err := l.WriteOut(end); err != nil {
		return err
	}
	l.paving.noteSync(end - l.Durable())
	for from := l.Durable(); from < end; {
		to := min(end, from+l.Room(from))
		if err := l.segmentAt(from).sync(from, to, l.opts.Buffered); err != nil {
			// No retry: the kernel may have dropped the pages.
			return l.fail(err)
		}
		from = to
	}
	if err := l.mark.raise(end); err != nil {
		return l.fail(err)
	}
	if l.durable.Swap(end) < end {
		l.syncs.Observe(time.Since(epoch) - began)
	}
	return nil
}

// exclude waits until no sync, write from the pool or allocation runs, and
// keeps it so until release is called.
func (l *Log) exclude() (release func()) {
	l.beginFlush()
	if l.pool != nil {
		l.pool.writeMu.Lock()
	}
	l.allocMu.Lock()
	return func() {
		l.allocMu.Unlock()
		if l.pool != nil {
			l.pool.writeMu.Unlock()
		}
		l.endFlush()
	}
}
