package dledger

import (
	"testing"
	"time"

	"dlnode/internal/base/pending"
	"dlnode/internal/base/testutil"
	"dlnode/internal/base/wait"
)

func newBatchWait(t *testing.T) *batchWait {
	timer, err := wait.NewTimer(func() {})
	testutil.Must(t, err)
	t.Cleanup(timer.Close)
	return &batchWait{timer: timer}
}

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
		w, q := newBatchWait(t), pending.NewQueue(1<<30)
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

func TestTheWaitShrinksWhileItRunsOutAndGrowsWhenWritersReturn(t *testing.T) {
	const writers, quick = 16, 200 * time.Microsecond
	w, q := newBatchWait(t), pending.NewQueue(1<<30)
	entries := func(count, returning int) {
		for range count {
			w.expect(writers, quick, q)
			for range returning {
				testutil.Must(t, q.Add([]byte{0}, nil))
			}
			if got, want := w.runOut(q), returning < writers; got != want {
				t.Fatalf("with %d of %d writers back, the wait ran out: %t", returning, writers, got)
			}
			if !w.done(q) || w.take(q).Writes() != returning {
				t.Fatalf("the %d writes did not go in one entry", returning)
			}
		}
	}
	waits := func(after string, took, want time.Duration) {
		t.Helper()
		if got := w.linger(took); got != want {
			t.Errorf("after %s and a commit of %v an entry waits %v, want %v", after, took, got, want)
		}
	}
	entries(1, writers/2)
	waits("one late group", quick, 900*time.Microsecond)
	entries(100, writers/2)
	waits("a steady stream", quick, 300*time.Microsecond)
	waits("a steady stream", 3*time.Millisecond, 1500*time.Microsecond)
	entries(mostSteps, writers)
	waits("writers that return", quick, time.Millisecond)
	entries(100, writers)
	waits("many that return", quick, time.Millisecond)
}
