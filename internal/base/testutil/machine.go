package testutil

import (
	"flag"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// Steady is an election timeout that outlasts a stall of the machine. It costs a test nothing unless
// its leader falls silent: a new group, and one whose leader has died, do not wait for it.
const Steady = 10 * time.Second

// Calm is the shortest that outlasts a stall of two seconds, for tests that do wait for it.
const Calm = 3 * time.Second

// Overlap, called in TestMain, runs that many parallel tests at once unless -parallel says
// otherwise. Go's default of one for each core suits tests that compute, not those that wait.
func Overlap(tests int) {
	if f := flag.Lookup("test.parallel"); f.Value.(flag.Getter).Get().(int) < tests {
		_ = f.Value.Set(strconv.Itoa(tests)) // it takes any number
	}
}

// A Stopwatch tells the time in which the machine ran from that in which it stood still.
type Stopwatch struct {
	began time.Time

	mu      sync.Mutex
	noted   time.Time // when stalled was last brought up to date
	stalled time.Duration
}

// stall is the least gap between two ticks that counts as standing still.
const stall = 200 * time.Millisecond

// NewStopwatch runs one until the test ends.
func NewStopwatch(t T) *Stopwatch {
	w, stop := &Stopwatch{began: time.Now(), noted: time.Now()}, make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			select {
			case <-stop:
				return
			case <-time.After(stall / 10):
				w.Stalled()
			}
		}
	})
	t.Cleanup(func() {
		close(stop)
		wg.Wait()
	})
	return w
}

// Stalled is how long the machine has stood still so far.
func (w *Stopwatch) Stalled() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	if gap := now.Sub(w.noted); gap > stall {
		w.stalled += gap
	}
	w.noted = now
	return w.stalled
}

// Ran is the rest of the time.
func (w *Stopwatch) Ran() time.Duration { return time.Since(w.began) - w.Stalled() }

// Bubble is synctest.Test on one thread, so it is not for parallel tests. A bubble's timers share one
// context of the race detector, which aborts if two threads run them at once (golang/go#78156).
func Bubble(t *testing.T, test func(*testing.T)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, test)
}
