package commitlog

import "time"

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
func (l *Log) StartSync() { signal(l.dirty) }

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
	end := l.End()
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
	l.durable.Store(end)
	return nil
}

// flushLoop syncs for those who do not wait.
func (l *Log) flushLoop() {
	var tick <-chan time.Time
	if l.opts.FlushInterval > 0 {
		tick = time.Tick(l.opts.FlushInterval)
	}
	for {
		select {
		case <-l.stop:
			return
		case <-l.dirty:
		case <-tick:
		}
		if l.writable.Load() && l.Sync(l.End()) != nil {
			return // Err has it
		}
	}
}
