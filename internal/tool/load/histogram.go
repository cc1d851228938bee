package load

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// precision is the number of leading bits that a histogram keeps of a value.
const precision = 8

// A Histogram counts durations in fixed memory, however long the run. A value's
// bucket is the number of bits dropped from it, then the bits kept.
type Histogram [64 << precision]atomic.Int64

// Add counts d, which must not be negative. It is safe for concurrent use.
func (h *Histogram) Add(d time.Duration) {
	dropped := max(bits.Len64(uint64(d))-precision, 0)
	h[dropped<<precision|int(d>>dropped)].Add(1)
}

// Total returns the number of values.
func (h *Histogram) Total() (n int64) {
	for i := range h {
		n += h[i].Load()
	}
	return n
}

// Quantile returns the least value that the fraction q of all values does not
// exceed, or 0 if there are none.
func (h *Histogram) Quantile(q float64) time.Duration {
	rank := int64(math.Ceil(q * float64(h.Total())))
	for i := range h {
		if rank -= h[i].Load(); rank <= 0 {
			return time.Duration(i%(1<<precision)) << (i >> precision)
		}
	}
	return 0
}
