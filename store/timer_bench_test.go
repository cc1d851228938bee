package store

import (
	"errors"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func heapMiB() float64 {
	runtime.GC()
	runtime.GC() // the pools go with the second
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// BenchmarkMillionTimers puts a million timed messages, restarts, and waits for them
// all. The heap is how much it grew beyond the empty store's. Run it with -benchtime 1x.
func BenchmarkMillionTimers(b *testing.B) {
	const count, lead = 1_000_000, 20 * time.Second
	for b.Loop() {
		ns := newNodes(b, 0, func() Options { return Options{FS: simdisk.FS, Dir: b.TempDir(), Flush: AsyncFlush} })
		s, random := ns.open(), rand.New(rand.NewPCG(1, 2))
		empty, began := heapMiB(), time.Now()
		var puts sync.WaitGroup
		for range count {
			// All in one second, in no order: the worst case for finding the next.
			m := Message{Topic: "T", Body: make([]byte, 100), DeliverAt: began.Add(lead + time.Duration(random.Int64N(int64(time.Second))))}
			puts.Add(1)
			err := ErrBusy
			for errors.Is(err, ErrBusy) {
				err = s.PutAsync(&m, func(Receipt, error) { puts.Done() })
			}
			testutil.Must(b, err)
		}
		puts.Wait()
		b.ReportMetric(time.Since(began).Seconds(), "put-s")
		ns.mustClose()
		checkpoint, err := os.Stat(ns.opts[0].Dir + "/state/checkpoint")
		testutil.Must(b, err)
		b.ReportMetric(float64(checkpoint.Size()), "checkpoint-B")

		restarted := time.Now()
		s = ns.open()
		_, _, err = s.machines.Timers.Due(0, 1)
		testutil.Must(b, err)
		b.ReportMetric(time.Since(restarted).Seconds(), "restart-s")
		b.ReportMetric(heapMiB()-empty, "waiting-heap-MiB")
		expectWaiting(b, s, 0, count)

		testutil.Must(b, s.WaitMessage(ctx, "T", 0, count/2))
		b.ReportMetric(heapMiB()-empty, "delivering-heap-MiB")
		testutil.Must(b, s.WaitMessage(ctx, "T", 0, count-1))
		b.ReportMetric(time.Since(began.Add(lead)).Seconds(), "deliver-s")
		ns.mustClose()
	}
}
