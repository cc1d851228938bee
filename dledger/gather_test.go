package dledger

import (
	"testing"
	"time"

	"dlnode/internal/pending"
	"dlnode/internal/testutil"
)

func TestABatchWaitsForWritersUnlessItIsLargeForTheDisk(t *testing.T) {
	const writers, size = 256, 1 << 10
	const ms, early, mostBack = time.Millisecond, leastEnough / size, writers * 7 / 8
	for name, c := range map[string]struct {
		bare, took time.Duration
		want       int
	}{
		"a quick disk":                 {ms / 2, ms, early},
		"a quick disk and a slow core": {ms / 2, 4 * ms, early},
		"a slow disk and a quick core": {7 * ms / 2, 4 * ms, mostBack},
		"a disk that has become slow":  {ms / 2, time.Second, mostBack},
		"a disk that has become quick": {time.Second, ms, early},
	} {
		w, q := gathering{timer: time.NewTimer(time.Hour)}, pending.NewQueue(1<<30)
		w.expect(1, c.bare, q)
		for range writers {
			testutil.Must(t, q.Add(make([]byte, size), nil))
		}
		w.expect(q.Take().Writes(), c.took, q)
		for !w.done(q) {
			testutil.Must(t, q.Add(make([]byte, size), nil))
		}
		if got := q.Writes(); got != c.want {
			t.Errorf("with %s the next entry goes with %d writes, want %d", name, got, c.want)
		}
	}
}
