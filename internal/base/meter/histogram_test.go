package meter

import (
	"testing"
	"time"
)

func TestAHistogramCountsUpToAndIncludingEachBound(t *testing.T) {
	var h Histogram
	for _, d := range []time.Duration{0, ms, ms + 1, time.Hour} {
		h.Observe(d)
	}
	c := h.Read()
	if c.UpTo(ms/10) != 1 || c.UpTo(ms) != 2 || c.UpTo(10*time.Second) != 3 || c.Total() != 4 || c.Seconds != 3600.002 {
		t.Errorf("got %+v", c)
	}
	if got := c.Quantile(1); got != 10*time.Second {
		t.Errorf("a quantile in the open bucket is %v, want the last bound", got)
	}
	if got := c.Sub(c).Quantile(0.99); got != 0 {
		t.Errorf("a quantile of nothing is %v", got)
	}
	for range 10 {
		h.Observe(60 * ms)
	}
	if got := h.Read().Sub(c).Quantile(0.5); got != 75*ms {
		t.Errorf("the median is %v, want the middle of its bucket", got)
	}
}

func BenchmarkObserve(b *testing.B) {
	var h Histogram
	for b.Loop() {
		h.Observe(2 * ms)
	}
}
