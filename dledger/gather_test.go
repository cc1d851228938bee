package dledger

import (
	"testing"
	"time"

	"dlnode/internal/pending"
	"dlnode/internal/testutil"
)

func TestABatchWaitsForWritersUnlessItIsLargeForTheDisk(t *testing.T) {
	const writers, size = 256, 1 << 10
	for took, want := range map[time.Duration]int{time.Millisecond: leastEnough / size, time.Second: writers * 7 / 8} {
		w, q := gathering{timer: time.NewTimer(time.Hour)}, pending.NewQueue(1<<30)
		for range writers {
			testutil.Must(t, q.Add(make([]byte, size), nil))
		}
		w.expect(q.Take().Writes(), took, q)
		for !w.done(q) {
			testutil.Must(t, q.Add(make([]byte, size), nil))
		}
		if got := q.Writes(); got != want {
			t.Errorf("after a commit of %v the next entry goes with %d writes, want %d", took, got, want)
		}
	}
}
