package stockclient_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"dlnode/test/stock"
)

func TestDelayedMessages(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *site) {
		p := stock.Producer(s.t, s.Nodes)
		s.send(p, message("now"))
		in := s.consume(consumer.MessageSelector{Type: consumer.TAG, Expression: "due"})
		s.send(p, message("in two hours").WithTag("due").WithDelayTimeLevel(99))
		began := time.Now().UnixMilli()
		sent := s.send(p, message("in a second").WithTag("due").WithKeys([]string{"k"}).WithDelayTimeLevel(1))

		got := s.awaitBodies([]string{"in a second"}, in)
		m := got["in a second"]
		if waited := m.StoreTimestamp - began; waited < 1000 || len(got) != 1 {
			t.Errorf("consumed %v; the delayed message came after %d ms", got, waited)
		}
		if m.Topic != topic || m.Queue.QueueId != sent.MessageQueue.QueueId || m.MsgId != sent.MsgID || strings.TrimSpace(m.GetKeys()) != "k" {
			t.Errorf("sent %v and consumed %v", sent, m)
		}
	})
}

// A message that keeps failing comes back after each delay, and at last goes to
// the dead-letter topic. Its queue's offset does not wait for it.
func TestFailedConsumptionIsRetried(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *site) {
		bodies := s.sendMany(stock.Producer(s.t, s.Nodes), "m", 8)
		s.extra = []consumer.Option{consumer.WithMaxReconsumeTimes(2)}
		var hopeless []int32
		in := s.consume(everything, func(m *primitive.MessageExt) bool {
			if string(m.Body) == "m0" {
				hopeless = append(hopeless, m.ReconsumeTimes)
				return true
			}
			return string(m.Body) == "m1" && m.ReconsumeTimes == 0
		})
		if m := s.awaitBodies(bodies[1:], in)["m1"]; m.ReconsumeTimes != 1 || m.Topic != topic {
			t.Errorf("m1 came back as %v", m)
		}
		s.await(func() error {
			dead, _, err := s.leader().Client.Pull(s.ctx, "%DLQ%"+group, 0, 0, 0)
			if err == nil && (len(dead) != 1 || string(dead[0].Body) != "m0") {
				err = fmt.Errorf("the dead letters are %v", dead)
			}
			return err
		})
		in.mu.Lock()
		defer in.mu.Unlock()
		if fmt.Sprint(hopeless) != "[0 1 2]" {
			t.Errorf("m0 was tried with the counts %v, want 0, 1 and 2", hopeless)
		}
	}, "messageDelayLevel=1s")
}
