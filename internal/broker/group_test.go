package broker

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"dlnode/internal/remoting"
	"dlnode/store"
)

type route struct {
	BrokerDatas []brokerData
	QueueDatas  []queueData
}

func TestClassicNameServer(t *testing.T) {
	t.Parallel()
	c := dial(t, startClassic(t, func(_ *store.Options, o *Options) {
		o.Advertise, o.ClusterName, o.BrokerName, o.DefaultTopicQueues = "localhost:1", "c", "b", 2
	}))
	c.want(remoting.TopicNotExist, request(remoting.GetRoute, "topic", "T"))
	c.ok(sendReq("T", "x"))
	const broker = `{"brokerAddrs":{"0":"localhost:1"},"brokerName":"b","cluster":"c"}`
	routeWith := func(perm int) string {
		return fmt.Sprintf(`{"brokerDatas":[%s],"filterServerTable":{},"queueDatas":[`+
			`{"brokerName":"b","perm":%d,"readQueueNums":2,"topicSysFlag":0,"writeQueueNums":2}]}`, broker, perm)
	}
	for want, req := range map[string]*remoting.Command{
		routeWith(7):                   request(remoting.GetRoute, "topic", templateTopic),
		routeWith(6):                   request(remoting.GetRoute, "topic", "T"),
		`{"topicList":["T","TBW102"]}`: request(remoting.GetTopicList),
		`{"brokerAddrTable":{"b":` + broker + `},"clusterAddrTable":{"c":["b"]}}`: request(remoting.GetClusterInfo),
	} {
		if got := string(c.ok(req).Body); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestGroupRoutesAndStatus(t *testing.T) {
	t.Parallel()
	g := startGroup(t)
	leader, followers := g.roles()
	for i, n := range g {
		c := dial(t, n)
		var r route
		eventually(t, "the route lists every node", func() bool {
			r = decode[route](t, c.ok(request(remoting.GetRoute, "topic", templateTopic)))
			return len(r.BrokerDatas[0].Addrs) == 3
		})
		want := map[int]string{0: leader.addr, slices.Index(g, followers[0]) + 1: followers[0].addr, slices.Index(g, followers[1]) + 1: followers[1].addr}
		if !maps.Equal(r.BrokerDatas[0].Addrs, want) || !maps.Equal(r.BrokerDatas[1].Addrs, map[int]string{0: followers[0].addr}) {
			t.Errorf("node %d lists %+v, want %v and the first follower as the alias", i, r.BrokerDatas, want)
		}
		if want := []queueData{{"broker-a", 7, 8, 0, 8}, {"broker-a-failover", 2, 8, 0, 8}}; !slices.Equal(r.QueueDatas, want) {
			t.Errorf("node %d lists %+v, want %+v", i, r.QueueDatas, want)
		}
		if info := string(c.ok(request(remoting.GetClusterInfo)).Body); strings.Contains(info, aliasSuffix) {
			t.Errorf("the alias is in the cluster: %s", info)
		}

		status := decode[map[string]any](t, c.ok(request(remoting.GetStatus)))
		if keys := strings.Join(slices.Sorted(maps.Keys(status)), " "); keys != "committedOffset id leader maxOffset members minOffset role term voting" {
			t.Errorf("the status has %s", keys)
		}
		if status["id"] != n.storeOpts.ID || status["leader"] != leader.storeOpts.ID || (status["role"] == "leader") != (n == leader) {
			t.Errorf("node %d says %v", i, status)
		}
	}

	followers[0].stop()
	c := dial(t, leader)
	eventually(t, "the alias moves off a dead follower", func() bool {
		r := decode[route](t, c.ok(request(remoting.GetRoute, "topic", templateTopic)))
		return len(r.BrokerDatas[0].Addrs) == 2 && r.BrokerDatas[1].Addrs[0] == followers[1].addr
	})
}

func TestAliasCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	_, followers := startGroup(t, func(_ *store.Options, o *Options) { o.DisableFailoverRoutes = true }).roles()
	r := decode[route](t, dial(t, followers[0]).ok(request(remoting.GetRoute, "topic", templateTopic)))
	if len(r.BrokerDatas) != 1 || len(r.QueueDatas) != 1 {
		t.Errorf("route: %+v", r)
	}
}

// Every node has a client that pipelines while leadership moves round the group.
func TestOrderAndOutcomesHoldThroughHandovers(t *testing.T) {
	t.Parallel()
	g := startGroup(t)
	clients := make([]*client, len(g))
	pending := make([][]<-chan *remoting.Command, len(g))
	for i, n := range g {
		clients[i] = dial(t, n)
	}
	burst := func() {
		for i, c := range clients {
			for range 20 {
				pending[i] = append(pending[i], c.start(sendReq(fmt.Sprint("T", i), fmt.Sprint(len(pending[i])))))
			}
		}
	}
	for range 6 {
		leader, _ := g.roles()
		handedOver := make(chan error, 1)
		burst()
		go func() { handedOver <- leader.store.Handover(t.Context()) }()
		for bursts := 0; len(handedOver) == 0 && bursts < 100; bursts++ {
			burst()
			clients[0].sync()
		}
		if err := receive(t, handedOver); err != nil {
			t.Fatal(err)
		}
	}
	for i, c := range clients {
		topic := fmt.Sprint("T", i)
		var resps []*remoting.Command
		for _, p := range pending[i] {
			resps = append(resps, receive(t, p))
		}
		g[i].await(topic, int(must(c.ok(sendReq(topic, "end")).Int("queueOffset"))(t))+1)
		var log []string
		for !slices.Contains(log, "end") {
			log = append(log, strings.Fields(bodies(t, c.ok(pullReq(topic, len(log), "maxMsgNums", 1000))))...)
		}
		at, failed := 0, 0
		for seq, resp := range resps {
			stored := log[at] == fmt.Sprint(seq)
			if resp.Code != remoting.Success {
				failed++
			}
			if !isUnknown(resp) && stored != (resp.Code == remoting.Success) {
				t.Fatalf("%s: send %d got code %d (%s), and offset %d holds %s", topic, seq, resp.Code, resp.Remark, at, log[at])
			}
			if stored {
				at++
			}
		}
		if log[at] != "end" || failed > len(resps)/2 {
			t.Fatalf("%s: %d of %d sends failed, and offset %d holds %s after the last", topic, failed, len(resps), at, log[at])
		}
	}
}

func TestRequestsAreHeldThroughAnElection(t *testing.T) {
	t.Parallel()
	g := startGroup(t)
	leader, followers := g.roles()
	survivor := followers[0]
	c := dial(t, survivor)
	c.ok(sendReq("T", "x"))
	c.ok(offsetReq(setOffset, "T", "commitOffset", 1))
	c.ok(heartbeatReq("a", "T", "TAG", "*"))
	c.awaitMembers("a")
	followers[1].stop()
	leader.stop()
	eventually(t, "the survivor has no leader", func() bool { return !survivor.broker.leader().known() })

	var sends []<-chan *remoting.Command
	for i := range 100 {
		sends = append(sends, c.start(sendReq([]string{"T", "New"}[i%2], "x")))
	}
	offset := c.start(offsetReq(getOffset, "T"))
	c.sync() // reads go on meanwhile

	followers[1].start()
	for i, s := range sends {
		check(t, receive(t, s), remoting.Success, "queueOffset", i/2+1-i%2)
	}
	check(t, receive(t, offset), remoting.Success, "offset", 1)
	other := dial(t, followers[1])
	eventually(t, "the new leader knows the consumer", func() bool {
		return other.call(request(remoting.GetConsumerList, "consumerGroup", "g")).Code == remoting.Success
	})
}

func TestWithoutAMajority(t *testing.T) {
	t.Parallel()
	g := startGroup(t, hold(200*time.Millisecond))
	leader, followers := g.roles()
	survivor := followers[0]
	dial(t, leader).ok(sendReq("T", "kept"))
	eventually(t, "the survivor has the topic", func() bool { return survivor.broker.checkQueue("T", 0) == nil })
	followers[1].stop()
	leader.stop()
	eventually(t, "the survivor has no leader", func() bool { return !survivor.broker.leader().known() })

	c := dial(t, survivor)
	offset := c.start(offsetReq(getOffset, "T"))
	members := c.start(request(remoting.GetConsumerList, "consumerGroup", "g"))
	for _, req := range []*remoting.Command{
		sendReq("T", "refused"), sendReq("New", "refused"), topicReq("New", 1), offsetReq(setOffset, "T", "commitOffset", 1),
		request(remoting.GetRoute, "topic", "New"), pullReq("New", 0), pullReq("T", 5),
	} {
		c.want(remoting.ServiceNotAvailable, req)
	}
	if len(offset)+len(members) > 0 {
		t.Error("a question was answered that only a leader can")
	}
	if r := decode[route](t, c.ok(request(remoting.GetRoute, "topic", "T"))); r.BrokerDatas[0].Addrs[0] != survivor.addr {
		t.Errorf("the route leads to %v, want the node that can still be read", r.BrokerDatas[0].Addrs)
	}
	wantBodies(t, c.call(pullReq("T", 0)), "kept")

	followers[1].start()
	leader, _ = g.roles()
	c = dial(t, leader)
	c.ok(sendReq("T", "next"), "queueOffset", 1)
	c.want(remoting.TopicNotExist, request(remoting.GetRoute, "topic", "New"))
}

// The follower takes a node with data of its own for its leader, so it lags for good.
func TestLaggingFollowerDeniesNothing(t *testing.T) {
	t.Parallel()
	ahead := startClassic(t)
	_, followers := startGroup(t, leaderAt(ahead.addr)).roles()
	c := dial(t, followers[0])
	c.ok(sendReq("T", "a"))
	_, pos, err := store.ParseID(c.ok(sendReq("T", "b", "properties", "KEYS\x01k")).Get("msgId"))
	if err != nil {
		t.Fatal(err)
	}
	c.ok(request(remoting.GetMaxOffset, "topic", "T", "queueId", 0), "offset", 0)

	c.ok(request(remoting.GetRoute, "topic", "T"))
	if got := string(c.ok(request(remoting.GetTopicList)).Body); !strings.Contains(got, `"T"`) {
		t.Errorf("topics: %s", got)
	}
	for offset := range 3 {
		c.want(remoting.PullNotFound, longPoll("T", offset, "suspendTimeoutMillis", 20), "nextBeginOffset", offset)
	}
	c.want(remoting.PullOffsetMoved, pullReq("T", 3), "nextBeginOffset", 2)
	wantBodies(t, c.call(request(remoting.QueryMessage, "topic", "T", "key", "k", "maxNum", 1)), "b")
	wantBodies(t, c.call(request(remoting.ViewMessageByID, "offset", pos)), "b")
}
