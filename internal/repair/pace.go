package repair

import (
	"context"
	"sync"
	"time"

	"dlnode/internal/wait"
)

// restFactor keeps a scrub to a tenth of the time, however large the store.
const restFactor = 9

// Pace spreads the reads of any number of scrubs over time.
type Pace struct {
	BytesPerSecond int64
	// Rest is the least time between two rounds of one scrub.
	Rest time.Duration

	mu   sync.Mutex
	free time.Time // when the reads so far are paid for
}

func (p *Pace) cost(bytes int64) time.Duration {
	return time.Duration(float64(bytes) / float64(p.BytesPerSecond) * float64(time.Second))
}

// Scrub runs one round after another until ctx ends. A round calls spend before
// each read, which waits for its turn.
func (p *Pace) Scrub(ctx context.Context, round func(spend func(bytes int64) error)) {
	for {
		var spent int64
		round(func(bytes int64) error {
			spent += bytes
			p.mu.Lock()
			now := time.Now()
			turn := max(p.free.Sub(now), 0)
			p.free = now.Add(turn + p.cost(bytes))
			p.mu.Unlock()
			if turn > time.Millisecond {
				wait.Sleep(ctx, turn)
			}
			return ctx.Err()
		})
		if !wait.Sleep(ctx, max(p.Rest, restFactor*p.cost(spent))) {
			return
		}
	}
}
