package load

import (
	"math"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// longest is the most that a Histogram tells apart.
const longest = 24 * time.Hour

// A Histogram is an HdrHistogram of durations, exact to within 1%, that is safe
// for concurrent use. Its zero value is empty.
type Histogram struct {
	mu     sync.Mutex
	counts *hdrhistogram.Histogram
}

// Add counts d, which must not be negative.
func (h *Histogram) Add(d time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.counts == nil {
		h.counts = hdrhistogram.New(1, int64(longest), 2)
	}
	_ = h.counts.RecordValue(int64(min(d, longest))) // it refuses only what is out of range
}

// Quantile returns the least value that the fraction q of all values does not
// exceed, or 0 if there are none.
func (h *Histogram) Quantile(q float64) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.counts == nil {
		return 0
	}
	total := float64(h.counts.TotalCount())
	return time.Duration(h.counts.ValueAtQuantile(100 * math.Ceil(q*total) / total)) // or it would round the rank to the nearest
}
