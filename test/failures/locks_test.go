package failures_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/rlog"

	"dlnode/internal/server/remoting"
	"dlnode/test/cluster"
	"dlnode/test/stock"
)

const lockedTopic, lockingGroup, lockedQueues = "Ledger", "clerks", 4

// lockSite is a group of three with a topic to lock.
type lockSite struct {
	*cluster.Cluster
	t   *testing.T
	ctx context.Context
}

func startLockSite(t *testing.T, settings ...string) *lockSite {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	s := &lockSite{t: t, ctx: ctx}
	var err error
	s.Cluster, err = cluster.New(cluster.Options{Binary: binary, Dir: t.TempDir(), Size: 3, Set: append(settings,
		"mappedFileSizeCommitLog=8388608", "mappedFileSizeConsumeQueue=60000", "maxHashSlotNum=1000", "maxIndexNum=10000")})
	s.check(err)
	t.Cleanup(func() { s.check(s.Close()) })
	s.check(s.Heal())
	s.check(s.Await(ctx, func() error { return s.leader().Client.CreateTopic(ctx, lockedTopic, lockedQueues) }))
	return s
}

func (s *lockSite) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *lockSite) leader() *cluster.Node {
	s.t.Helper()
	n, err := s.Leader(s.ctx)
	s.check(err)
	return n
}

// call repeats a request until it succeeds.
func (s *lockSite) call(n *cluster.Node, req *remoting.Command) (resp *remoting.Command) {
	s.t.Helper()
	s.check(s.Await(s.ctx, func() error {
		c, err := remoting.Dial(s.ctx, n.Listen)
		if err != nil {
			return err
		}
		defer c.Close()
		if resp, err = c.Call(s.ctx, req); err == nil && resp.Code != remoting.Success {
			err = fmt.Errorf("code %d: %s", resp.Code, resp.Remark)
		}
		return err
	}))
	return resp
}

func (s *lockSite) tryLock(n *cluster.Node, id string, queue int32) bool {
	s.t.Helper()
	body, err := json.Marshal(map[string]any{
		"consumerGroup": lockingGroup, "clientId": id, "mqSet": []remoting.Queue{{Broker: "broker-a", ID: queue, Topic: lockedTopic}},
	})
	s.check(err)
	var answer struct{ LockOKMQSet []remoting.Queue }
	s.check(json.Unmarshal(s.call(n, &remoting.Command{Code: remoting.LockQueues, Body: body}).Body, &answer))
	return len(answer.LockOKMQSet) == 1
}

// clerkLog is what the orderly consumers have consumed.
type clerkLog struct {
	mu     sync.Mutex
	next   [lockedQueues]int64
	faults []string
}

// clerk starts an orderly consumer that claims the first queues, whoever else does. It should get those from owned on.
func (s *lockSite) clerk(log *clerkLog, name string, owned, claimed int) {
	c, err := rocketmq.NewPushConsumer(consumer.WithNsResolver(stock.Resolver(s.Nodes...)), consumer.WithInstance(name),
		consumer.WithGroupName(lockingGroup), consumer.WithConsumerOrder(true), consumer.WithRebalanceLockInterval(time.Second),
		consumer.WithStrategy(func(_, _ string, all []*primitive.MessageQueue, _ []string) []*primitive.MessageQueue {
			return all[:min(claimed, len(all))]
		}))
	s.check(err)
	s.check(c.Subscribe(lockedTopic, consumer.MessageSelector{}, func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		log.mu.Lock()
		defer log.mu.Unlock()
		for _, m := range msgs {
			q := m.Queue.QueueId
			if q < owned || m.QueueOffset != log.next[q] {
				log.faults = append(log.faults, fmt.Sprintf("%s got offset %d of queue %d, where %d was next", name, m.QueueOffset, q, log.next[q]))
			}
			log.next[q] = m.QueueOffset + 1
		}
		return consumer.ConsumeSuccess, nil
	}))
	s.check(c.Start())
	s.t.Cleanup(func() { s.check(c.Shutdown()) })
}

func (s *lockSite) fill(count int) {
	leader := s.leader()
	for i := range count * lockedQueues {
		req := &remoting.Command{Code: remoting.SendMessage, Body: []byte("entry")}
		req.Add("topic", lockedTopic)
		req.Add("queueId", strconv.Itoa(i%lockedQueues))
		s.call(leader, req)
	}
}

func (s *lockSite) awaitClerks(log *clerkLog, queues int, count int64) {
	s.t.Helper()
	s.check(s.Await(s.ctx, func() error {
		log.mu.Lock()
		defer log.mu.Unlock()
		if log.faults != nil {
			s.t.Fatal(log.faults)
		}
		if slices.Min(log.next[:queues]) < count {
			return fmt.Errorf("the consumers are at %v, want %d", log.next, count)
		}
		return nil
	}))
}

func TestOrderlyConsumersKeepTheirQueuesAcrossAFailover(t *testing.T) {
	rlog.SetLogLevel("fatal")
	s := startLockSite(t, cluster.Steady)
	var log clerkLog
	s.fill(10)
	s.clerk(&log, "first-clerk", 0, 2)
	s.awaitClerks(&log, 2, 10)
	s.clerk(&log, "second-clerk", 2, lockedQueues)
	s.awaitClerks(&log, lockedQueues, 10)

	old := s.leader()
	s.check(old.Kill())
	// The consumers have yet to find the new leader, so they have renewed nothing there.
	for q := range int32(lockedQueues) {
		if s.tryLock(s.Others(old)[q%2], "intruder", q) {
			t.Fatalf("queue %d has two holders", q)
		}
	}
	s.fill(10)
	s.awaitClerks(&log, lockedQueues, 20)
}

func TestLockNeitherLapsesEarlyNorStaysWhenClocksJump(t *testing.T) {
	const life = 3 * time.Second
	s := startLockSite(t, fmt.Sprint("rocketmq.broker.rebalance.lockMaxLiveTime=", life.Milliseconds()))
	holder, renewed := "c0", time.Now()
	if !s.tryLock(s.leader(), holder, 0) {
		t.Fatal("a free queue was refused")
	}
	for i, fault := range []struct {
		jump time.Duration
		stop func(*cluster.Node) error
	}{{5 * time.Hour, nil}, {-5 * time.Hour, nil}, {5 * time.Hour, (*cluster.Node).Kill}, {10 * time.Hour, (*cluster.Node).Pause}} {
		leader := s.leader()
		for _, n := range s.Nodes {
			n.SetClock(fault.jump)
		}
		if fault.stop != nil {
			s.check(fault.stop(leader))
		}
		heir, via := fmt.Sprint("c", i+1), s.Others(leader)[0]
		var asked time.Time
		s.check(s.Await(s.ctx, func() error {
			if asked = time.Now(); !s.tryLock(via, heir, 0) {
				return fmt.Errorf("%s still has the lock", holder)
			}
			return nil
		}))
		if lasted := time.Since(renewed); lasted < life {
			t.Fatalf("step %d: the lock lasted %v", i, lasted)
		}
		s.check(s.Heal())
		// A leader that was paused must not renew from memory.
		if s.tryLock(leader, holder, 0) && time.Since(asked) < life {
			t.Fatalf("step %d: %s and %s both hold the lock", i, holder, heir)
		}
		s.check(s.Await(s.ctx, func() error {
			if renewed = time.Now(); !s.tryLock(via, heir, 0) {
				return fmt.Errorf("%s cannot renew", heir)
			}
			return nil
		}))
		holder = heir
	}
}
