package stats

import (
	"testing"
	"time"

	"dlnode/internal/base/disk"
)

func TestRatesAndDays(t *testing.T) {
	var h history
	evening := time.Date(2026, 1, 1, 23, 50, 0, 0, time.UTC)
	var now sample
	for second := range 1201 { // one a second, then ten a second for the last 30
		now.at = evening.Add(time.Duration(second) * time.Second)
		now.totals[messagesPut] = int64(second + 9*max(second-1170, 0))
		h.add(now)
	}
	if got := h.rates(now, messagesPut); got != "10.00 5.50 1.45" || h.today.totals[messagesPut] != 600 || len(h.recent) > 601 {
		t.Errorf("rates %q, %d at midnight, %d samples", got, h.today.totals[messagesPut], len(h.recent))
	}
}

func TestCapacityCountsEachVolumeOnce(t *testing.T) {
	one, other := disk.Usage{Used: 1 << 30, Available: 3 << 30}, disk.Usage{Used: 1 << 30, Available: 1 << 30}
	info := Info{}
	info.SetDisks(one, []string{"/one/a", "/other", "/one/b"}, []disk.Usage{one, other, one})
	if got, want := info["commitLogDirCapacity"], "Total : 6.0 GiB, Free : 4.0 GiB."; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
