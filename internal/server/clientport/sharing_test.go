package clientport

import (
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/schema"
	"dlnode/internal/base/testutil"
	"dlnode/internal/broker/consumers"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

func sql(expression string) subscription {
	return subscription{Topic: "T", Type: sqlType, Expression: expression}
}

func TestQueuesGoToTheMembersThatTakeEverything(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		dial(t, n).ok(topicReq("T", 1))
		old := newMember(t, n, "old", tags("paid")).join()
		receive(t, old.notices)
		wide := newMember(t, n, "wide", tags("refund || paid")).join()
		receive(t, old.notices)
		wantEqual(t, "owners", old.owners(), "wide")

		// The old member has not rebalanced yet.
		sendTagged(n, 0, "paid", "other", "refund", "paid")
		wantEqual(t, "what the old member gets", old.drain(0), "paid")
		wantEqual(t, "the group's offset", old.start(0), 2)
		wantEqual(t, "what the new member gets", wide.drain(0), "refund paid")

		old.subscribe(tags("paid||refund")).join()
		wantEqual(t, "owners once they agree", old.owners(), "old wide")
		wide.subscribe(tags("paid || refund"), subscription{Topic: "U"}).join()
		wantEqual(t, "owners when one has a topic more", old.owners(), "wide")
	})
}

func TestQueueWaitsAtAMessageThatOnlyAnotherMemberTakes(t *testing.T) {
	for name, subs := range map[string][2]subscription{
		"tags":         {tags("a"), tags("b")},
		"sql":          {sql("TAGS = 'a'"), sql("TAGS = 'b'")},
		"tags and sql": {tags("a"), sql("TAGS = 'b'")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			leader, followers := startGroup(t, withSQL).roles()
			n := followers[0]
			dial(t, n).ok(topicReq("T", 1))
			a, b := newMember(t, n, "A", subs[0]).join(), newMember(t, followers[1], "B", subs[1]).join()
			wantEqual(t, "owners", a.owners(), "A B")
			sendTagged(n, 0, "a", "neither", "b", "a")
			wantEqual(t, "what A gets", a.drain(0), "a")
			wantEqual(t, "the group's offset", a.start(0), 2)

			parked := a.client.start(a.pullReq(0, 2, "sysFlag", remoting.PullSuspend, "suspendTimeoutMillis", 60_000))
			a.sync()
			select {
			case resp := <-parked:
				t.Fatalf("the pull did not wait: code %d", resp.Code)
			default:
			}
			b.leave(leader)
			wantEqual(t, "what A gets once B has left", bodies(t, receive(t, parked)), "a")
		})
	}
}

func TestParkedPullJudgesAgainWhatItHasPassed(t *testing.T) {
	n := startClassic(t)
	dial(t, n).ok(topicReq("T", 1))
	old := newMember(t, n, "old", tags("paid")).join()
	parked := old.client.start(old.pullReq(0, 0, "sysFlag", remoting.PullSuspend, "suspendTimeoutMillis", 2000))
	old.sync()
	sendTagged(n, 0, "refund")
	newMember(t, n, "wide", tags("*")).join()
	sendTagged(n, 0, "paid")
	check(t, receive(t, parked), remoting.PullNotFound, "nextBeginOffset", 0)
}

func TestPullIsNeverServedWithAnotherMembersFilter(t *testing.T) {
	n := startClassic(t)
	sendTagged(n, 0, "a", "b")
	a, b := newMember(t, n, "A", tags("a")).join(), newMember(t, n, "B", tags("b")).join()
	// A pull comes before the heartbeat on a new connection. A's client would drop B's messages.
	wantEqual(t, "what A's version gets", bodies(t, dial(t, n).ok(a.pullReq(0, 0))), "a")
	a.want(remoting.SubscriptionNotLatest, b.pullReq(0, 0)) // A has taken a new version, which B happens to have
	a.leave(n)
	dial(t, n).want(remoting.SubscriptionNotLatest, a.pullReq(0, 0))
	wantEqual(t, "what B's version gets", bodies(t, dial(t, n).ok(b.pullReq(0, 0))), "b")
}

func TestPullConsumersThatDeclareEverythingDoNotWaitForEachOther(t *testing.T) {
	n := startClassic(t)
	sendTagged(n, 0, "b", "a")
	var m *pushMember
	for _, id := range []string{"A", "B"} {
		m = newMember(t, n, id, tags("*"))
		m.data.Type, m.data.Subscriptions[0].Version = "CONSUME_ACTIVELY", 0
		m.join()
	}
	wantEqual(t, "what it gets", bodies(t, m.ok(pullReq("T", 0, "subscription", "a"))), "a")
	m.ok(offsetReq(remoting.UpdateConsumerOffset, "T", "commitOffset", 2))
	if filters := n.offsets().History(firstQueue).At(0, 0); filters != nil {
		t.Fatalf("the history claims the filter %v", filters)
	}
}

func TestMemberWithoutSubscriptionsIsNoProblem(t *testing.T) {
	n := startClassic(t)
	m := newMember(t, n, "A") // as a lite pull consumer that was assigned its queues
	m.ok(withBody(request(remoting.CreateGroup), `{"groupName":"g","consumeBroadcastEnable":false}`))
	if found := describe(m.join().client).Problems; found != nil {
		t.Fatalf("it has the problems %v", found)
	}
}

func TestFilterOutlivesTheNodeThatItsMemberCameThrough(t *testing.T) {
	for _, lost := range []string{"leader", "follower"} {
		t.Run(lost, func(t *testing.T) {
			t.Parallel()
			g := startGroup(t, func(_ *store.Options, o *options) { o.Limits.Rejoin = time.Hour })
			leader, followers := g.roles()
			gone, n := map[string]*node{"leader": leader, "follower": followers[0]}[lost], followers[1]
			dial(t, n).ok(topicReq("T", 1))
			a := newMember(t, n, "A", tags("a")).join()
			newMember(t, gone, "B", tags("b")).join()
			gone.stop()
			leader, _ = g.roles()
			testutil.Eventually(t, "the leader knows A alone", func() bool { return strings.Join(leader.clientIDs(), " ") == "A" })
			sendTagged(n, 0, "a", "b", "a")
			wantEqual(t, "what A gets", a.drain(0), "a")
			wantEqual(t, "what B gets when it is back", newMember(t, n, "B", tags("b")).join().drain(0), "b")
		})
	}
}

func TestFilterOutlivesABrokenConnection(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		dial(t, n).ok(topicReq("T", 1))
		a := newMember(t, n, "A", tags("a")).join()
		newMember(t, n, "B", tags("b")).join().Close()
		testutil.Eventually(t, "the leader knows A alone", func() bool { return strings.Join(writer.clientIDs(), " ") == "A" })
		a.ok(offsetReq(remoting.UpdateConsumerOffset, "T", "commitOffset", 0)) // which follows any change of the group's record
		sendTagged(n, 0, "a", "b", "a")
		wantEqual(t, "what A gets", a.drain(0), "a")
		wantEqual(t, "what B gets when it is back", newMember(t, n, "B", tags("b")).join().drain(0), "b")
	}, func(_ *store.Options, o *options) { o.Limits.Rejoin = time.Hour })
}

func TestFilterOfAMemberThatStaysAwayLapses(t *testing.T) {
	n := startClassic(t, func(_ *store.Options, o *options) { o.Limits.Rejoin = 100 * time.Millisecond })
	sendTagged(n, 0, "b", "a")
	newMember(t, n, "B", tags("b")).join()
	n.stop()
	n.start()
	a := newMember(t, n, "A", tags("a")).join()
	testutil.Eventually(t, "A passes B's message", func() bool { return a.drain(0) == "a" })
}

func TestEachCauseOfABadDivisionIsNamed(t *testing.T) {
	commit := func(m *pushMember) { m.ok(offsetReq(remoting.UpdateConsumerOffset, "T", "commitOffset", 0)) }
	for cause, spoil := range map[consumers.Cause]func(n *node, a *pushMember){
		consumers.DifferentFilters: func(n *node, _ *pushMember) { newMember(n.t, n, "B", tags("b")).join() },
		consumers.DifferentTopics:  func(n *node, _ *pushMember) { newMember(n.t, n, "B", subscription{Topic: "U"}).join() },
		consumers.SharedClientID:   func(n *node, _ *pushMember) { newMember(n.t, n, "A", tags("*")).join() },
		consumers.Refused:          func(n *node, _ *pushMember) { newMember(n.t, n, "B", sql("a = 1")).join() },
		consumers.MixedModels: func(n *node, a *pushMember) {
			b := newMember(n.t, n, "B", tags("*"))
			b.data.Model = "BROADCASTING"
			wantEqual(n.t, "owners", b.join().owners(), "A")
		},
		consumers.UnservedQueue: func(n *node, _ *pushMember) { sendTagged(n, 1, "x") },
		consumers.ContestedQueue: func(n *node, a *pushMember) {
			b := newMember(n.t, n, "B", tags("*")).join()
			for range 3 {
				commit(a)
				commit(b)
			}
		},
		consumers.UnreadableQueue: func(n *node, a *pushMember) {
			a.ok(topicReq("T", 2, "perm", schema.PermWrite))
			sendTagged(n, 0, "x")
		},
	} {
		t.Run(string(cause), func(t *testing.T) {
			t.Parallel()
			var log warnings
			leader, followers := startGroup(t, log.collect, func(_ *store.Options, o *options) {
				o.Limits.Unserved, o.Limits.Rejoin = 200*time.Millisecond, time.Second
			}).roles()
			n := followers[0]
			dial(t, n).ok(topicReq("T", 2))
			a := newMember(t, n, "A", tags("*")).join()
			newMember(t, leader, "A", a.data.Subscriptions...).join() // as a stock client has a connection to each node
			if found := describe(a.client).Problems; found != nil {
				t.Fatalf("a sound group has the problems %v", found)
			}
			if cause == consumers.SharedClientID {
				n = leader
			}
			spoil(n, a)
			testutil.Eventually(t, "the cause is named, and no other", func() bool {
				found := describe(a.client).Problems
				return len(found) == 1 && found[0].Cause == cause && len(leader.broker.GroupProblems()["g"]) == 1
			})
			testutil.Eventually(t, "it is logged", func() bool { return log.count("group=g cause="+string(cause)) == 1 })
		})
	}
}
