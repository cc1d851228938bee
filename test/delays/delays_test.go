// Package delays_test kills dlnode processes while they deliver delayed messages.
package delays_test

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"dlnode/internal/base/testutil"
	"dlnode/internal/tool/client"
	"dlnode/store"
	"dlnode/test/cluster"
)

const (
	topic  = "Later"
	queues = 4
	total  = 1000
	// The messages are sent over about spread, and so fall due over as long.
	spread = 2 * time.Second
	delay  = 4 * time.Second
)

var binary string

func TestMain(m *testing.M) { os.Exit(cluster.Main(m.Run, &binary)) }

func TestEachArrivesOnceAndNoneEarly(t *testing.T) {
	for name, size := range map[string]int{"leader killed": 3, "classic node killed": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, size)
		})
	}
}

func run(t *testing.T, size int) {
	c, err := cluster.New(cluster.Options{Binary: binary, Dir: t.TempDir(), Size: size, Set: []string{
		"mappedFileSizeCommitLog=8388608", "mappedFileSizeConsumeQueue=60000", "maxHashSlotNum=1000", "maxIndexNum=10000",
		fmt.Sprintf("messageDelayLevel=%v %v", delay, 2*delay), cluster.Steady,
	}})
	testutil.Must(t, err)
	defer func() { testutil.Must(t, c.Close()) }()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	testutil.Must(t, c.Heal())
	leader, err := c.Leader(ctx)
	testutil.Must(t, err)
	testutil.Must(t, leader.Client.CreateTopic(ctx, topic, queues))

	// The last quarter has the longer delay, so that some are still waiting at the
	// kill however slow the machine is.
	due := make([]time.Time, total+1)
	send := func(node *client.Client, i int) error {
		level := 1 + min(i/(total*3/4), 1)
		due[i] = time.Now().Truncate(time.Millisecond).Add(time.Duration(level) * delay)
		_, err := node.Send(ctx, store.Message{
			Topic: topic, QueueID: int32(i % queues), Body: []byte(strconv.Itoa(i)), Properties: store.Properties("").With("DELAY", strconv.Itoa(level)),
		})
		return err
	}
	pace := time.NewTicker(spread / total)
	defer pace.Stop()
	for i := range total {
		<-pace.C
		testutil.Must(t, send(leader.Client, i))
	}

	var delivered int64
	await := func(node *client.Client, count int64) {
		t.Helper()
		testutil.Must(t, c.Await(ctx, func() (err error) {
			if delivered, err = node.Total(ctx, topic, queues); err == nil && delivered < count {
				err = fmt.Errorf("%d of %d are delivered", delivered, count)
			}
			return err
		}))
	}
	await(leader.Client, total/2)
	testutil.Must(t, leader.Kill())
	if t.Logf("killed with %d delivered", delivered); delivered >= total {
		t.Fatal("the kill came after the last delivery")
	}
	if size > 1 {
		_, err = c.Leader(ctx)
		testutil.Must(t, err)
	}
	testutil.Must(t, c.Heal())
	leader, err = c.Leader(ctx)
	testutil.Must(t, err)

	// One more falls due after all the others, so any repeat comes before it.
	testutil.Must(t, send(leader.Client, total))
	await(leader.Client, total+1)
	_, err = c.Settle(ctx)
	testutil.Must(t, err)
	for _, n := range c.Nodes {
		seen, last := make([]int, total+1), map[int32]int{}
		testutil.Must(t, n.Client.Consume(ctx, client.Consumer{Topic: topic, FromFirst: true, Patience: time.Minute}, func(m *store.Message) error {
			i, err := strconv.Atoi(string(m.Body))
			if seen[i]++; m.StoreTime.Before(due[i]) {
				t.Errorf("%s: message %d came %v early", n.ID, i, due[i].Sub(m.StoreTime))
			}
			if int(m.QueueID) != i%queues || i < last[m.QueueID] {
				t.Errorf("%s: message %d is in queue %d, after message %d", n.ID, i, m.QueueID, last[m.QueueID])
			}
			last[m.QueueID] = i
			return err
		}))
		for i, times := range seen {
			if times != 1 {
				t.Errorf("%s: message %d came %d times", n.ID, i, times)
			}
		}
	}
}
