// Package load measures a closed loop: a fixed number of writers, each of which
// starts its next write when its last is answered.
package load

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Options bounds a run. It ends at Duration or Count, whichever comes first.
type Options struct {
	InFlight int
	Duration time.Duration
	Count    int64
}

// A Result sums up a run. Latencies are those of acked writes, to within 1%.
type Result struct {
	Acked, Failed int64
	Elapsed       time.Duration
	P50, P99, Max time.Duration
}

// Rate returns the acked writes per second.
func (r Result) Rate() float64 { return float64(r.Acked) / r.Elapsed.Seconds() }

// Run calls write from o.InFlight goroutines, numbered from 0, with sequence
// numbers that count up from 0. The first failed write ends the run and is
// returned. Writes in flight are always waited for, so that the result's counts
// can be compared with what was stored.
func Run(ctx context.Context, o Options, write func(writer int, seq int64) error) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, o.Duration)
	defer cancel()
	var (
		next, acked, failed atomic.Int64
		firstErr            error
		latencies           Histogram
		writers             sync.WaitGroup
	)
	start := time.Now()
	for writer := range o.InFlight {
		writers.Go(func() {
			for begin := time.Now(); ctx.Err() == nil; {
				seq := next.Add(1) - 1
				if seq >= o.Count {
					return
				}
				if err := write(writer, seq); err != nil {
					if failed.Add(1) == 1 {
						firstErr = err
					}
					cancel()
					return
				}
				took := time.Since(begin)
				latencies.Add(took)
				acked.Add(1)
				begin = begin.Add(took)
			}
		})
	}
	writers.Wait()
	return Result{
		Acked: acked.Load(), Failed: failed.Load(), Elapsed: time.Since(start),
		P50: latencies.Quantile(0.5), P99: latencies.Quantile(0.99), Max: latencies.Quantile(1),
	}, firstErr
}
