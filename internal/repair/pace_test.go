package repair

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestScrubYieldsToWritersAndKeepsItsPeriod(t *testing.T) {
	for writeRate, wantRound := range map[int64]time.Duration{0: 10 * time.Second, 1 << 17: 20 * time.Second, 1 << 30: 80 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			began := time.Now()
			p := Pace{BytesPerSecond: 1 << 20, Written: func() int64 { return time.Since(began).Milliseconds() * writeRate / 1000 }}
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
