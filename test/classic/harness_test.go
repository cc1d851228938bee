// Package classic_test runs a master and its slave as real processes.
package classic_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/rlog"

	"dlnode/internal/base/testutil"
	"dlnode/internal/tool/client"
	"dlnode/store"
	"dlnode/test/cluster"
)

const (
	topic  = "Orders"
	group  = "billing"
	queues = client.NewTopicQueues

	// patience is longer than the stock client's 30 s between routes and 20 s between rebalances.
	patience = 3 * time.Minute
)

var binary string

func TestMain(m *testing.M) {
	rlog.SetLogLevel("fatal")
	testutil.Overlap(4)
	os.Exit(cluster.MainForStockClient(m.Run, &binary))
}

// pair is a running synchronous master and its slave.
type pair struct {
	*cluster.Cluster
	master, slave *cluster.Node
	t             *testing.T
	ctx           context.Context
}

func start(t *testing.T, settings ...string) *pair {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	p := &pair{t: t, ctx: ctx}
	var err error
	p.Cluster, err = cluster.New(cluster.Options{Binary: binary, Dir: t.TempDir(), Size: 2, Master: "SYNC_MASTER", Set: append([]string{
		"mappedFileSizeCommitLog=262144", "mappedFileSizeConsumeQueue=60000", "maxHashSlotNum=1000", "maxIndexNum=10000", "maxMessageSize=65536",
		"slaveTimeout=30000", "syncFlushTimeout=30000",
	}, settings...)})
	p.must(err)
	t.Cleanup(func() { p.must(p.Close()) })
	p.master, p.slave = p.Nodes[0], p.Nodes[1]
	p.heal()
	return p
}

func (p *pair) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// heal starts what is down, and waits until the slave has the master's log.
func (p *pair) heal() {
	p.t.Helper()
	p.must(p.Heal())
	_, err := p.Settle(p.ctx)
	p.must(err)
}

func (p *pair) awaitStatus(n *cluster.Node, want func(client.Status) bool) (s client.Status) {
	p.t.Helper()
	p.must(p.Await(p.ctx, func() (err error) {
		if s, err = n.Client.Status(p.ctx); err == nil && !want(s) {
			err = fmt.Errorf("%s has status %+v", n.ID, s)
		}
		return err
	}))
	return s
}

func (p *pair) killMaster() {
	p.t.Helper()
	p.must(p.master.Kill())
	p.awaitStatus(p.slave, func(s client.Status) bool { return s.SlaveState == "connecting" })
}

func message(queue int, body string) store.Message {
	return store.Message{Topic: topic, QueueID: int32(queue % queues), Body: fmt.Appendf(nil, "%-1000s", body)}
}

// send stores messages in queue 0, and requires a response code.
func (p *pair) send(n *cluster.Node, count int, code int32) {
	p.t.Helper()
	for i := range count {
		if r, err := n.Client.Send(p.ctx, message(0, fmt.Sprint(i))); err != nil || r.Code != code {
			p.t.Fatalf("send %d to %s: %+v, %v; want code %d", i, n.ID, r, err, code)
		}
	}
}

// read returns the bodies that a node has in a queue, by offset.
func (p *pair) read(n *cluster.Node, queue int32, from int64) map[int64]string {
	p.t.Helper()
	bodies := map[int64]string{}
	for {
		messages, next, err := n.Client.Pull(p.ctx, topic, queue, from, 0)
		if p.must(err); next == from {
			return bodies
		}
		for _, m := range messages {
			bodies[m.QueueOffset] = string(m.Body)
		}
		from = next
	}
}

func (p *pair) expectOffset(n *cluster.Node, want int64) {
	p.t.Helper()
	if got, err := n.Client.ConsumerOffset(p.ctx, group, topic, 0); err != nil || got != want {
		p.t.Fatalf("%s has offset %d, %v; want %d", n.ID, got, err, want)
	}
}

func (p *pair) command(args ...string) (string, error) {
	out, err := exec.CommandContext(p.ctx, binary, args...).CombinedOutput()
	return string(out), err
}
