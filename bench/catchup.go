package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"dlnode/internal/server/remoting"
	"dlnode/internal/tool/load"
	"dlnode/test/cluster"
)

// catchUp fills a group as fast as it will go, and then refills one emptied member.
func (b *bench) catchUp(ctx context.Context) error {
	fmt.Printf("\nCatching up: an emptied member against the peak write rate, %d messages of %d B\n", b.load.Count, bodySize)
	var written, copied, ratios series
	for range b.runs {
		err := b.withCluster(3, func(c *cluster.Cluster) error {
			leader, err := heal(ctx, c)
			if err != nil {
				return err
			}
			result, err := load.Send(ctx, load.Options{InFlight: 8 * b.load.InFlight, Duration: 5 * patience, Count: b.load.Count}, target(leader, remoting.Binary))
			if err != nil {
				return err
			}
			member := c.Others(leader)[0]
			if err := errors.Join(member.Kill(), os.RemoveAll(member.Store)); err != nil {
				return err
			}
			begin := time.Now()
			if _, err := heal(ctx, c); err != nil {
				return err
			}
			rate := float64(result.Acked) / time.Since(begin).Seconds()
			written, copied, ratios = append(written, result.Rate()), append(copied, rate), append(ratios, rate/result.Rate())
			return countBack(ctx, c, result.Acked, 0)
		})
		if err != nil {
			return err
		}
	}
	fmt.Printf("  written, msg/s: %s\n  copied, msg/s:  %s\n  ratio: %s\n", written.spread(0), copied.spread(0), ratios.spread(1))
	return nil
}
