package stockclient_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/test/cluster"
	"dlnode/test/stock"
)

const (
	topic  = "Orders"
	group  = "billing"
	queues = 4 // of a topic that a send creates

	// patience is longer than the client's 20 s between rebalances.
	patience = 3 * time.Minute
)

// site is a running group, or a classic node.
type site struct {
	*cluster.Cluster
	t     *testing.T
	ctx   context.Context
	extra []consumer.Option // for the consumers started from now on
}

func start(t *testing.T, size int, settings ...string) *site {
	t.Parallel()
	c, err := cluster.New(cluster.Options{Binary: binary, Dir: t.TempDir(), Size: size, Set: append([]string{
		"mappedFileSizeCommitLog=8388608", "mappedFileSizeConsumeQueue=60000", "maxHashSlotNum=1000", "maxIndexNum=10000", cluster.Steady,
	}, settings...)})
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, c.Close()) })
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	s := &site{Cluster: c, t: t, ctx: ctx}
	testutil.Must(t, c.Heal())
	s.leader()
	return s
}

func inBothModes(t *testing.T, test func(*testing.T, *site), settings ...string) {
	t.Parallel()
	t.Run("group", func(t *testing.T) { test(t, start(t, 3, settings...)) })
	t.Run("classic", func(t *testing.T) { test(t, start(t, 1, settings...)) })
}

func (s *site) leader() *cluster.Node {
	s.t.Helper()
	n, err := s.Leader(s.ctx)
	testutil.Must(s.t, err)
	return n
}

func (s *site) await(ready func() error) {
	s.t.Helper()
	testutil.Must(s.t, s.Await(s.ctx, ready))
}

func message(body string) *primitive.Message { return primitive.NewMessage(topic, []byte(body)) }

func (s *site) send(p rocketmq.Producer, msgs ...*primitive.Message) *primitive.SendResult {
	s.t.Helper()
	res, err := p.SendSync(s.ctx, msgs...)
	testutil.Must(s.t, err)
	if res.Status != primitive.SendOK {
		s.t.Fatalf("send: %v", res)
	}
	return res
}

// sendMany sends count messages, one at a time, and returns their bodies.
func (s *site) sendMany(p rocketmq.Producer, prefix string, count int) (bodies []string) {
	s.t.Helper()
	for i := range count {
		bodies = append(bodies, fmt.Sprint(prefix, i))
		s.send(p, message(bodies[i]))
	}
	return bodies
}

func (s *site) consumerOptions() []consumer.Option {
	return append([]consumer.Option{
		consumer.WithNsResolver(stock.Resolver(s.Nodes...)), consumer.WithInstance(stock.Instance()), consumer.WithGroupName(group),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}, s.extra...)
}

// inbox is a push consumer and what it has consumed.
type inbox struct {
	rocketmq.PushConsumer
	mu   sync.Mutex
	msgs []*primitive.MessageExt
}

// consume starts a push consumer. It fails a message for which a reject function is true.
func (s *site) consume(selector consumer.MessageSelector, reject ...func(*primitive.MessageExt) bool) *inbox {
	s.t.Helper()
	c, err := rocketmq.NewPushConsumer(s.consumerOptions()...)
	testutil.Must(s.t, err)
	in := &inbox{PushConsumer: c}
	testutil.Must(s.t, c.Subscribe(topic, selector, func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		in.mu.Lock()
		defer in.mu.Unlock()
		for _, r := range reject {
			if slices.ContainsFunc(msgs, r) {
				return consumer.ConsumeRetryLater, nil
			}
		}
		in.msgs = append(in.msgs, msgs...)
		return consumer.ConsumeSuccess, nil
	}))
	testutil.Must(s.t, c.Start())
	s.t.Cleanup(func() { testutil.Must(s.t, c.Shutdown()) })
	return in
}

var everything = consumer.MessageSelector{}

func (in *inbox) messages() []*primitive.MessageExt {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.msgs)
}

func (in *inbox) forget() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.msgs = nil
}

// awaitBodies waits until the inboxes between them have every body, and returns all they have by body.
func (s *site) awaitBodies(bodies []string, inboxes ...*inbox) (got map[string]*primitive.MessageExt) {
	s.t.Helper()
	s.await(func() error {
		got = make(map[string]*primitive.MessageExt)
		for _, in := range inboxes {
			for _, m := range in.messages() {
				got[string(m.Body)] = m
			}
		}
		for _, body := range bodies {
			if got[body] == nil {
				return fmt.Errorf("%.30q has not been consumed; %d others have", body, len(got))
			}
		}
		return nil
	})
	return got
}

// sum asks the leader for an offset of each queue, and adds them up.
func (s *site) sum(code int32) (total int64, err error) {
	c, err := remoting.Dial(s.ctx, s.leader().Listen)
	if err != nil {
		return 0, err
	}
	defer c.Close()
	for id := range int64(queues) {
		req := &remoting.Command{Code: code}
		req.Add("consumerGroup", group)
		req.Add("topic", topic)
		req.AddInt("queueId", id)
		resp, err := c.Call(s.ctx, req)
		if err != nil {
			return 0, err
		}
		offset, err := resp.Int("offset")
		if err != nil {
			return 0, fmt.Errorf("code %d, %s: %w", resp.Code, resp.Remark, err)
		}
		total += offset
	}
	return total, nil
}

// awaitCommitted waits until the group has committed every stored message.
func (s *site) awaitCommitted() {
	s.t.Helper()
	s.await(func() error {
		stored, err := s.sum(remoting.GetMaxOffset)
		if err != nil {
			return err
		}
		committed, err := s.sum(remoting.QueryConsumerOffset)
		if err == nil && committed != stored {
			err = fmt.Errorf("%d of %d messages are committed", committed, stored)
		}
		return err
	})
}
