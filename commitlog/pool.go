package commitlog

import (
	"context"
	"sync"
	"sync/atomic"

	"dlnode/internal/base/wait"
)

// maxBufferSize is large enough that a write's fixed cost no longer shows.
const maxBufferSize = 4 << 20

// pool holds the newest appends until they are written to their segments.
//
// Everything below written is in the files. Above it a byte is in a buffer, or
// is padding and so zero. A buffer is reused only once written has passed it.
type pool struct {
	segments *segmentSet
	ctx      context.Context // ends when the log has failed

	writeMu sync.Mutex // one goroutine at a time writes buffers out; taken before mu
	written atomic.Int64
	starved atomic.Bool // an append is waiting for a buffer
	filled  chan struct{}

	mu     sync.Mutex
	used   []*buffer // in the log's order
	free   []*buffer
	unmade int // buffers are made when first needed
	size   int
}

// buffer holds consecutive bytes of one segment.
type buffer struct {
	pos  int64
	data []byte
}

func (b *buffer) end() int64 { return b.pos + int64(len(b.data)) }

func newPool(ctx context.Context, segments *segmentSet) *pool {
	opts := segments.opts
	if opts.PoolSize <= 0 || opts.ReadOnly {
		return nil
	}
	return &pool{segments: segments, ctx: ctx, unmade: opts.PoolSize, size: int(min(opts.SegmentSize, maxBufferSize)), filled: make(chan struct{}, 1)}
}

// put copies as much of data as one buffer takes, and nothing if all are full.
func (p *pool) put(data []byte, pos int64, startsSegment bool) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	var b *buffer
	if n := len(p.used); n > 0 {
		if b = p.used[n-1]; b.end() != pos || len(b.data) == p.size || startsSegment {
			wait.Wake(p.filled)
			b = nil
		}
	}
	if b == nil {
		switch n := len(p.free); {
		case n > 0:
			b, p.free = p.free[n-1], p.free[:n-1]
		case p.unmade > 0:
			b, p.unmade = &buffer{data: make([]byte, 0, p.size)}, p.unmade-1
		default:
			return 0
		}
		b.pos, b.data, p.used = pos, b.data[:0], append(p.used, b)
	}
	n := min(len(data), p.size-len(b.data))
	b.data = append(b.data, data[:n]...)
	return n
}

// next returns the oldest bytes that are not written yet.
func (p *pool) next() (data []byte, pos int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.used) == 0 {
		return nil, 0
	}
	b := p.used[0]
	pos = max(b.pos, p.written.Load())
	return b.data[pos-b.pos:], pos
}

// advance notes that the files hold everything below pos.
func (p *pool) advance(pos int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.written.Store(max(pos, p.written.Load()))
	for len(p.used) > 0 && p.used[0].end() <= pos {
		p.free, p.used = append(p.free, p.used[0]), p.used[1:]
	}
}

// read fills the end of dst, which starts at pos, with what is not written
// yet. It returns the rest of dst, which the files have.
func (p *pool) read(dst []byte, pos int64) []byte {
	end := pos + int64(len(dst))
	if end <= p.written.Load() {
		return dst
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	from := min(max(pos, p.written.Load()), end)
	clear(dst[from-pos:])
	for _, b := range p.used {
		if at := max(from, b.pos); at < min(end, b.end()) {
			copy(dst[at-pos:], b.data[at-b.pos:])
		}
	}
	return dst[:from-pos]
}

// gather is an append's way into the pool. When no buffer is free it waits for
// the committer, or does its work.
func (p *pool) gather(data []byte, pos int64) error {
	for len(data) > 0 {
		n := p.put(data, pos, pos%p.segments.opts.SegmentSize == 0)
		if n == 0 {
			p.starved.Store(true)
			p.writeMu.Lock()
			err := p.drain(pos)
			p.writeMu.Unlock()
			p.starved.Store(false)
			if err != nil {
				return err
			}
		}
		data, pos = data[n:], pos+int64(n)
	}
	return nil
}

// WriteOut returns once everything below pos, or End if that is lower, has left
// the pool for the files, where it outlives the process.
func (l *Log) WriteOut(pos int64) error {
	if l.pool == nil || !l.writable.Load() || min(pos, l.End()) <= l.pool.written.Load() {
		return nil
	}
	l.pool.writeMu.Lock()
	defer l.pool.writeMu.Unlock()
	return l.pool.drain(min(pos, l.End())) // End again: a cut may have come first
}

// drain writes out the buffers below a position that has been appended up to.
// The caller holds writeMu.
func (p *pool) drain(to int64) error {
	for context.Cause(p.ctx) == nil {
		data, pos := p.next()
		if len(data) == 0 || pos >= to {
			p.advance(to)
			return nil
		}
		if err := p.segments.at(pos).write(data, pos, true); err != nil {
			return p.segments.fail(err)
		}
		p.advance(pos + int64(len(data)))
	}
	return context.Cause(p.ctx)
}

// PoolEmpty reports whether an append is waiting for a buffer.
func (l *Log) PoolEmpty() bool { return l.pool != nil && l.pool.starved.Load() }
