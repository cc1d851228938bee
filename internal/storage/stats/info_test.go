package stats

import (
	"testing"
	"time"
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
