package clientport

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"dlnode/internal/broker/catalog"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

func TestSend(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		t.Run("every form is stored as sent", func(t *testing.T) {
			c := dial(t, n)
			first := c.ok(sendReq("Forms", "v1", "flag", 7, "sysFlag", 1, "reconsumeTimes", 2,
				"properties", "TAGS\x01标签🚀\x02WAIT\x01true\x02CLUSTER\x01forged\x02"), "queueId", 0, "queueOffset", 0)
			v2 := withBody(request(remoting.SendMessageV2, "b", "Forms", "e", 0, "h", 8), "v2")
			v2.Encoding = remoting.Binary
			if resp := c.ok(v2, "queueOffset", 1); resp.Encoding != remoting.Binary {
				t.Error("a binary request got a JSON response")
			}
			if err := c.Go(sendReq("Forms", "oneway"), nil); err != nil {
				t.Fatal(err)
			}
			batch := c.ok(batchReq("Forms", []remoting.BatchEntry{
				{Flag: 9, Body: []byte("b0"), Properties: "UNIQ_KEY\x01own\x02k\x01entry"}, {Body: []byte("b1")},
			}, "i", "UNIQ_KEY\x01header\x02k\x01header"), "queueOffset", 3)

			n.await("Forms", 5)
			resp := c.ok(pullReq("Forms", 0), "nextBeginOffset", 5, "minOffset", 0, "maxOffset", 5, "suggestWhichBrokerId", 0)
			var got []string
			ms := messages(t, resp)
			for _, m := range ms {
				got = append(got, fmt.Sprintf("%s %d %d %d %s/%s", m.Body, m.Flag, m.SysFlag, m.ReconsumeTimes, m.Properties.Get("UNIQ_KEY"), m.Properties.Get("k")))
				if m.BornHost.String() != c.local || m.StoreHost.String() != writer.addr {
					t.Errorf("%s was born at %s and stored at %s, want %s and %s", m.Body, m.BornHost, m.StoreHost, c.local, writer.addr)
				}
			}
			if got, want := strings.Join(got, ", "), "v1 7 1 2 /, v2 8 0 0 /, oneway 0 0 0 /, b0 9 0 0 own/entry, b1 0 0 0 /header"; got != want {
				t.Fatalf("stored %q, want %q", got, want)
			}
			if m := ms[0]; m.Properties != "TAGS\x01标签🚀\x02WAIT\x01true\x02CLUSTER\x01DefaultCluster\x02MSG_REGION\x01DefaultRegion" || m.BornTime.UnixMilli() != 1234 {
				t.Errorf("stored properties %q, born %d", m.Properties, m.BornTime.UnixMilli())
			}
			check(t, first, 0, "msgId", ms[0].ID())
			check(t, batch, 0, "msgId", ms[3].ID()+","+ms[4].ID())
		})

		t.Run("order holds through topic creation", func(t *testing.T) {
			c := dial(t, n)
			var pending []<-chan *remoting.Command
			for i := range 2000 {
				pending = append(pending, c.start(sendReq(fmt.Sprint("Order", i%4), "x")))
			}
			for i, p := range pending {
				check(t, receive(t, p), 0, "queueOffset", i/4)
			}
		})

		t.Run("a send behind a create finds its topic", func(t *testing.T) {
			c := dial(t, n)
			c.start(topicReq("Wide", 16))
			c.ok(sendReq("Wide", "x", "queueId", 15, "defaultTopic", ""), "queueId", 15)
		})

		t.Run("a negative queue means any", func(t *testing.T) {
			c := dial(t, n)
			c.ok(topicReq("Any", 1))
			c.ok(sendReq("Any", "x", "queueId", -1), "queueId", 0)
			c.ok(batchReq("Any", make([]remoting.BatchEntry, 2), "e", -5), "queueId", 0, "queueOffset", 1)
		})

		t.Run("the largest body is taken", func(t *testing.T) {
			c := dial(t, n)
			c.ok(sendReq("Large", strings.Repeat("x", 4<<20)))
			if got := len(messages(t, c.ok(longPoll("Large", 0)))[0].Body); got != 4<<20 {
				t.Errorf("pulled %d bytes", got)
			}
		})

		t.Run("oneway sends outlive their connection", func(t *testing.T) {
			var frames []byte
			req := sendReq("Parting", "x")
			req.Flag = remoting.FlagOneway
			for range 500 {
				frames = req.AppendFrame(frames)
			}
			nc := must(net.Dial("tcp", n.addr))(t)
			must(nc.Write(frames))(t)
			_ = nc.Close()
			writer.await("Parting", 500)
		})
	})
}

func TestAutoCreationCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	c := dial(t, startClassic(t, func(_ *store.Options, o *options) { o.DisableAutoCreateTopic = true }))
	c.want(remoting.TopicNotExist, request(remoting.GetRoute, "topic", catalog.TemplateTopic))
	c.want(remoting.TopicNotExist, sendReq("T", "x"))
	c.ok(topicReq("T", 1))
	c.ok(sendReq("T", "x"), "queueOffset", 0)
}

func TestSendThatTheStoreRefusesCreatesNoTopic(t *testing.T) {
	t.Parallel()
	c := dial(t, startClassic(t, func(s *store.Options, _ *options) { s.SegmentSize = 4096 }))
	c.want(remoting.MessageIllegal, sendReq("T", strings.Repeat("x", 5000)))
	c.want(remoting.TopicNotExist, request(remoting.GetRoute, "topic", "T"))
}

func TestFullStoreMeansWaitingNotErrors(t *testing.T) {
	t.Parallel()
	n := startClassic(t, hold(time.Nanosecond), func(s *store.Options, _ *options) { s.Flush = store.SyncFlush })
	c := dial(t, n)
	c.ok(topicReq("T", 1))

	// A callback that blocks stalls the store, which then fills.
	stall := make(chan struct{})
	resume := sync.OnceFunc(func() { close(stall) })
	defer resume()
	filler := &store.Message{Topic: "Filler", Body: make([]byte, 1<<20)}
	stalled := make(chan error, 1)
	err := n.store.PutAsync(filler, func(_ store.Receipt, err error) {
		stalled <- err
		<-stall
	})
	if err == nil {
		err = receive(t, stalled)
	}
	for err == nil {
		err = n.store.PutAsync(filler, func(store.Receipt, error) {})
	}
	if !errors.Is(err, store.ErrBusy) {
		t.Fatal(err)
	}

	// The second would fit, but must not overtake the first.
	large, small := c.start(sendReq("T", strings.Repeat("x", 2<<20))), c.start(sendReq("T", "x"))
	c.sync()
	resume()
	check(t, receive(t, large), remoting.Success, "queueOffset", 0)
	check(t, receive(t, small), remoting.Success, "queueOffset", 1)
}

// BenchmarkSend is the client, the broker and a classic store in one process,
// with 256 sends of 1 KiB in flight.
func BenchmarkSend(b *testing.B) {
	c := dial(b, startClassic(b, func(s *store.Options, _ *options) {
		s.SegmentSize, s.QueueFileSize, s.IndexEntries = 256<<20, 0, 2_000_000
	}))
	req := sendReq("Bench", strings.Repeat("x", 1024), "properties", "TAGS\x01paid\x02WAIT\x01true\x02")
	c.ok(req)
	window := make(chan struct{}, 256)
	done := func(resp *remoting.Command, err error) {
		if err != nil || resp.Code != remoting.Success {
			b.Error(resp, err)
		}
		<-window
	}
	b.ReportAllocs()
	for b.Loop() {
		window <- struct{}{}
		if err := c.Go(req, done); err != nil {
			b.Fatal(err)
		}
	}
	for range cap(window) {
		window <- struct{}{}
	}
}
