package clientport

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/testutil"
	"dlnode/internal/broker/catalog"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

func dialRaw(t *testing.T, n *node) net.Conn {
	nc := must(net.Dial("tcp", n.addr))(t)
	t.Cleanup(func() { _ = nc.Close() })
	if err := nc.SetDeadline(time.Now().Add(patience)); err != nil {
		t.Fatal(err)
	}
	return nc
}

func wantClosed(t *testing.T, nc net.Conn, what string) {
	t.Helper()
	if got, err := io.ReadAll(nc); len(got) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("%s: read %q, %v; want the connection closed", what, got, err)
	}
}

var badStreams = map[string]string{
	"a frame over 16 MiB":       "\x01\x00\x00\x00",
	"a negative length":         "\xff\xff\xff\xfe",
	"a length too small":        "\x00\x00\x00\x01",
	"a header longer than all":  "\x00\x00\x00\x10\x00\xff\xff\xff",
	"an unknown encoding":       "\x00\x00\x00\x10\x07\x00\x00\x02",
	"bad JSON":                  "\x00\x00\x00\x0c\x00\x00\x00\x08{\"code\":",
	"bad JSON, body to come":    "\x00\x10\x00\x00\x00\x00\x00\x02{]",
	"a lying binary header":     "\x00\x00\x00\x19\x01\x00\x00\x15\x00\x0a\x09\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x7f\xff\xff\xff\x00\x00\x00\x00",
	"another protocol entirely": "GET / HTTP/1.1\r\n\r\n",
}

type badRequest struct {
	req    *remoting.Command
	code   int32
	remark string
}

// badRequests assumes that topic Known has 4 queues and that Fresh does not exist.
func badRequests() []badRequest {
	const system, illegal, absent = remoting.SystemError, remoting.MessageIllegal, remoting.NotSupported
	two := make([]remoting.BatchEntry, 2)
	torn, lying := batchReq("Fresh", two), batchReq("Fresh", two)
	torn.Body = torn.Body[:len(torn.Body)-1]
	lying.Body[3]++
	return []badRequest{
		{request(remoting.SendMessage), system, "topic is missing"},
		{request(remoting.SendMessageV2, "b", "Fresh"), system, "e is missing"},
		{sendReq("../x", "x"), system, `"../x"`},
		{sendReq("a\nb", "x"), system, `"a\nb"`},
		{sendReq(strings.Repeat("t", 128), "x"), system, "128"},
		{sendReq("Fresh", "x", "queueId", "one"), system, "not an integer"},
		{sendReq("Fresh", "x", "queueId", 1<<32), system, "queueId"},
		{sendReq("Fresh", "x", "queueId", 4), system, "queues 0 to 3"},
		{sendReq("Known", "x", "queueId", 4), system, "queues 0 to 3"},
		{sendReq("Fresh", "x", "defaultTopicQueueNums", 0), system, "defaultTopicQueueNums"},
		{sendReq("Fresh", "x", "defaultTopic", "Known"), remoting.TopicNotExist, "Fresh"},
		{sendReq("SCHEDULE_TOPIC_XXXX", "x"), remoting.NoPermission, "reserved"},
		{sendReq("Fresh", strings.Repeat("x", 100_001)), illegal, "maxMessageSize"},
		{sendReq("Fresh", strings.Repeat("x", 2<<20)), illegal, "maxMessageSize"},
		{sendReq("Fresh", "x", "properties", "k\x01"+strings.Repeat("v", 32760)), illegal, "properties"},
		{sendReq("Fresh", "x", "properties", "DELAY\x01soon"), illegal, "want a level's number"},
		{sendReq("Fresh", "x", "properties", "TIMER_DELIVER_MS\x01soon"), illegal, "whole number"},
		{sendReq("Fresh", "x", "properties", "TRAN_MSG\x01true"), illegal, "PGROUP"},
		{sendReq("Fresh", "x", "sysFlag", 4), illegal, "transaction bits"},
		{batchReq("%RETRY%g", two), illegal, "no batch"},
		{sendReq("%RETRY%", "x"), system, "group"},
		{batchReq("Fresh", nil), illegal, "batch message 0"},
		{torn, illegal, "batch message 1"},
		{lying, illegal, "claims 23 bytes"},
		{batchReq("Fresh", []remoting.BatchEntry{{}, {Properties: "DELAY\x011"}}), illegal, "cannot be delayed"},
		{batchReq("Fresh", make([]remoting.BatchEntry, 4000), "i", "k\x01"+strings.Repeat("v", 30_000)), illegal, "first 4 messages"},
		{request(remoting.PullMessage), system, "consumerGroup is missing"},
		{pullReq("../x", 0), system, `"../x"`},
		{pullReq("Fresh", 0), remoting.TopicNotExist, "Fresh"},
		{pullReq("Known", 0, "queueId", -1), system, "queueId"},
		{pullReq("Known", 0, "queueId", 4), system, "queues 0 to 3"},
		{pullReq("Known", 0, "maxMsgNums", -1), system, "maxMsgNums"},
		{pullReq("Known", 0, "subscription", "||"), remoting.SubscriptionParseFailed, "no tag"},
		{pullReq("Known", 0, "expressionType", "SQL92", "subscription", "a > 1"), system, "SQL92"},
		{topicReq("../x", 1), system, `"../x"`},
		{topicReq("Fresh", 0), system, "readQueueNums"},
		{topicReq("Fresh", 1025), system, "1024"},
		{topicReq("Fresh", 1, "perm", 9), system, "perm"},
		{topicReq(catalog.TemplateTopic, 1), system, "reserved"},
		{request(remoting.GetRoute), system, "topic is missing"},
		{request(remoting.GetMaxOffset, "topic", "../x", "queueId", 0), system, `"../x"`},
		{offsetReq(remoting.UpdateConsumerOffset, "Known"), system, "commitOffset is missing"},
		{offsetReq(remoting.UpdateConsumerOffset, "Known", "commitOffset", 1, "consumerGroup", "a/b"), system, `"a/b"`},
		{offsetReq(remoting.UpdateConsumerOffset, "Known", "commitOffset", 1, "queueId", 4), system, "queues 0 to 3"},
		{offsetReq(remoting.UpdateConsumerOffset, "Fresh", "commitOffset", 1), remoting.TopicNotExist, "Fresh"},
		{request(remoting.QueryConsumerOffset), system, "missing"},
		{request(remoting.QueryMessage, "topic", "Known"), system, "key is missing"},
		{request(remoting.ViewMessageByID, "offset", -1), system, "offset"},
		{withBody(request(remoting.Heartbeat), "{"), system, "heartbeat"},
		{withBody(request(remoting.Heartbeat), `{"consumerDataSet":[{"groupName":"g"}]}`), system, "clientID"},
		{request(remoting.UnregisterClient), system, "clientID is missing"},
		{request(remoting.GetConsumerList), system, "missing"},
		{request(remoting.Forward, "bornHost", "127.0.0.1:1"), system, "first"},
		{request(remoting.SendBack, "group", "g"), system, "offset is missing"},
		{request(remoting.SendBack, "group", "g", "offset", 1), system, "no such message"},
		{offsetReq(remoting.SearchOffset, "Known"), system, "timestamp is missing"},
		{offsetReq(remoting.SearchOffset, "Known", "timestamp", 1, "boundaryType", "mid"), system, "lower or upper"},
		{offsetReq(remoting.GetEarliestTime, "Known", "queueId", -1), system, "queueId"},
		{request(remoting.GetTopicStats, "topic", "Fresh"), remoting.TopicNotExist, "Fresh"},
		{request(remoting.GetTopicConfig, "topic", "Fresh"), remoting.TopicNotExist, "Fresh"},
		{request(remoting.GetTopicConsumers), system, "topic is missing"},
		{request(remoting.GetConsumeStats, "consumerGroup", "g", "topic", "a/b"), system, `"a/b"`},
		{request(remoting.DeleteTopic, "topic", "SCHEDULE_TOPIC_XXXX"), system, "reserved"},
		{request(remoting.DeleteTopicRoute, "topic", "../x"), system, `"../x"`},
		{request(remoting.CreateGroup), system, "group settings"},
		{groupReq("a/b", ""), system, `"a/b"`},
		{groupReq("g", `,"retryQueueNums":1025`), system, "retryQueueNums"},
		{groupReq("g", `,"retryMaxTimes":"many"`), system, "retryMaxTimes"},
		{groupReq("g", `,"brokerId":-1`), system, "brokerId"},
		{request(remoting.DeleteGroup, "groupName", "g", "removeOffset", "yes"), system, "true or false"},
		{resetReq("topic", "Fresh"), remoting.TopicNotExist, "Fresh"},
		{resetReq("topic", "Known", "queueId", 4), system, "queues 0 to 3"},
		{resetReq("timestamp", -2), system, "timestamp"},
		{resetReq("offset", -2), system, "offset"},
		{request(remoting.LockQueues), system, "lock request"},
		{request(31999), absent, "31999"},
	}
}

func TestBadInputIsRefusedAndStoresNothing(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		bystander := dial(t, n)
		bystander.ok(sendReq("Known", "first"))
		parked := bystander.start(longPoll("Known", 1))
		bystander.ok(groupReq("g", "")) // or the pull would create it, at any moment
		before := writer.store.Status().MaxPos

		for what, stream := range badStreams {
			nc := dialRaw(t, n)
			must(io.WriteString(nc, stream))(t)
			wantClosed(t, nc, what)
		}

		// The length lies, and the client leaves.
		frame := sendReq("Known", strings.Repeat("x", 1000)).AppendFrame(nil)
		nc := dialRaw(t, n)
		must(nc.Write(frame[:len(frame)-1]))(t)
		_ = nc.(*net.TCPConn).CloseWrite()
		wantClosed(t, nc, "a frame cut short")

		// A body over the limit is refused on its header alone.
		nc = dialRaw(t, n)
		must(nc.Write(sendReq("Known", strings.Repeat("x", 15<<20)).AppendFrame(nil)[:1000]))(t)
		check(t, must(remoting.NewReader(nc, 0).Next())(t), remoting.MessageIllegal)

		c := dial(t, n)
		for i, bad := range badRequests() {
			for _, bad.req.Encoding = range []remoting.Encoding{remoting.JSON, remoting.Binary} {
				if resp := c.call(bad.req); resp.Code != bad.code || !strings.Contains(resp.Remark, bad.remark) {
					t.Errorf("request %d got code %d, %q; want %d and a mention of %s", i, resp.Code, resp.Remark, bad.code, bad.remark)
				}
			}
		}

		if after := writer.store.Status().MaxPos; after != before {
			t.Errorf("the log grew from %d to %d", before, after)
		}
		if got := string(c.ok(request(remoting.GetTopicList)).Body); got != `{"topicList":["DefaultCluster","DefaultCluster_REPLY_TOPIC","Known","TBW102","TRANS_CHECK_MAX_TIME_TOPIC","broker-a"]}` {
			t.Errorf("topics: %s", got)
		}
		bystander.ok(sendReq("Known", "second"), "queueOffset", 1)
		if got := bodies(t, receive(t, parked)); got != "second" {
			t.Errorf("the bystander pulled %q", got)
		}
	}, func(s *store.Options, o *options) { s.MaxMessageSize, o.MaxMessageSize = 100_000, 100_000 })
}

func TestIdleConnectionIsClosed(t *testing.T) {
	t.Parallel()
	n := startClassic(t, func(_ *store.Options, o *options) { o.IdleTimeout = 100 * time.Millisecond })
	silent, stalled := dialRaw(t, n), dialRaw(t, n)
	must(io.WriteString(stalled, "\x00\xf0\x00\x00\x00\x00"))(t)
	wantClosed(t, silent, "silence")
	wantClosed(t, stalled, "half a frame")
}

// onlyConn waits until n has one connection, and returns it.
func onlyConn(n *node) (c *conn) {
	testutil.Eventually(n.t, "the node has one connection", func() bool {
		conns := n.clientConnections()
		if len(conns) == 1 {
			c = conns[0]
		}
		return c != nil
	})
	return c
}

func TestClientThatStopsReadingHoldsBackOnlyItself(t *testing.T) {
	howeverPullsAreServed(t, clientThatStopsReadingHoldsBackOnlyItself)
}

func clientThatStopsReadingHoldsBackOnlyItself(t *testing.T, served setting) {
	n := startClassic(t, served)
	must(n.store.Put(t.Context(), &store.Message{Topic: "Big", Body: make([]byte, 200<<10)}))(t)
	deaf := dialRaw(t, n)
	other := dial(t, n)
	other.ok(topicReq("Big", 1))

	// 100 MB of answers, then a send.
	const pulls = 500
	stream := sendReq("Behind", "x").AppendFrame(bytes.Repeat(pullReq("Big", 0).AppendFrame(nil), pulls))
	written := make(chan error, 1)
	go func() {
		_, err := deaf.Write(stream)
		written <- err
	}()
	testutil.Eventually(t, "the node answers", func() bool { return len(n.store.Stats().Groups) > 0 })
	for range 2 * pulls { // time enough for the node to reach that send, if it read on
		other.ok(pullReq("Big", 0))
	}
	other.ok(sendReq("Other", "x"))
	other.want(remoting.TopicNotExist, request(remoting.GetRoute, "topic", "Behind"))

	r := remoting.NewReader(deaf, remoting.MaxFrameSize)
	for range pulls + 1 {
		check(t, must(r.Next())(t), remoting.Success)
	}
	if err := receive(t, written); err != nil {
		t.Fatal(err)
	}
}

func TestParkedPullsAreBounded(t *testing.T) {
	t.Parallel()
	c := dial(t, startClassic(t))
	c.ok(topicReq("T", 1))
	req := longPoll("T", 0, "subscription", strings.Repeat("t", 28<<10-tagCost))
	for range parkedBudget / (32 << 10) {
		c.start(req)
	}
	c.want(remoting.SystemBusy, req)
}

// FuzzRequest gives every handler arbitrary fields. Each must answer, and the node must go on.
func FuzzRequest(f *testing.F) {
	for _, bad := range badRequests() {
		if frame := bad.req.AppendFrame(nil); len(frame) < 1000 {
			f.Add(frame)
		}
	}
	f.Add(heartbeatReq("c", "Known", "TAG", "a").AppendFrame(nil))
	n := startClassic(f, func(s *store.Options, _ *options) { s.IndexEntries = 1_000_000 })
	shared := dial(f, n)
	shared.ok(sendReq("Known", "x"))
	f.Fuzz(func(t *testing.T, frame []byte) {
		req, err := remoting.NewReader(bytes.NewReader(frame), 1<<20).Next()
		if err != nil || len(req.Fields) > 100 {
			return
		}
		req.Add("suspendTimeoutMillis", "0")
		c := &client{Client: shared.Client, t: t}
		if resp := c.call(req); resp.Code < 0 || resp.Code != 0 && resp.Remark == "" {
			t.Fatalf("got code %d, %q", resp.Code, resp.Remark)
		}
	})
}

func FuzzHeartbeat(f *testing.F) {
	f.Add(heartbeatReq("c", "T", "TAG", "a || b").Body)
	f.Add(heartbeatWith(`"consumeType":1,"messageModel":0,"consumeFromWhere":5,"subscriptionDataSet":[{"topic":"T","subVersion":"17"}]`))
	f.Fuzz(func(t *testing.T, body []byte) {
		h, err := parseHeartbeat(&remoting.Command{Body: body})
		if err != nil || h.typed(remoting.Sender{}, 0).Check() != nil {
			return
		}
		again, last := must(parseHeartbeat(passedOn(h)))(t), map[string]consumerData{}
		for _, c := range h.Consumers {
			last[c.Group] = c
		}
		for group, c := range last {
			if again.ClientID != h.ClientID || !slices.ContainsFunc(again.Consumers, func(got consumerData) bool { return bytes.Equal(toJSON(got), toJSON(c)) }) {
				t.Fatalf("group %s changes on its way to the leader", group)
			}
		}
	})
}
