package repair

import (
	"context"
	"testing"
	"time"

	"dlnode/internal/base/testutil"
)

func TestScrubYieldsToWritersAndKeepsItsPeriod(t *testing.T) {
	for writeRate, wantRound := range map[int64]time.Duration{0: 10 * time.Second, 1 << 17: 20 * time.Second, 1 << 30: 80 * time.Second} {
		testutil.Bubble(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			began := time.Now()
			p := pacer{BytesPerSecond: 1 << 20, Written: func() int64 { return time.Since(began).Milliseconds() * writeRate / 1000 }}
			var round, period time.Duration
			p.Scrub(ctx, func(spend func(int64) error) {
				if period = time.Since(began); round > 0 {
					cancel()
					return
				}
				for range 160 {
					_ = spend(64 << 10)
				}
				round = time.Since(began)
			})
			if (round-wantRound).Abs() > wantRound/20 || (period-100*time.Second).Abs() > time.Second {
				t.Errorf("beside %d bytes a second a round takes %v of %v: want %v of 100 s", writeRate, round, period, wantRound)
			}
		})
	}
}

func TestScrubSparesASegmentWhileWritersFillIt(t *testing.T) {
	const rate, end = 100 << 20, 1000 << 20
	for busy, want := range map[time.Duration]time.Duration{0: time.Second, 3 * time.Second: 3 * time.Second, time.Hour: 10 * time.Second} {
		testutil.Bubble(t, func(t *testing.T) {
			began := time.Now()
			written := func() int64 { return min(time.Since(began), busy).Milliseconds() * rate / 1000 }
			spend := inLulls(t.Context(), written, end, func(int64) error { return nil })
			time.Sleep(time.Second)
			if err := spend(pacedRead); err != nil || (time.Since(began)-want).Abs() > 2*lull {
				t.Errorf("with writers for %v the read comes after %v: want %v (%v)", busy, time.Since(began), want, err)
			}
		})
	}
}
