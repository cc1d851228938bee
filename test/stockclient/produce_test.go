package stockclient_test

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/test/cluster"
	"dlnode/test/stock"
)

func TestEveryKindOfSendIsConsumed(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *site) {
		p := stock.Producer(s.t, s.Nodes)
		var bodies []string
		results := make(map[string]*primitive.SendResult)
		next := func(body string) *primitive.Message {
			bodies = append(bodies, body)
			return message(body)
		}
		// Enough rounds to reach every queue under both broker names.
		for i := range 2*queues + 1 {
			m := next(fmt.Sprint("sync", i))
			results[string(m.Body)] = s.send(p, m)

			m = next(fmt.Sprint("async", i))
			done := make(chan error, 1)
			testutil.Must(t, p.SendAsync(s.ctx, func(_ context.Context, res *primitive.SendResult, err error) {
				results[string(m.Body)] = res
				done <- err
			}, m))
			testutil.Must(t, <-done)

			testutil.Must(t, p.SendOneWay(s.ctx, next(fmt.Sprint("oneway", i))))

			m = next(strings.Repeat(fmt.Sprint("compressed", i), 5000))
			results[string(m.Body)] = s.send(p, m)

			batch := []*primitive.Message{next(fmt.Sprint("batch", i, "a")), next(fmt.Sprint("batch", i, "b")).WithTag("second")}
			results[fmt.Sprint("batch", i)] = s.send(p, batch...)
		}
		const tag, key, value = "订单🚀", "clé-键", "\"quoted\" \\ \n\t<&> \u2028"
		m := next("non-ASCII").WithTag(tag).WithKeys([]string{key, "other"}).WithShardingKey("ключ")
		m.WithProperty("note", value)
		results["non-ASCII"] = s.send(p, m)

		got := s.awaitBodies(bodies, s.consume(everything))
		if len(got) != len(bodies) {
			t.Errorf("consumed %d different messages, want %d", len(got), len(bodies))
		}
		for name, res := range results {
			first, ids := got[name], ""
			if first != nil {
				ids = first.OffsetMsgId
				if first.MsgId != res.MsgID {
					t.Errorf("%.20s was sent as %s and consumed as %s", name, res.MsgID, first.MsgId)
				}
			} else {
				second := got[name+"b"]
				first = got[name+"a"]
				ids = first.OffsetMsgId + "," + second.OffsetMsgId
				if second.QueueOffset != first.QueueOffset+1 || second.GetTags() != "second" || first.GetTags() != "" {
					t.Errorf("%s came as %v and %v", name, first, second)
				}
			}
			if first.Queue.QueueId != res.MessageQueue.QueueId || first.QueueOffset != res.QueueOffset || ids != res.OffsetMsgID {
				t.Errorf("%.20s was acknowledged as %v and consumed from %v at %d as %s", name, res, first.Queue, first.QueueOffset, ids)
			}
			if strings.HasPrefix(name, "compressed") && (first.SysFlag&1 == 0 || int(first.StoreSize) > len(name)/10) {
				t.Errorf("%.20s is stored in %d bytes with sysFlag %d, want it compressed", name, first.StoreSize, first.SysFlag)
			}
		}
		if m := got["non-ASCII"]; m.GetTags() != tag || !slices.Equal(strings.Fields(m.GetKeys()), []string{key, "other"}) || m.GetProperty("note") != value {
			t.Errorf("consumed the properties %q", m.GetProperties())
		}
		if found := s.findByKey(key); len(found) != 1 || string(found[0].Body) != "non-ASCII" {
			t.Errorf("the key %s finds %v", key, found)
		}
	})
}

// findByKey asks by hand, since the Go client has no query, and decodes with the client.
func (s *site) findByKey(key string) []*primitive.MessageExt {
	c, err := remoting.Dial(s.ctx, s.Nodes[0].Listen)
	testutil.Must(s.t, err)
	defer c.Close()
	req := &remoting.Command{Code: remoting.QueryMessage}
	req.Add("topic", topic)
	req.Add("key", key)
	req.AddInt("maxNum", 32)
	resp, err := c.Call(s.ctx, req)
	testutil.Must(s.t, err)
	return primitive.DecodeMessage(resp.Body)
}

func TestRefusedSendsFailAndStoreNothing(t *testing.T) {
	s := start(t, 3, "maxMessageSize=1000")
	p := stock.Producer(s.t, s.Nodes)
	s.send(p, message("fine"))
	half := message("x")
	half.WithProperty(primitive.PropertyTransactionPrepared, "true")
	for want, m := range map[string]*primitive.Message{
		"timerMaxDelaySec is 259200": message("x").WithDelayTimestamp(time.Now().Add(73 * time.Hour)),
		"needs its producer group":   half,
		"maxMessageSize is 1000":     message(strings.Repeat("x", 1001)),
		`"../x"`:                     primitive.NewMessage("../x", []byte("x")),
	} {
		if _, err := p.SendSync(s.ctx, m); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %s", err, want)
		}
	}
	if stored, err := s.sum(remoting.GetMaxOffset); err != nil || stored != 1 {
		t.Errorf("%d messages are stored (%v), want 1", stored, err)
	}
}

func TestAdminCreatesATopicThroughAFollower(t *testing.T) {
	s := start(t, 3, "failoverRoutes=false")
	a, err := admin.NewAdmin(admin.WithResolver(stock.Resolver(s.Nodes...)))
	testutil.Must(t, err)
	defer func() { testutil.Must(t, a.Close()) }()
	testutil.Must(t, a.CreateTopic(s.ctx, admin.WithTopicCreate(topic), admin.WithBrokerAddrCreate(s.Others(s.leader())[0].Listen),
		admin.WithReadQueueNums(3), admin.WithWriteQueueNums(3)))
	if mqs, err := a.FetchPublishMessageQueues(s.ctx, topic); err != nil || len(mqs) != 3 {
		t.Errorf("the topic has the queues %v (%v), want 3", mqs, err)
	}
	if list, err := a.FetchAllTopicList(s.ctx); err != nil || !slices.Contains(list.TopicList, topic) {
		t.Errorf("the topics are %v (%v)", list, err)
	}
}

// The producer keeps its route for 30 s, far longer than this takes.
func TestProducerRidesOutAKilledLeader(t *testing.T) {
	s := start(t, 3)
	p := stock.Producer(s.t, s.Nodes)
	bodies := s.sendMany(p, "before", 20)
	testutil.Must(t, s.leader().Kill())
	bodies = append(bodies, s.sendMany(p, "after", 100)...)
	s.awaitBodies(bodies, s.consume(everything))
}

func TestClientExample(t *testing.T) {
	s := start(t, 3)
	root, err := cluster.Root()
	testutil.Must(t, err)
	out, err := exec.CommandContext(t.Context(), "go", "run", "-C", filepath.Join(root, "examples", "client"), ".", "-server", s.Nodes[1].Listen).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for i := range 3 {
		for _, verb := range []string{"sent", "received"} {
			if want := fmt.Sprintf(`%s "hello %d"`, verb, i); !strings.Contains(string(out), want) {
				t.Errorf("the output lacks %s:\n%s", want, out)
			}
		}
	}
}
