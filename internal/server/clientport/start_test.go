package clientport

import (
	"testing"

	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// noQueueIsYoung stands for a log in which gigabytes follow each queue's first message.
func noQueueIsYoung(_ *store.Options, o *options) { o.Limits.Young = 1 }

func TestKnownGroupReadsEveryQueueThatItHasNoOffsetInFromItsStart(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		admin := dial(t, n)
		admin.ok(topicReq("T", 2))
		sendTagged(n, 0, "before")
		first := newMember(t, n, "a", tags("*")).join()
		first.leave(n, writer) // before it has committed anything

		admin.ok(topicReq("T", 3))
		for queue := range 3 {
			sendTagged(n, queue, "x", "y")
		}
		wantEqual(t, "lag while it is stopped", describe(admin).Lags["T"], 6)
		second := newMember(t, n, "b", tags("*")).from("CONSUME_FROM_TIMESTAMP").join()
		for queue := range 3 {
			wantEqual(t, "what it gets", second.drain(queue), "x y")
		}
	}, noQueueIsYoung)
}

func TestGroupThatSubscribedBeforeItsTopicExistedMissesNothing(t *testing.T) {
	n := startClassic(t, noQueueIsYoung)
	newMember(t, n, "a", tags("*")).join().leave(n)
	sendTagged(n, 1, "x")
	wantEqual(t, "what it gets", newMember(t, n, "a", tags("*")).join().drain(1), "x")
}

// So it is with a store that has no records of subscriptions, such as one of the Java broker's.
func TestGroupThatHasOnlyOffsetsIsKnownToo(t *testing.T) {
	n := startClassic(t, noQueueIsYoung)
	sendTagged(n, 0, "x")
	sendTagged(n, 1, "y")
	dial(t, n).ok(offsetReq(remoting.UpdateConsumerOffset, "T", "commitOffset", 1))
	m := newMember(t, n, "a", tags("*"))
	wantEqual(t, "start before its heartbeat", m.start(1), 0)
	wantEqual(t, "what it gets", m.join().drain(1), "y")
}

func TestNewGroupBeginsWhereItAsks(t *testing.T) {
	const clientChooses = -1
	for _, c := range []struct {
		from, kind string
		young, old int64
	}{
		{"CONSUME_FROM_FIRST_OFFSET", "CONSUME_PASSIVELY", 0, 0},
		{"CONSUME_FROM_LAST_OFFSET", "CONSUME_PASSIVELY", 0, 2},
		{"CONSUME_FROM_TIMESTAMP", "CONSUME_PASSIVELY", clientChooses, clientChooses},
		{"CONSUME_FROM_LAST_OFFSET", "CONSUME_ACTIVELY", 0, clientChooses}, // as a lite pull consumer says, whatever its setting
	} {
		for age, want := range map[string]int64{"young": c.young, "old": c.old} {
			t.Run(c.from+" "+c.kind+" "+age, func(t *testing.T) {
				t.Parallel()
				var settings []setting
				if age == "old" {
					settings = append(settings, noQueueIsYoung)
				}
				n := startClassic(t, settings...)
				sendTagged(n, 0, "x", "y")
				sendTagged(n, 1, "x", "y")
				m := newMember(t, n, "a", tags("*")).from(c.from)
				m.data.Type = c.kind
				m.join()
				sendTagged(n, 0, "while it starts")
				wantEqual(t, "start", m.start(0), want)
				m.ok(offsetReq(remoting.UpdateConsumerOffset, "T", "commitOffset", 3))
				wantEqual(t, "start in its next queue", m.start(1), want)
				wantEqual(t, "start in an empty queue", m.start(2), 0)
			})
		}
	}
}

func TestStartThatAClientChoseIsKeptFromItsFirstPull(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		sendTagged(n, 0, "before")
		first := newMember(t, n, "a", tags("*")).from("CONSUME_FROM_TIMESTAMP").join()
		wantEqual(t, "start", first.start(0), -1)
		testutil.Eventually(t, "the start is stored", func() bool {
			first.want(remoting.PullNotFound, first.pullReq(0, 1))
			return first.start(0) == 1
		})
		first.leave(n, writer)
		sendTagged(n, 0, "after")
		wantEqual(t, "what its successor gets", newMember(t, n, "b", tags("*")).join().drain(0), "after")
	})
}

func TestDeletionsLeaveNothingOfAGroupsReading(t *testing.T) {
	n := startClassic(t)
	admin := dial(t, n)
	read := func() {
		sendTagged(n, 0, "x")
		m := newMember(t, n, "a", tags("x")).join()
		wantEqual(t, "what it gets", m.drain(0), "x")
		m.leave(n)
		wantEqual(t, "histories", len(n.store.MetaTable(historyTable)), 1)
	}
	read()
	admin.ok(request(remoting.DeleteTopic, "topic", "T"))
	wantEqual(t, "histories", len(n.store.MetaTable(historyTable)), 0)
	wantEqual(t, "topics that the group knows", len(n.offsets().Record("g").Topics), 0)
	read()
	testutil.Eventually(t, "the group can be deleted", func() bool {
		return admin.call(request(remoting.DeleteGroup, "groupName", "g", "removeOffset", true)).Code == remoting.Success
	})
	wantEqual(t, "histories and records", len(n.store.MetaTable(historyTable))+len(n.store.MetaTable(subscriptionsTable)), 0)
}
