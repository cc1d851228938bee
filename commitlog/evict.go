package commitlog

import (
	"sync/atomic"
	"time"
)

const (
	// evictStep is the largest unit of the page cache, which frees only whole ones.
	evictStep = 2 << 20
	// Once readerBytes of the older log have been read, somebody needs it, and it stays cached for readerGrace.
	readerBytes = 4 << 20
	readerGrace = time.Minute
)

// eviction gives back the page cache of a log that nobody reads, as a follower's, behind
// its newest hotBytes. Its appends then reuse those pages instead of claiming new ones,
// which under a hypervisor can cost more than all else in a write.
type eviction struct {
	grew chan struct{} // by evictStep
	read atomic.Int64  // bytes behind hotBytes, since the last look

	// These belong to the goroutine that evicts.
	passed    int64 // all before it has been evicted or spared
	keepUntil time.Time
}

func (e *eviction) noteRead(n int) {
	if e.read.Load() < readerBytes {
		e.read.Add(int64(n))
	}
}

// EvictWhile has the log evict what grows old while standby says so. Call it once, before Close.
func (l *Log) EvictWhile(standby func() bool) {
	l.wg.Go(func() {
		for {
			select {
			case <-l.stop:
				return
			case <-l.eviction.grew:
				l.evictBefore(l.End()-hotBytes, standby())
			}
		}
	})
}

func (l *Log) evictBefore(pos int64, standby bool) {
	e := &l.eviction
	if e.read.Load() >= readerBytes {
		e.read.Store(0)
		e.keepUntil = time.Now().Add(readerGrace)
	}
	from, to := max(e.passed, l.Start()), min(pos, l.Durable())
	if e.passed = to; !standby || time.Now().Before(e.keepUntil) {
		return
	}
	for ; from < to; from += l.Room(from) {
		if s := l.segments.at(from); s != nil {
			s.evict(from-(from-s.pos)%evictStep, min(to, from+l.Room(from)))
		}
	}
}
