package commitlog

import (
	"sync"
	"time"

	"dlnode/internal/base/meter"
	"dlnode/internal/base/wait"
)

// Sync returns once everything below pos, or End if that is lower, is durable.
//
// It is a group commit without a goroutine in between: the first caller syncs
// all that has been appended, and those who come meanwhile wait for it. If it
// did not cover them, one of them goes next.
func (l *Log) Sync(pos int64) error {
	l.flushLock.mu.Lock()
	for {
		if l.Durable() >= min(pos, l.End()) {
			l.flushLock.mu.Unlock()
			return nil
		}
		if !l.flushLock.locked {
			break
		}
		l.flushLock.released.Wait()
	}
	l.flushLock.locked = true
	l.flushLock.mu.Unlock()
	defer l.flushLock.unlock()
	return l.flush()
}

// StartSync begins to sync what has been appended, and does not wait.
func (l *Log) StartSync() { wait.Wake(l.dirty) }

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
	l.zeroFill.noteSync(end - l.Durable())
	for from := l.Durable(); from < end; {
		to := min(end, from+l.Room(from))
		if err := l.segments.at(from).sync(from, to, l.opts.Buffered); err != nil {
			// No retry: the kernel may have dropped the pages.
			return l.fail(err)
		}
		from = to
	}
	if err := l.syncedFile.raise(end); err != nil {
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
	l.flushLock.lock()
	if l.pool != nil {
		l.pool.writeMu.Lock()
	}
	l.segments.mu.Lock()
	return func() {
		l.segments.mu.Unlock()
		if l.pool != nil {
			l.pool.writeMu.Unlock()
		}
		l.flushLock.unlock()
	}
}

// Syncing reports whether a sync or a cut is under way. It never waits for the disk.
func (l *Log) Syncing() bool {
	l.flushLock.mu.Lock()
	defer l.flushLock.mu.Unlock()
	return l.flushLock.locked
}

// Syncs has the times that syncs took.
func (l *Log) Syncs() meter.Counts { return l.syncs.Read() }

// flushLock lets one goroutine at a time sync or cut the log, and so move Durable. It is no
// plain mutex because a waiter may find that the sync before it has done its work, and leave.
type flushLock struct {
	mu       sync.Mutex // never held during a call to the disk
	released sync.Cond
	locked   bool
}

func (f *flushLock) lock() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.locked {
		f.released.Wait()
	}
	f.locked = true
}

func (f *flushLock) unlock() {
	f.mu.Lock()
	f.locked = false
	f.mu.Unlock()
	f.released.Broadcast()
}
