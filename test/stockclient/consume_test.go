package stockclient_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"dlnode/internal/base/testutil"
	"dlnode/test/stock"
)

func TestPushConsumerFiltersByTag(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *site) {
		p := stock.Producer(s.t, s.Nodes)
		s.send(p, message("creates the topic"))
		in := s.consume(consumer.MessageSelector{Type: consumer.TAG, Expression: "已付 || 🚀"})
		var want []string
		for i := range 30 {
			tag := []string{"已付", "unpaid", "🚀"}[i%3]
			body := fmt.Sprint(tag, i)
			if s.send(p, message(body).WithTag(tag)); tag != "unpaid" {
				want = append(want, body)
			}
		}
		if got := s.awaitBodies(want, in); len(got) != len(want) {
			t.Errorf("consumed %q, want %q", slices.Sorted(maps.Keys(got)), want)
		}
	})
}

func TestPullConsumer(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *site) {
		p := stock.Producer(s.t, s.Nodes)
		want := s.sendMany(p, "m", 40)
		c, err := rocketmq.NewPullConsumer(s.consumerOptions()...)
		testutil.Must(t, err)
		testutil.Must(t, c.Subscribe(topic, everything))
		testutil.Must(t, c.Start())
		defer func() { testutil.Must(t, c.Shutdown()) }()

		var got []string
		var queue *primitive.MessageQueue
		s.await(func() error {
			if cr, err := c.Poll(s.ctx, 100*time.Millisecond); err == nil {
				for _, m := range cr.GetMsgList() {
					got, queue = append(got, string(m.Body)), cr.GetMQ()
				}
				c.ACK(s.ctx, cr, consumer.ConsumeSuccess)
			}
			if len(got) < len(want) {
				return fmt.Errorf("polled %d of %d messages", len(got), len(want))
			}
			return nil
		})
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			t.Fatalf("polled %q, want %q", got, want)
		}
		testutil.Must(t, c.PersistOffset(s.ctx, topic))
		s.awaitCommitted()

		mq := *queue
		res, err := c.PullFrom(s.ctx, &mq, 2, 3)
		testutil.Must(t, err)
		if ms := res.GetMessageExts(); res.Status != primitive.PullFound || len(ms) != 3 || ms[0].QueueOffset != 2 || res.NextBeginOffset != 5 {
			t.Errorf("pulled %v and next offset %d, want offsets 2 to 4", ms, res.NextBeginOffset)
		}
	})
}

func TestTwoConsumersShareAGroup(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *site) {
		p := stock.Producer(s.t, s.Nodes)
		bodies := s.sendMany(p, "alone", 2*queues)
		first := s.consume(everything)
		s.awaitBodies(bodies, first)
		second := s.consume(everything)

		// Both may hold a queue for a moment. Once they have rebalanced, a round of
		// messages to every queue is split evenly, and none goes to both.
		round := 0
		s.await(func() error {
			round++
			prefix := fmt.Sprint("round", round, "-")
			bodies := s.sendMany(p, prefix, 2*queues)
			s.awaitBodies(bodies, first, second)
			a, b := first.queuesOf(prefix), second.queuesOf(prefix)
			if both := slices.Sorted(slices.Values(slices.Concat(a, b))); len(a) != len(b) || !slices.Equal(both, []int{0, 1, 2, 3}) {
				return fmt.Errorf("one consumer has queues %v and the other %v", a, b)
			}
			return nil
		})

		testutil.Must(t, second.Shutdown())
		s.awaitBodies(s.sendMany(p, "alone again", 2*queues), first)
	})
}

// queuesOf returns the queues from which in consumed bodies with a prefix.
func (in *inbox) queuesOf(prefix string) (ids []int) {
	for _, m := range in.messages() {
		if strings.HasPrefix(string(m.Body), prefix) {
			ids = append(ids, m.Queue.QueueId)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func TestOffsetsSurviveAKilledLeader(t *testing.T) {
	s := start(t, 3)
	before := s.sendMany(stock.Producer(s.t, s.Nodes), "before", 40)
	in := s.consume(everything)
	s.awaitBodies(before, in)
	s.awaitCommitted()
	testutil.Must(t, in.Shutdown())

	testutil.Must(t, s.leader().Kill())
	s.leader()
	after := s.sendMany(stock.Producer(s.t, s.Nodes), "after", 20)
	in = s.consume(everything)
	s.awaitBodies(after, in)
	for _, m := range in.messages() {
		if slices.Contains(before, string(m.Body)) {
			t.Errorf("%s was consumed again", m.Body)
		}
	}
}
