package main

import (
	"time"

	"github.com/urfave/cli/v2"

	"dlnode/internal/tool/load"
)

// maxBytesInFlight bounds the memory that the sends of a bench queue up.
const maxBytesInFlight = 1 << 30

func benchCommand() *cli.Command {
	return &cli.Command{
		Name:      "bench",
		Usage:     "measure acked sends per second, and their latency",
		UsageText: examples("dlnode bench", "dlnode bench --size 256 --inflight 1 --duration 10s --json"),
		Flags: clientFlags(
			topicFlag("dlnode-bench"),
			&cli.IntFlag{Name: "size", Value: 1024, Usage: "the `BYTES` in a body", Action: between("size", 1, maxBody)},
			&cli.IntFlag{Name: "inflight", Value: 256, Usage: "keep `N` sends in flight", Action: between("inflight", 1, 1<<16)},
			&cli.IntFlag{Name: "connections", Value: 1, Usage: "spread them over `N` connections", Action: between("connections", 1, 1024)},
			&cli.DurationFlag{Name: "duration", Value: 5 * time.Second, Usage: "stop after this `DURATION`", Action: positive[time.Duration]("duration")},
			&cli.Int64Flag{Name: "count", Value: 1_000_000, Usage: "or after `N` messages", Action: positive[int64]("count")},
		),
		Action: runBench,
	}
}

func runBench(c *cli.Context) error {
	if int64(c.Int("size"))*int64(c.Int("inflight")) > maxBytesInFlight {
		return usagef("--size times --inflight is over %d bytes", maxBytesInFlight)
	}
	r, err := load.Send(c.Context,
		load.Options{InFlight: c.Int("inflight"), Duration: c.Duration("duration"), Count: c.Int64("count")},
		load.Target{
			Addr: c.String("server"), Topic: c.String("topic"), BodySize: c.Int("size"),
			Connections: c.Int("connections"), Patience: c.Duration("timeout"), Dial: dialer(c),
		})
	if err != nil {
		return err
	}
	ms := func(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
	v := map[string]any{
		"acked": r.Acked, "seconds": r.Elapsed.Seconds(), "perSecond": r.Rate(),
		"p50Ms": ms(r.P50), "p99Ms": ms(r.P99), "maxMs": ms(r.Max),
	}
	return printResult(c, v, "%d messages acked in %.2f s: %.0f msg/s, %.1f MB/s; latency p50 %.2f ms, p99 %.2f ms, max %.2f ms",
		r.Acked, r.Elapsed.Seconds(), r.Rate(), r.Rate()*float64(c.Int("size"))/1e6, ms(r.P50), ms(r.P99), ms(r.Max))
}
