package clientport

import (
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

func resetGrace(d time.Duration) setting {
	return func(_ *store.Options, o *options) { o.Limits.ResetGrace = d }
}

func consumerHeartbeat(id, old, now string) *remoting.Command {
	req := heartbeatReq(id, "T", "TAG", "*")
	return withBody(req, strings.Replace(string(req.Body), old, now, 1))
}

func pushPull(offset, commit int) *remoting.Command {
	return longPoll("T", offset, "sysFlag", remoting.PullSuspend|remoting.PullCommitOffset, "commitOffset", commit)
}

func commitTo(offset int) *remoting.Command { return offsetReq(setOffset, "T", "commitOffset", offset) }

// consumedThree returns a member of g that has consumed all three messages of T, and a tool.
func consumedThree(t *testing.T, n, writer *node, heartbeat *remoting.Command) (*callee, *client) {
	c := dialCallee(t, n)
	for _, body := range []string{"a", "b", "c"} {
		c.ok(sendReq("T", body))
	}
	c.ok(heartbeat)
	c.ok(commitTo(3))
	n.await("T", 3)
	writer.awaitMembers(1)
	return c, dial(t, writer)
}

func (n *node) awaitReset(pending bool) {
	n.t.Helper()
	testutil.Eventually(n.t, "the reset has begun or ended", func() bool { return n.offsets().Pending(firstQueue).Reset != 0 == pending })
}

func TestResetUnderAPushConsumer(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		c, tool := consumedThree(t, n, writer, heartbeatReq("a", "T", "TAG", "*"))
		parked := c.start(pushPull(3, 3))
		n.awaitParked(1)
		answer := tool.ok(resetReq("queueId", 0, "offset", 1))
		notice := check(t, receive(t, c.requests), remoting.ResetClientOffsets, "topic", "T", "group", "g", "isForce", true)
		if want := `{"offsetTable":{{"brokerName":"broker-a","queueId":0,"topic":"T"}:1}}`; string(notice.Body) != want || string(answer.Body) != want {
			t.Errorf("the consumer got %s and the tool %s", notice.Body, answer.Body)
		}
		check(t, receive(t, parked), remoting.SystemBusy)

		c.ok(commitTo(3))
		c.want(remoting.SystemBusy, pushPull(2, 2))
		c.want(remoting.SystemBusy, pushPull(1, 3))
		tool.ok(offsetReq(getOffset, "T"), "offset", 1)
		c.ok(commitTo(3)) // that the tool knows does not make the consumer know
		tool.ok(offsetReq(getOffset, "T"), "offset", 1)

		wantBodies(t, c.ok(pushPull(1, 1)), "b c")
		c.ok(commitTo(2))
		tool.ok(offsetReq(getOffset, "T"), "offset", 2)
		n.awaitReset(false)
	}, resetGrace(time.Hour))
}

func TestARepeatedResetIsAnnouncedOnce(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		c, tool := consumedThree(t, n, writer, heartbeatReq("a", "T", "TAG", "*"))
		for _, offset := range []int{1, 1, 2} {
			tool.ok(resetReq("queueId", 0, "offset", offset))
		}
		for _, want := range []string{":1}}", ":2}}"} {
			if notice := receive(t, c.requests); !strings.HasSuffix(string(notice.Body), want) {
				t.Errorf("the consumer got %s, want the end %s", notice.Body, want)
			}
		}
	})
}

func TestResetMovesAConsumerThatTakesNoNotice(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		c, tool := consumedThree(t, n, writer, consumerHeartbeat("a", "PASSIVELY", "ACTIVELY"))
		lite := func(offset int) *remoting.Command {
			req := pullReq("T", offset, "commitOffset", 0)
			req.Code = remoting.LitePullMessage
			return req
		}
		for _, next := range []int{0, 2} { // it follows, and then it seeks elsewhere
			tool.ok(resetReq())
			n.awaitReset(true)
			c.want(remoting.PullOffsetMoved, lite(3), "nextBeginOffset", 0, "maxOffset", 3)
			c.ok(commitTo(3))
			tool.ok(offsetReq(getOffset, "T"), "offset", 0)
			c.ok(lite(next), "nextBeginOffset", 3)
			n.awaitReset(false)
		}
		if len(c.requests) > 0 {
			t.Errorf("a pull consumer was sent request %d", (<-c.requests).Code)
		}
	}, resetGrace(time.Hour))
}

func TestResetOutlivesItsLeaderAndItsNotice(t *testing.T) {
	t.Parallel()
	g := startGroup(t, resetGrace(50*time.Millisecond))
	leader, followers := g.roles()
	c, tool := consumedThree(t, followers[0], leader, heartbeatReq("a", "T", "TAG", "*"))
	tool.ok(resetReq())
	leader.stop()
	leader, _ = g.roles()
	c.ok(commitTo(3))
	followers[0].awaitReset(true)
	testutil.Eventually(t, "the consumer is moved", func() bool {
		resp := c.call(pushPull(3, 3))
		return resp.Code == remoting.PullOffsetMoved && resp.Get("nextBeginOffset") == "0"
	})
	c.ok(offsetReq(getOffset, "T"), "offset", 0)
	c.ok(commitTo(1))
	dial(t, leader).ok(offsetReq(getOffset, "T"), "offset", 1)
}

func TestBroadcastConsumersAreToldAndNotHeld(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		tool := dial(t, writer)
		tool.ok(sendReq("T", "a"))
		tool.ok(withBody(request(remoting.CreateGroup), `{"groupName":"g"}`))
		n.await("T", 1)
		members := []*callee{dialCallee(t, n), dialCallee(t, writer)}
		for i, c := range members {
			c.ok(consumerHeartbeat(string(rune('a'+i)), "CLUSTERING", "BROADCASTING"))
		}
		writer.awaitMembers(2)
		tool.ok(resetReq("timestamp", -1))
		for _, c := range members {
			check(t, receive(t, c.requests), remoting.ResetClientOffsets)
			wantBodies(t, c.ok(pullReq("T", 0, "sysFlag", 0)), "a")
		}
	})
}

func TestRunningConsumerStartsARecreatedTopicFromItsBeginning(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		c, tool := consumedThree(t, n, writer, heartbeatReq("a", "T", "TAG", "*"))
		parked := c.start(pushPull(3, 3))
		n.awaitParked(1)
		tool.ok(request(remoting.DeleteTopic, "topic", "T"))
		tool.ok(sendReq("T", "new"))
		testutil.Eventually(t, "the new queue is here", func() bool { _, end := n.store.Offsets("T", 0); return end == 1 })
		c.want(remoting.PullOffsetMoved, pushPull(3, 3), "nextBeginOffset", 0)
		for range 3 {
			tool.ok(sendReq("T", "new"))
		}
		check(t, receive(t, parked), remoting.PullOffsetMoved, "nextBeginOffset", 0)
	})
}

func TestRunningConsumerFollowsAnExpiredQueueBackToItsStart(t *testing.T) {
	t.Parallel()
	n := startClassic(t, resetGrace(time.Nanosecond), func(s *store.Options, _ *options) {
		s.SegmentSize, s.Retention = 128<<10, store.RetentionOptions{MaxAge: time.Nanosecond, Interval: time.Hour, SegmentPause: -1}
	})
	c, tool := consumedThree(t, n, n, heartbeatReq("a", "T", "TAG", "*"))
	for range 10 {
		tool.ok(sendReq("Busy", strings.Repeat("x", 30_000)))
	}
	testutil.Eventually(t, "T's messages are deleted", func() bool {
		tool.ok(request(remoting.DeleteExpiredLog))
		low, _ := n.store.Offsets("T", 0)
		return low == 3
	})
	tool.ok(request(remoting.CleanExpiredQueues), "count", 1)
	for range 5 {
		tool.ok(sendReq("T", "new"))
	}
	c.ok(commitTo(3))
	c.want(remoting.PullOffsetMoved, pushPull(3, 3), "nextBeginOffset", 0)
	c.ok(offsetReq(getOffset, "T"), "offset", 0)
}
