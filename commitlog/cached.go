package commitlog

import (
	"sync"
	"time"
)

const (
	blockSize = 256 << 10
	// denseReads is how many reads of a block make it worth asking the kernel whether the block is cached.
	denseReads = 8
	// cachedFor is how long the answer is believed. Pages that were just read are the last to go.
	cachedFor = time.Second
)

// cacheHints follows where the log is being read, far from its end. A backlog is read a
// record at a time, and a copy from the mapping costs half of a pread. But the mapping is
// used only for blocks that the page cache was just seen to hold: see hotBytes.
type cacheHints [64]cacheHint

type cacheHint struct {
	mu    sync.Mutex
	pos   int64
	reads int
	until time.Duration // since epoch
}

// cached counts a read of n bytes at pos in s, and reports whether they are in memory.
func (all *cacheHints) cached(s *segment, pos, n int64) bool {
	from := pos - (pos-s.pos)%blockSize
	if pos+n > from+blockSize {
		return false
	}
	st := &all[from/blockSize%int64(len(all))]
	if !st.mu.TryLock() { // another reader may be asking
		return false
	}
	defer st.mu.Unlock()
	if st.pos != from {
		st.pos, st.reads, st.until = from, 0, 0
	}
	if st.until != 0 && time.Since(epoch) < st.until {
		return true
	}
	if st.reads++; st.reads%denseReads == 0 && s.cached(from, blockSize) {
		st.until = time.Since(epoch) + cachedFor
	}
	return false
}

// prefetchBytes is how much of a record is asked for ahead. The processor follows a longer copy by itself.
const prefetchBytes = 2 << 10

// Prefetch says that n bytes at pos are about to be read. A queue's records lie apart, so each copy
// would otherwise begin with a wait for memory, which can now pass while the one before is checked.
func (l *Log) Prefetch(pos int64, n int) {
	if s := l.segments.at(pos); s != nil && n > 0 {
		s.mu.RLock()
		defer s.mu.RUnlock()
		if s.mapping != nil {
			s.mapping.Prefetch(pos-s.pos, int64(min(n, prefetchBytes)))
		}
	}
}
