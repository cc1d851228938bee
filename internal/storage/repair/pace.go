package repair

import (
	"context"
	"sync"
	"time"

	"dlnode/internal/base/wait"
)

const (
	// restFactor keeps a scrub to a tenth of the time at its full rate, however large the store.
	restFactor = 9
	// Each byte that the log takes meanwhile counts as writeWeight that were read, until a
	// read counts maxStretch times. That time comes off the rest, so rounds are no further apart.
	writeWeight, maxStretch = 4, 8
)

// pacer spreads the reads of any number of scrubs over time.
type pacer struct {
	BytesPerSecond int64
	// Rest is the least time between two rounds of one scrub.
	Rest time.Duration
	// Written, if set, is the end of the log. The faster it grows, the slower the reads.
	Written func() int64

	mu      sync.Mutex
	free    time.Time // when the reads so far are paid for
	written int64     // at the last read
}

// book returns how long a read must wait for its turn, and by how much it delays the next for the writers' sake.
func (p *pacer) book(now time.Time, bytes int64) (turn, yielded time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Written != nil {
		before := p.written
		p.written = p.Written()
		yielded = p.cost(min(writeWeight*max(p.written-before, 0), (maxStretch-1)*bytes))
	}
	turn = max(p.free.Sub(now), 0)
	p.free = now.Add(turn + p.cost(bytes) + yielded)
	return turn, yielded
}

func (p *pacer) cost(bytes int64) time.Duration {
	return time.Duration(float64(bytes) / float64(p.BytesPerSecond) * float64(time.Second))
}

// Scrub runs one round after another until ctx ends. A round calls spend before
// each read, which waits for its turn.
func (p *pacer) Scrub(ctx context.Context, round func(spend func(bytes int64) error)) {
	for {
		var rest time.Duration
		round(func(bytes int64) error {
			turn, yielded := p.book(time.Now(), bytes)
			if rest += restFactor*p.cost(bytes) - yielded; turn > time.Millisecond {
				wait.Sleep(ctx, turn)
			}
			return ctx.Err()
		})
		if !wait.Sleep(ctx, max(p.Rest, rest)) {
			return
		}
	}
}

// lull is how long the writers must take for one read's worth of bytes.
const lull = 25 * time.Millisecond

// inLulls is spend for a segment that may still be appended to, until written reaches its end.
// A read past the page cache holds the file's lock while it waits for the disk, so it would
// stall appends. It is put off while they outrun it, which fills the segment within minutes.
func inLulls(ctx context.Context, written func() int64, end int64, spend func(bytes int64) error) func(int64) error {
	last := written()
	return func(bytes int64) error {
		if err := spend(bytes); err != nil {
			return err
		}
		for {
			before := last
			if last = written(); last >= end || last-before <= max(bytes, pacedRead) || !wait.Sleep(ctx, lull) {
				return ctx.Err()
			}
		}
	}
}
