package load

import (
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestQuantilesAreWithinOnePercentOfExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.Int64Range(0, int64(longest)), 1, 200).Draw(t, "values")
		var h Histogram
		for _, v := range values {
			h.Add(time.Duration(v))
		}
		slices.Sort(values)
		for _, q := range []float64{0.5, 0.99, 1} {
			want := values[int(math.Ceil(q*float64(len(values))))-1]
			if got := int64(h.Quantile(q)); max(got-want, want-got) > want/100 {
				t.Fatalf("quantile %v is %d, want %d", q, got, want)
			}
		}
	})
}

func TestRunKeepsItsWritersInFlightAndStopsAtCount(t *testing.T) {
	const inFlight, count = 16, 1000
	var together sync.WaitGroup // the first writes return only once all have begun
	together.Add(inFlight)
	var calls [count]atomic.Int32
	r, err := Run(t.Context(), Options{InFlight: inFlight, Duration: time.Hour, Count: count}, func(_ int, seq int64) error {
		calls[seq].Add(1)
		if seq < inFlight {
			together.Done()
			together.Wait()
		}
		return nil
	})
	if err != nil || r.Acked != count || r.Failed != 0 {
		t.Fatalf("got %+v, %v; want %d acked", r, err, count)
	}
	for seq := range calls {
		if n := calls[seq].Load(); n != 1 {
			t.Errorf("write %d was made %d times", seq, n)
		}
	}
}

func TestAFailedWriteEndsTheRunAndIsNotCountedAsAcked(t *testing.T) {
	refused := errors.New("refused")
	var acked atomic.Int64
	r, err := Run(t.Context(), Options{InFlight: 4, Duration: time.Hour, Count: math.MaxInt64}, func(_ int, seq int64) error {
		if seq == 100 {
			return refused
		}
		acked.Add(1)
		return nil
	})
	if !errors.Is(err, refused) || r.Failed != 1 || r.Acked != acked.Load() {
		t.Fatalf("got %+v, %v; want %d acked and the one failure", r, err, acked.Load())
	}
}
