package main

import (
	"fmt"
	"slices"
	"time"

	"dlnode/internal/tool/load"
)

// A series holds one figure from each run.
type series []float64

func (s series) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// spread gives the median and the range, with that many decimals.
func (s series) spread(decimals int) string {
	return fmt.Sprintf("median %.[1]*[2]f (%.[1]*[3]f to %.[1]*[4]f)", decimals, s.median(), slices.Min(s), slices.Max(s))
}

// brief is spread for a table's cell.
func (s series) brief() string {
	switch {
	case len(s) == 0:
		return ""
	case slices.Min(s) == slices.Max(s):
		return number(s[0])
	}
	return fmt.Sprintf("%s (%s to %s)", number(s.median()), number(slices.Min(s)), number(slices.Max(s)))
}

func (s series) sum() (total float64) {
	for _, x := range s {
		total += x
	}
	return total
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// A tally gathers the runs of one system under load.
type tally struct {
	name            string
	rates, p50, p99 series
}

func (t *tally) add(r load.Result) {
	t.rates = append(t.rates, r.Rate())
	t.p50 = append(t.p50, milliseconds(r.P50))
	t.p99 = append(t.p99, milliseconds(r.P99))
	fmt.Printf("  run %d  %-26s %7.0f msg/s, %d acked and counted back on each node\n", len(t.rates), t.name, r.Rate(), r.Acked)
}

func (t *tally) print() {
	fmt.Printf("  %-26s msg/s: %s; latency p50 %.1f ms, p99 %.1f ms\n", t.name, t.rates.spread(0), t.p50.median(), t.p99.median())
}
