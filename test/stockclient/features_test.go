package stockclient_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/test/stock"
)

func TestPushConsumerFiltersBySQL(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *site) {
		p := stock.Producer(s.t, s.Nodes)
		s.send(p, message("has no price"))
		in := s.consume(consumer.MessageSelector{Type: consumer.SQL92, Expression: "price BETWEEN 5 AND 20 AND TAGS <> 'unpaid'"})
		var want []string
		for price := range 21 {
			m := message(strconv.Itoa(price)).WithTag([]string{"paid", "unpaid"}[price%2])
			m.WithProperty("price", strconv.Itoa(price))
			if s.send(p, m); price >= 5 && price%2 == 0 {
				want = append(want, strconv.Itoa(price))
			}
		}
		if got := s.awaitBodies(want, in); len(got) != len(want) {
			t.Errorf("consumed %q, want %q", slices.Sorted(maps.Keys(got)), want)
		}
	}, "enablePropertyFilter=true")
}

func TestBroadcastConsumersEachGetEverything(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *site) {
		bodies := s.sendMany(stock.Producer(s.t, s.Nodes), "m", 2*queues)
		var inboxes []*inbox
		for range 2 {
			// The client settles where it keeps its offsets before any test runs.
			name := fmt.Sprint(stock.Instance(), "-", os.Getpid())
			t.Cleanup(func() {
				root := cmp.Or(os.Getenv("rocketmq.client.localOffsetStoreDir"), filepath.Join(os.Getenv("HOME"), ".rocketmq_client_go"))
				dirs, _ := filepath.Glob(filepath.Join(root, group, "*@"+name))
				for _, dir := range dirs {
					testutil.Must(t, os.RemoveAll(dir))
				}
				_, _ = os.Remove(filepath.Join(root, group)), os.Remove(root) // unless something else is in them
			})
			s.extra = []consumer.Option{consumer.WithConsumerModel(consumer.BroadCasting), consumer.WithInstance(name)}
			inboxes = append(inboxes, s.consume(everything))
		}
		for _, in := range inboxes {
			s.awaitBodies(bodies, in)
		}
		if committed, err := s.sum(remoting.QueryConsumerOffset); err != nil || committed != 0 {
			t.Errorf("the broker has offsets that add up to %d (%v)", committed, err)
		}
	})
}

func TestRequestAndReply(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *site) {
		replier, requester := stock.Producer(s.t, s.Nodes), stock.Producer(s.t, s.Nodes)
		s.send(requester, message("creates the topic"))
		c, err := rocketmq.NewPushConsumer(s.consumerOptions()...)
		testutil.Must(t, err)
		replied := make(chan error, 100)
		testutil.Must(t, c.Subscribe(topic, consumer.MessageSelector{Expression: "ask"}, func(ctx context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			reply, err := consumer.CreateReplyMessage(msgs[0], nil)
			if err == nil {
				reply.Body = []byte("re: " + string(msgs[0].Body))
				_, err = replier.SendSync(ctx, reply)
			}
			replied <- err
			return consumer.ConsumeSuccess, nil
		}))
		testutil.Must(t, c.Start())
		defer func() { testutil.Must(t, c.Shutdown()) }()
		// The requester may not have known a broker when it first sent a heartbeat.
		s.await(func() error {
			_, err := s.ask(remoting.GetProducerConnections, "producerGroup", "DEFAULT_PRODUCER")
			return err
		})

		for i := range 2 * queues { // enough for both of the group's broker names
			reply, err := requester.Request(s.ctx, patience, message(strconv.Itoa(i)).WithTag("ask"))
			testutil.Must(t, err)
			if testutil.Must(t, <-replied); string(reply.Body) != fmt.Sprint("re: ", i) {
				t.Fatalf("request %d got %q", i, reply.Body)
			}
		}
	})
}

// ask returns the body of the last node's answer.
func (s *site) ask(code int32, pairs ...string) ([]byte, error) {
	c, err := remoting.Dial(s.ctx, s.Nodes[len(s.Nodes)-1].Listen)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	req := &remoting.Command{Code: code}
	for pair := range slices.Chunk(pairs, 2) {
		req.Add(pair[0], pair[1])
	}
	resp, err := c.Call(s.ctx, req)
	if err != nil {
		return nil, err
	}
	if resp.Code != remoting.Success {
		return nil, fmt.Errorf("request %d got %d: %s", code, resp.Code, resp.Remark)
	}
	return resp.Body, nil
}

func TestToolsQuestionARunningConsumer(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *site) {
		sent := s.send(stock.Producer(s.t, s.Nodes), message("m"))
		in := s.consume(everything)
		s.awaitBodies([]string{"m"}, in)

		body, err := s.ask(remoting.GetConsumerConnections, "consumerGroup", group)
		testutil.Must(t, err)
		var listed struct {
			ConnectionSet []struct {
				ClientID, Language string
				Version            int
			}
		}
		testutil.Must(t, json.Unmarshal(body, &listed))
		if set := listed.ConnectionSet; len(set) != 1 || set[0].Language != "GO" || set[0].Version != 317 {
			t.Fatalf("the connections are %s", body)
		}
		id := listed.ConnectionSet[0].ClientID

		body, err = s.ask(remoting.GetConsumerInfo, "consumerGroup", group, "clientId", id)
		if testutil.Must(t, err); !strings.Contains(string(body), `"topic":"Orders"`) {
			t.Errorf("the consumer says %s", body)
		}
		body, err = s.ask(remoting.ConsumeDirectly, "consumerGroup", group, "clientId", id, "msgId", sent.OffsetMsgID)
		if testutil.Must(t, err); len(in.messages()) != 2 {
			t.Errorf("the consumer says %s, and has consumed %v", body, in.messages())
		}
	})
}

func TestOrderlyConsumerGivesUpToDeadLetters(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *site) {
		bodies := s.sendMany(stock.Producer(s.t, s.Nodes), "m", 3*queues)
		c, err := rocketmq.NewPushConsumer(append(s.consumerOptions(), consumer.WithConsumerOrder(true), consumer.WithMaxReconsumeTimes(1))...)
		testutil.Must(t, err)
		in := &inbox{PushConsumer: c}
		testutil.Must(t, c.Subscribe(topic, everything, func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			if string(msgs[0].Body) == bodies[0] {
				return consumer.SuspendCurrentQueueAMoment, nil
			}
			in.mu.Lock()
			defer in.mu.Unlock()
			in.msgs = append(in.msgs, msgs...)
			return consumer.ConsumeSuccess, nil
		}))
		testutil.Must(t, c.Start())
		defer func() { testutil.Must(t, c.Shutdown()) }()
		s.awaitBodies(bodies[1:], in)
		dead, _, err := s.leader().Client.Pull(s.ctx, "%DLQ%"+group, 0, 0, 0)
		if testutil.Must(t, err); len(dead) != 1 || string(dead[0].Body) != bodies[0] {
			t.Errorf("the dead letters are %v", dead)
		}
	})
}
