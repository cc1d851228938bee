package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"time"

	"dlnode/internal/base/ports"
	"dlnode/internal/node/config"
	"dlnode/internal/server/remoting"
	"dlnode/internal/tool/load"
	"dlnode/store"
	"dlnode/test/cluster"
)

// modes are those of the parts that measure one process.
var modes = []struct {
	name string
	raft bool
}{{"classic, ASYNC_FLUSH", false}, {"Raft, one member, SYNC_FLUSH", true}}

// A victim is a node that is killed again and again.
type victim struct {
	*cluster.Cluster
	node                          *cluster.Node
	storedMB, acked, inDoubt      int64
	times, replayed, notYetSynced series
}

// restart compares a store with one of ten times its size.
func (b *bench) restart(ctx context.Context) error {
	for _, mode := range modes {
		fmt.Printf("\nRestart: %s; kill -9 with %d messages past the checkpoint, then exec to the first acked send\n", mode.name, b.tail)
		err := b.withVictim(ctx, mode.raft, max(b.storedMB/10, 1), func(small *victim) error {
			return b.withVictim(ctx, mode.raft, b.storedMB, func(large *victim) error { return b.compareRestarts(ctx, small, large) })
		})
		if err != nil {
			return fmt.Errorf("%s: %w", mode.name, err)
		}
	}
	return nil
}

func (b *bench) compareRestarts(ctx context.Context, small, large *victim) error {
	victims := []*victim{small, large}
	for run := range b.runs {
		for turn := range victims {
			v := victims[(run+turn)%len(victims)]
			if err := v.killAndRestart(ctx, b); err != nil {
				return err
			}
			fmt.Printf("  run %d  %6d MB stored  %7.1f ms; %.1f MB past the checkpoint, up to %.1f MB not synced\n",
				run+1, v.storedMB, v.times[run], v.replayed[run], v.notYetSynced[run])
		}
	}
	for _, v := range victims {
		fmt.Printf("  %6d MB stored, %d messages counted back; ms: %s\n", v.storedMB, v.acked, v.times.spread(1))
	}
	fmt.Printf("  large / small, of the medians: %.2f\n", large.times.median()/small.times.median())
	return nil
}

// withVictim gives f a stopped node that holds storedMB of messages.
func (b *bench) withVictim(ctx context.Context, raft bool, storedMB int64, f func(*victim) error) error {
	return b.withCluster(1, func(c *cluster.Cluster) (err error) {
		v := &victim{Cluster: c, node: c.Nodes[0], storedMB: storedMB}
		if raft {
			var reserved ports.Set
			defer func() { err = errors.Join(err, reserved.Close()) }()
			addr, err := reserved.Reserve()
			if err != nil {
				return err
			}
			v.node.Peers = v.node.ID + "-" + addr
		}
		if err := v.fill(ctx); err != nil {
			return fmt.Errorf("fill: %w", err)
		}
		// No checkpoint or sync by the clock, so that every kill leaves the same to do.
		v.node.Set = []string{"flushIntervalConsumeQueue=3600000", "flushIntervalCommitLog=3600000", "flushCommitLogThoroughInterval=3600000"}
		if v.node.Peers == "" {
			v.node.Set = append(v.node.Set, "flushDiskType=ASYNC_FLUSH")
		}
		return f(v)
	})
}

// fill writes through the library, which is several times as fast as the port.
func (v *victim) fill(ctx context.Context) error {
	cfg, err := config.Load(v.node.Flags)
	if err != nil {
		return err
	}
	s, err := openLeading(ctx, cfg.Store)
	if err != nil {
		return err
	}
	r, body := &storeReplica{s, true}, randomBody()
	o := load.Options{InFlight: 2048, Duration: math.MaxInt64, Count: v.storedMB * 1e6 / bodySize}
	result, err := load.Run(ctx, o, func(writer int, seq int64) error { return r.write(writer, seq, body) })
	v.acked = result.Acked
	return errors.Join(err, ctx.Err(), s.Close())
}

// openLeading opens a classic node, or a group of one, that will wait out a slow disk.
func openLeading(ctx context.Context, o store.Options) (*store.Store, error) {
	o.BusyTimeout, o.SyncFlushTimeout = patience, patience
	s, err := store.Open(o)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, _, err := s.WaitLeader(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// start returns the time from exec to the first acked send.
func (v *victim) start(ctx context.Context) (time.Duration, error) {
	m := store.Message{Topic: topic, Body: randomBody()}
	begin := time.Now()
	if err := v.node.Start(); err != nil {
		return 0, err
	}
	for {
		_, err := v.node.Client.Send(ctx, m)
		switch {
		case err == nil:
			v.acked++
			return time.Since(begin), nil
		case ctx.Err() != nil:
			return 0, err
		case errors.Is(err, store.ErrUnknownOutcome):
			v.inDoubt++
		}
		time.Sleep(time.Millisecond)
	}
}

// killAndRestart begins and ends with a clean stop, which saves a checkpoint.
func (v *victim) killAndRestart(ctx context.Context, b *bench) error {
	ctx, cancel := context.WithTimeout(ctx, 5*patience)
	defer cancel()
	for attempt := 1; ; attempt++ {
		alike, err := v.killPastCheckpoint(ctx, b)
		if err != nil {
			return err
		}
		took, err := v.start(ctx)
		if err != nil {
			return err
		}
		held, err := v.node.Client.Total(ctx, topic, queues)
		if err := errors.Join(err, v.node.Stop()); err != nil {
			return err
		}
		switch {
		case held < v.acked || held > v.acked+v.inDoubt:
			return fmt.Errorf("the queues hold %d messages, but %d were acked and %d in doubt", held, v.acked, v.inDoubt)
		case alike:
			v.times = append(v.times, milliseconds(took))
			return nil
		case attempt == 3:
			return errors.New("a checkpoint falls into every tail: lower -tail")
		}
	}
}

// killPastCheckpoint starts the node, sends it the tail and kills it. It reports
// false if a checkpoint fell in between, which would flatter the restart.
func (v *victim) killPastCheckpoint(ctx context.Context, b *bench) (bool, error) {
	if _, err := v.start(ctx); err != nil {
		return false, err
	}
	state := filepath.Join(v.node.Store, "state")
	checkpoint, err := os.ReadFile(filepath.Join(state, "checkpoint"))
	before, statusErr := v.node.Client.Status(ctx)
	if err := errors.Join(err, statusErr); err != nil {
		return false, err
	}
	sent, err := load.Send(ctx, load.Options{InFlight: b.load.InFlight, Duration: patience, Count: b.tail}, target(v.node, remoting.Binary))
	v.acked += sent.Acked
	after, statusErr := v.node.Client.Status(ctx)
	if err := errors.Join(err, statusErr, v.node.Kill()); err != nil {
		return false, err
	}
	latest, err := os.ReadFile(filepath.Join(state, "checkpoint"))
	mark, markErr := os.ReadFile(filepath.Join(state, "durable")) // it begins with a position that is synced
	if err := errors.Join(err, markErr); err != nil || !bytes.Equal(checkpoint, latest) {
		return false, err
	}
	var synced int64
	if _, err := binary.Decode(mark, binary.BigEndian, &synced); err != nil {
		return false, fmt.Errorf("state/durable: %w", err)
	}
	v.replayed = append(v.replayed, float64(after.MaxOffset-before.MaxOffset)/1e6)
	v.notYetSynced = append(v.notYetSynced, float64(max(after.MaxOffset-synced, 0))/1e6)
	return true, nil
}
