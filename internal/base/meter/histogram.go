package meter

import (
	"sync/atomic"
	"time"
)

const ms = time.Millisecond

// Bounds are the upper ends of a histogram's buckets. One more is open. They
// include all of RocketMQ's for the time of a put.
var Bounds = [...]time.Duration{
	ms / 10, ms / 4, ms / 2, ms, 5 * ms / 2, 5 * ms, 10 * ms, 25 * ms, 50 * ms, 100 * ms, 200 * ms, 500 * ms,
	1000 * ms, 2000 * ms, 3000 * ms, 4000 * ms, 5000 * ms, 10000 * ms,
}

// A Histogram counts durations, with two atomic adds for each.
type Histogram struct {
	buckets [len(Bounds) + 1]atomic.Int64
	micros  atomic.Int64 // in nanoseconds, a thousand puts at a time would overflow it in months
}

// Observe counts d.
func (h *Histogram) Observe(d time.Duration) {
	i := 0
	for i < len(Bounds) && d > Bounds[i] {
		i++
	}
	h.buckets[i].Add(1)
	h.micros.Add(d.Microseconds())
}

// Counts are a Histogram at one moment.
type Counts struct {
	// Buckets has the durations that are over the previous bound, and up to their own.
	Buckets [len(Bounds) + 1]int64
	// Seconds is their sum.
	Seconds float64
}

// Read never waits.
func (h *Histogram) Read() (c Counts) {
	for i := range h.buckets {
		c.Buckets[i] = h.buckets[i].Load()
	}
	c.Seconds = float64(h.micros.Load()) / 1e6
	return c
}

// UpTo is how many durations did not exceed one of the Bounds.
func (c Counts) UpTo(bound time.Duration) (n int64) {
	for i := 0; i < len(Bounds) && Bounds[i] <= bound; i++ {
		n += c.Buckets[i]
	}
	return n
}

// Total is how many there are.
func (c Counts) Total() int64 { return c.UpTo(Bounds[len(Bounds)-1]) + c.Buckets[len(Bounds)] }

// Sub returns what was counted since earlier.
func (c Counts) Sub(earlier Counts) Counts {
	for i, n := range earlier.Buckets {
		c.Buckets[i] -= n
	}
	c.Seconds -= earlier.Seconds
	return c
}

// Quantile interpolates within a bucket, as Prometheus does. It is zero if nothing was counted.
func (c Counts) Quantile(q float64) time.Duration {
	rank, low := q*float64(c.Total()), time.Duration(0)
	for i, high := range Bounds {
		n := float64(c.Buckets[i])
		if rank <= n {
			return low + time.Duration(float64(high-low)*rank/max(n, 1))
		}
		rank, low = rank-n, high
	}
	return low
}
