package clientport

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/schema"
	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

func TestBrokerPermission(t *testing.T) {
	t.Parallel()
	n := startClassic(t)
	dial(t, n).ok(sendReq("T", "x"))
	for perm, want := range map[int]struct{ send, pull, route int32 }{
		schema.PermRead:  {remoting.NoPermission, remoting.Success, schema.PermRead},
		schema.PermWrite: {remoting.Success, remoting.NoPermission, schema.PermWrite},
		-1:               {remoting.NoPermission, remoting.NoPermission, 0},
	} {
		n.stop()
		n.opts.Permission = perm
		n.start()
		c := dial(t, n)
		c.want(want.send, sendReq("T", "x"))
		c.want(want.send, request(remoting.SendBack, "group", "g", "offset", must(n.store.Locate("T", 0, 0))(t).Pos))
		c.want(want.pull, pullReq("T", 0))
		if got := decode[route](t, c.ok(request(remoting.GetRoute, "topic", "T"))).QueueDatas[0].Perm; got != want.route {
			t.Errorf("with brokerPermission %d the route has %d, want %d", perm, got, want.route)
		}
	}
}

func TestShortPolling(t *testing.T) {
	t.Parallel()
	c := dial(t, startClassic(t, func(_ *store.Options, o *options) { o.DisableLongPolling, o.IdleTimeout = true, -1 }))
	c.ok(topicReq("T", 1))
	began := time.Now()
	c.want(remoting.PullNotFound, longPoll("T", 0)) // which asks for longer than the test's patience
	if took := time.Since(began); took < shortSuspend {
		t.Errorf("the pull came back after %v: its client would spin", took)
	}
}

func TestReadLimits(t *testing.T) {
	t.Parallel()
	c := dial(t, startClassic(t, func(s *store.Options, o *options) {
		s.Read, o.UniqueKeyQueryCount = store.ReadOptions{HotCount: 70, HotBytes: 2 << 20, MaxQueryCount: 66}, 3
	}))
	for range 80 {
		c.ok(sendReq("T", strings.Repeat("x", 10_000), "properties", "UNIQ_KEY\x01U"))
	}
	query := func(unique bool) *remoting.Command {
		return request(remoting.QueryMessage, "topic", "T", "key", "U", "maxNum", 100, "_UNIQUE_KEY_QUERY", unique)
	}
	for want, req := range map[int]*remoting.Command{
		70: pullReq("T", 0, "maxMsgNums", 100), 2: pullReq("T", 0, "maxMsgBytes", 25_000), 66: query(false), 3: query(true),
	} {
		if got := len(messages(t, c.ok(req))); got != want {
			t.Errorf("request %d gave %d messages, want %d", req.Code, got, want)
		}
	}
}

func TestColdReadersAreSentToAReplica(t *testing.T) {
	t.Parallel()
	for _, slaveRead := range []bool{true, false} {
		g := startGroup(t, func(s *store.Options, o *options) {
			s.Read, o.SlaveRead = store.ReadOptions{HotMemoryPercent: -1, ColdCount: 2}, slaveRead
		})
		leader, _ := g.roles()
		c := dial(t, leader)
		for range 3 {
			c.ok(sendReq("T", "x"))
		}
		resp := c.ok(pullReq("T", 0), "nextBeginOffset", 2)
		id := must(strconv.Atoi(resp.Get("suggestWhichBrokerId")))(t)
		addr := decode[route](t, c.ok(request(remoting.GetRoute, "topic", "T"))).BrokerDatas[0].Addrs[id]
		if addr == "" || (addr != leader.addr) != slaveRead {
			t.Errorf("with slaveReadEnable %t the pull suggests id %d, at %q; the leader is at %s", slaveRead, id, addr, leader.addr)
		}
		c.want(remoting.PullNotFound, pullReq("T", 3), "suggestWhichBrokerId", 0)
	}
}

func TestLoneReplicaChecksOffsetsOnlyIfTold(t *testing.T) {
	t.Parallel()
	for check, want := range map[bool]int32{true: remoting.PullOffsetMoved, false: remoting.ServiceNotAvailable} {
		leader, followers := startGroup(t, func(_ *store.Options, o *options) { o.OffsetCheckInSlave = check }).roles()
		dial(t, leader).ok(sendReq("T", "x"))
		lone := followers[0]
		testutil.Eventually(t, "the follower has the topic", func() bool { return lone.hasTopic("T") })
		lone.stop()
		followers[1].stop()
		leader.stop()
		lone.opts.Limits.LeaderWait = 10 * time.Millisecond
		lone.start()
		c := dial(t, lone)
		c.want(want, pullReq("T", 5))
		c.want(remoting.ServiceNotAvailable, pullReq("Unknown", 5))
		c.ok(request(remoting.GetTopicStats, "topic", "T"))
		c.want(remoting.ServiceNotAvailable, request(remoting.GetTopicStats, "topic", "Unknown"))
		c.want(remoting.ServiceNotAvailable, request(remoting.DeleteTopic, "topic", "T"))
	}
}
