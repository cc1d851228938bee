package interop_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
	"dlnode/internal/migrate"
	"dlnode/internal/tool/client"
	"dlnode/store"
	"dlnode/test/cluster"
	"dlnode/test/java"
)

// One store is the Java broker's as a classic one and then under DLedger. It is imported at each stage, and exported at the last.
func TestStoreMovesInFromJavaAndOutAgain(t *testing.T) {
	eachPeerVersion(t, func(p peerTest) {
		// Each owner makes one more level short. The Java broker never saves its delay progress before it is killed.
		settings := slices.Concat(peerFiles, []string{"messageDelayLevel=1s 1h 1h", "flushDelayOffsetInterval=3600000", "flushConsumerOffsetInterval=200"})
		j := startBroker(p, java.Options{Version: p.version, NameServer: p.noNameServer(), Set: settings})
		jc := p.connect(j.Addr)
		for _, name := range []string{"PeerQuiet", "PeerOrders", "PeerEmpty", "PeerProbe", "Delayed", "Timed", "Ledger"} {
			p.topic(jc, name, 1)
		}
		p.group(jc, "PeerGroup", 5)
		p.send(jc, "PeerQuiet", "quiet", 103)
		p.send(jc, "PeerOrders", "classic", 200)
		p.awaitEnd(jc, "PeerOrders", 200)
		p.commitOnJava(j, jc, 150)
		want := p.contents(jc)
		if out, err := p.move("import", j.Store, "--store", p.TempDir()); err == nil || !strings.Contains(out, "is in use") {
			p.Fatalf("the import of a running broker's store gives %v: %s", err, out)
		}
		p.must(j.Stop(p.ctx))

		p.Log("a classic store")
		group, leader := p.importGroup(j.Store, migrate.JavaClassic)
		p.awaitContents(leader.Client, want)
		p.expectResumed(leader, 150, 200)
		p.must(cluster.Kill(group.Nodes...))

		p.Log("the broker goes on with DLedger, and is killed")
		j.Set = append(settings, "enableDLegerCommitLog=true", "dLegerGroup=broker-a", "dLegerSelfId=n0", "dLegerPeers=n0-"+p.noNameServer())
		p.must(j.Start(p.ctx))
		p.await(func() error {
			_, err := jc.Send(p.ctx, store.Message{Topic: "PeerProbe", Body: []byte("has it elected itself?")})
			return err
		})
		p.send(jc, "PeerOrders", "dledger", 300)
		p.awaitEnd(jc, "PeerOrders", 500)
		p.commitOnJava(j, jc, 333)
		teller := newTeller(p.ctx, p.T, j.Addr, func(string) int64 { return 0 })
		teller.transact("open", 0)
		teller.transact("rolled back", record.RolledBack)
		teller.transact("committed", record.Committed)
		p.awaitEnd(jc, "Ledger", 1)
		p.send(jc, "Delayed", "b", 2, "DELAY", "2")
		p.send(jc, "Delayed", "c", 2, "DELAY", "3")
		p.send(jc, "Delayed", "a", 2, "DELAY", "1")
		p.awaitEnd(jc, "Delayed", 2)
		want = p.contents(jc)
		var timed []string
		if p.version == java.V5 {
			p.send(jc, "Timed", "far", 1, "TIMER_DELAY_SEC", "3600")
			p.send(jc, "Timed", "fired", 1, "TIMER_DELAY_SEC", "1")
			p.awaitEnd(jc, "Timed", 1)
			p.send(jc, "Timed", "soon", 1, "TIMER_DELAY_SEC", "2")
			timed = []string{"fired0", "soon0"}
		}
		j.Kill()

		p.Log("a mixed store")
		group, leader = p.importGroup(j.Store, migrate.JavaMixed)
		p.awaitContents(leader.Client, want)
		p.expectResumed(leader, 333, 500)
		p.must(cluster.Kill(group.Nodes...))

		p.Log("a DLedger store, since the classic part has expired")
		p.must(os.RemoveAll(filepath.Join(j.Store, "commitlog")))
		want.Messages["PeerOrders"] = want.Messages["PeerOrders"][200:]
		delete(want.Messages, "PeerQuiet")
		group, leader = p.importGroup(j.Store, migrate.JavaDLedger)
		c := leader.Client
		p.awaitContents(c, want)
		p.expectResumed(leader, 333, 500)
		p.expectKey(leader.Listen, "dledger299")
		p.awaitEnd(c, "Timed", int64(len(timed)))
		p.expectDelivered(c, "Delayed", []string{"1", "2"}, "a0", "a1", "b0", "b1")
		teller = newTeller(p.ctx, p.T, leader.Listen, func(body string) int64 {
			return map[string]int64{"open": record.Committed, "committed": record.Committed, "rolled back": record.RolledBack}[body]
		})
		p.awaitEnd(c, "Ledger", 2)
		teller.transact("for Java", 0)
		p.send(c, "PeerOrders", "dlnode", 100)
		p.must(c.CommitOffset(p.ctx, "PeerGroup", "PeerOrders", 0, 555))
		want = p.contents(c)
		if p.version == java.V5 {
			p.send(c, "Timed", "ours", 1, "TIMER_DELAY_SEC", "3")
			timed = append(timed, "ours0")
		}
		_, err := group.Settle(p.ctx)
		p.must(err)
		for _, n := range group.Nodes {
			p.must(n.Stop())
		}

		p.Log("the Java broker starts on the export of a member that was refilled")
		j.Store = filepath.Join(p.TempDir(), "exported")
		if out, err := p.move("export", group.Nodes[2].Store, "--store", j.Store); err != nil {
			p.Fatalf("export: %v: %s", err, out)
		}
		j.Set = slices.Concat(peerFiles, []string{"messageDelayLevel=1s 1s 1s", "transactionTimeOut=500", "transactionCheckInterval=300", "transactionCheckMax=10000"})
		p.must(j.Start(p.ctx))
		p.awaitContents(jc, want)
		p.expectKey(j.Addr, "dlnode99")
		var once sync.Once
		newTeller(p.ctx, p.T, j.Addr, func(body string) (outcome int64) {
			if body == "for Java" { // it would deliver a second commit too
				once.Do(func() { outcome = record.Committed })
			} else if body != "rolled back" {
				p.Errorf("the Java broker asks about %q", body)
			}
			return outcome
		})
		p.awaitEnd(jc, "Ledger", 3)
		p.awaitEnd(jc, "Timed", int64(len(timed)))
		p.expectDelivered(jc, "Delayed", []string{"1", "2", "3"}, "a0", "a1", "b0", "b1", "c0", "c1")
		p.expectDelivered(jc, "Timed", nil, timed...)
		p.send(jc, "PeerQuiet", "awake", 1)
		p.awaitEnd(jc, "PeerQuiet", 104)
	})
}

// commitOnJava stores the same offset for two groups, and waits until the broker has saved them.
func (p peerTest) commitOnJava(j *java.Server, c *client.Client, offset int64) {
	p.Helper()
	p.must(c.SetGroup(p.ctx, client.NewGroupConfig("readers")))
	for _, group := range []string{"PeerGroup", "readers"} {
		p.must(c.CommitOffset(p.ctx, group, "PeerOrders", 0, offset))
	}
	p.await(func() error {
		saved, err := os.ReadFile(filepath.Join(j.Store, "config", "consumerOffset.json"))
		if bytes.Count(saved, fmt.Append(nil, "0:", offset)) < 2 {
			return fmt.Errorf("the offsets are not saved: %s, %w", saved, err)
		}
		return nil
	})
}

func (p peerTest) move(command, from string, args ...string) (string, error) {
	args = append([]string{command, "--from", from}, args...)
	for _, setting := range peerFiles {
		args = append(args, "--set", setting)
	}
	out, err := exec.CommandContext(p.ctx, binary, args...).CombinedOutput()
	return string(out), err
}

// importGroup imports into the first member of three, starts them all, and waits until they are level.
func (p peerTest) importGroup(from, kind string) (*cluster.Cluster, *cluster.Node) {
	p.Helper()
	const levels = "messageDelayLevel=1s 1s 1h"
	c, err := cluster.New(cluster.Options{Binary: binary, Dir: p.TempDir(), Size: 3, Set: slices.Concat(peerFiles, []string{
		levels, "dLegerElectionTimeout=5000", "transactionTimeOut=500", "transactionCheckInterval=300", "transactionCheckMax=10000",
	})})
	p.must(err)
	p.Cleanup(func() { p.must(c.Close()) })
	n, before := c.Nodes[0], testutil.Tree(p, from)
	out, err := p.move("import", from, "--json", "--store", n.Store, "--id", n.ID, "--peers", n.Peers, "--set", levels)
	var plan migrate.Plan
	if err != nil || json.Unmarshal([]byte(out), &plan) != nil || plan.Source != kind || !maps.Equal(before, testutil.Tree(p, from)) {
		p.Fatalf("the source has changed, or the import of a %s store gives %v: %s", kind, err, out)
	}
	p.Log(out)
	if kind != migrate.JavaClassic && (plan.Delayed != 4 || plan.Transactions == 0 || (plan.Timers > 0) != (p.version == java.V5)) {
		p.Errorf("not all that waits was found")
	}
	p.must(c.Heal())
	_, err = c.Settle(p.ctx)
	p.must(err)
	leader, err := c.Leader(p.ctx)
	p.must(err)
	return c, leader
}

var position = regexp.MustCompile(` at \d+:`)

// lookUnplaced is look with store times in place of positions, and without the topic that the test probes with.
func (p peerTest) lookUnplaced(c *client.Client) (brokerView, error) {
	v, err := p.look(c, "PeerOrders")
	delete(v.Ends, "PeerProbe")
	delete(v.Messages, "PeerProbe")
	for topic, lines := range v.Messages {
		for i := 0; i < len(lines) && err == nil; {
			var messages []store.Message
			if messages, _, err = c.Pull(p.ctx, topic, 0, v.Ends[topic]-int64(len(lines)-i), 0); err == nil && len(messages) == 0 {
				err = fmt.Errorf("%s has a gap", topic)
			}
			for _, m := range messages[:min(len(messages), len(lines)-i)] {
				lines[i] = position.ReplaceAllString(lines[i], fmt.Sprint(" of ", m.StoreTime.UnixMilli(), ":"))
				i++
			}
		}
	}
	return v, err
}

func (p peerTest) contents(c *client.Client) (v brokerView) {
	p.Helper()
	p.await(func() (err error) {
		v, err = p.lookUnplaced(c)
		return err
	})
	return v
}

func (p peerTest) awaitContents(c *client.Client, want brokerView) {
	p.Helper()
	p.await(func() error {
		got, err := p.lookUnplaced(c)
		if err == nil && !reflect.DeepEqual(got, want) {
			err = fmt.Errorf("got\n%s\nwant\n%s", got, want)
		}
		return err
	})
}

// expectResumed requires a stock consumer to get the offsets from one to another, and none before. Without a stored offset it would start at the end.
func (p peerTest) expectResumed(n *cluster.Node, from, to int64) {
	p.Helper()
	c, err := rocketmq.NewPushConsumer(consumer.WithNsResolver(primitive.NewPassthroughResolver([]string{n.Listen})),
		consumer.WithInstance(n.Listen), consumer.WithGroupName("readers"), consumer.WithConsumeFromWhere(consumer.ConsumeFromLastOffset))
	p.must(err)
	var mu sync.Mutex
	got := map[int64]bool{}
	p.must(c.Subscribe("PeerOrders", consumer.MessageSelector{}, func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		mu.Lock()
		defer mu.Unlock()
		for _, m := range messages {
			got[m.QueueOffset] = true
		}
		return consumer.ConsumeSuccess, nil
	}))
	p.must(c.Start())
	defer func() { p.must(c.Shutdown()) }()
	p.await(func() error {
		mu.Lock()
		defer mu.Unlock()
		if offsets := slices.Sorted(maps.Keys(got)); int64(len(offsets)) != to-from || offsets[0] != from {
			return fmt.Errorf("the consumer got the offsets %v, want %d to %d", offsets, from, to)
		}
		return nil
	})
}
