package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"dlnode/store"
	"dlnode/test/cluster"
	"dlnode/test/faults"
)

// silentLoss takes a leader away without closing any of its connections.
func (b *bench) silentLoss(ctx context.Context) error {
	fmt.Printf("\nSilent loss of the leader, to the next send acked by another\n")
	return b.withCluster(3, func(c *cluster.Cluster) (err error) {
		network, err := faults.NewNetwork(c)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, network.Close()) }()
		var acked, inDoubt int64
		for _, way := range []struct {
			name    string
			silence func(*cluster.Node) error
		}{
			{"SIGSTOP", (*cluster.Node).Pause},
			{"partition", func(n *cluster.Node) error { network.Isolate(n, faults.Silent); return nil }},
		} {
			var gaps series
			for run := range b.kills {
				if err := network.Heal(); err != nil {
					return err
				}
				leader, err := heal(ctx, c)
				if err != nil {
					return err
				}
				gap, failed, stored, err := timeTakeover(ctx, leader, c.Others(leader)[run%2], way.silence)
				if err != nil {
					return fmt.Errorf("%s: %w", way.name, err)
				}
				gaps, acked, inDoubt = append(gaps, milliseconds(gap)), acked+stored, inDoubt+failed
			}
			fmt.Printf("  %-10s ms over %d: %s\n", way.name, b.kills, gaps.spread(0))
		}
		return errors.Join(network.Heal(), countBack(ctx, c, acked, inDoubt))
	})
}

// timeTakeover sends through a survivor, one message at a time, from just after the fault until another node stores one.
func timeTakeover(ctx context.Context, leader, survivor *cluster.Node, fault func(*cluster.Node) error) (gap time.Duration, failed, acked int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	probe := store.Message{Topic: topic, Body: randomBody()}
	if _, err := survivor.Client.Send(ctx, probe); err != nil {
		return 0, 0, 0, err
	}
	begin := time.Now()
	if err := fault(leader); err != nil {
		return 0, 0, 0, err
	}
	for acked = 1; ctx.Err() == nil; {
		receipt, err := survivor.Client.Send(ctx, probe)
		if err != nil {
			failed++
			time.Sleep(time.Millisecond)
			continue
		}
		acked++
		if host, _, err := store.ParseID(receipt.IDs[0]); err != nil || host != netip.MustParseAddrPort(leader.Listen) {
			return time.Since(begin), failed, acked, err
		}
	}
	return 0, 0, 0, fmt.Errorf("no other node acked a send: %w", ctx.Err())
}
