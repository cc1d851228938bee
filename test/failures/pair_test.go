package failures_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"dlnode/store"
	"dlnode/test/cluster"
	"dlnode/test/faults"
)

// The slave is paused while the master comes back, so that the master must wait for it.
func TestClassicPairHealsAfterItsMasterLosesPower(t *testing.T) {
	faults.Need(t, faults.CanMount())
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	c, err := cluster.New(cluster.Options{Binary: binary, Dir: t.TempDir(), Size: 2, Master: "SYNC_MASTER", Set: []string{
		"mappedFileSizeCommitLog=1048576", "mappedFileSizeConsumeQueue=6000", "maxHashSlotNum=100", "maxIndexNum=1000", "maxMessageSize=65536",
		"flushDiskType=ASYNC_FLUSH",
		"flushIntervalCommitLog=3600000", "flushCommitLogThoroughInterval=3600000", "flushIntervalConsumeQueue=3600000", "slaveTimeout=30000",
	}})
	must(err)
	master, slave := c.Nodes[0], c.Nodes[1]
	volume, err := faults.NewVolume(master.Store, 32<<20)
	must(err)
	defer func() { must(volume.Close()) }()
	defer func() { must(c.Close()) }()
	heal := func() int64 {
		must(c.Heal())
		end, err := c.Settle(ctx)
		must(err)
		return end
	}
	send := func(from, to int) {
		for i := from; i < to; i++ {
			if r, err := master.Client.Send(ctx, store.Message{Topic: "T", Body: fmt.Append(nil, i)}); err != nil || r.Code != 0 || r.QueueOffset != int64(i) {
				t.Fatalf("send %d: %+v, %v", i, r, err)
			}
		}
	}
	heal()
	send(0, 20)
	end := heal()

	must(slave.Pause())
	must(master.Kill())
	must(volume.CutPower())
	must(master.Start())
	must(c.Await(ctx, func() error {
		s, err := master.Client.Status(ctx)
		if err == nil && (s.MaxOffset >= end || !strings.Contains(s.Problem, "takes no writes")) {
			t.Fatalf("the log ended at %d, and the master comes back with %+v", end, s)
		}
		return err
	}))
	if r, err := master.Client.Send(ctx, store.Message{Topic: "T", Body: []byte("too soon")}); err == nil {
		t.Fatalf("the master takes a send: %+v", r)
	}
	heal()
	send(20, 25)

	must(master.Kill())
	must(faults.Wipe(master.Store))
	heal()
	send(25, 30)
	for _, n := range c.Nodes {
		messages, _, err := n.Client.Pull(ctx, "T", 0, 0, 0)
		if must(err); len(messages) != 30 {
			t.Fatalf("%s has %d of 30 messages", n.ID, len(messages))
		}
		for i, m := range messages {
			if string(m.Body) != fmt.Sprint(i) {
				t.Errorf("%s has %q at offset %d", n.ID, m.Body, i)
			}
		}
	}
}
