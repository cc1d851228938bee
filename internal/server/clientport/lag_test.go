package clientport

import (
	"strings"
	"testing"

	"dlnode/internal/base/record"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// wantLag holds every reader of lag to one figure.
func wantLag(t *testing.T, n *node, want int64) {
	t.Helper()
	c := dial(t, n)
	var backlogs, stats int64
	for l := range n.broker.Backlogs() {
		backlogs += l.Lag()
	}
	for _, q := range must(remoting.ParseOffsetTable[remoting.Progress](c.ok(request(remoting.GetConsumeStats, "consumerGroup", "g")).Body))(t) {
		stats += q.Value.Lag
	}
	sum := func(lags map[string]int64) (total int64) {
		for _, lag := range lags {
			total += lag
		}
		return total
	}
	visitor := must(n.broker.Visit("", ""))(t)
	defer visitor.Close()
	got := [4]int64{backlogs, stats, sum(describe(c).Lags), sum(visitor.Lags()["g"])}
	wantEqual(t, "lag by the metric, group lag, group list and the console", got, [4]int64{want, want, want, want})
}

func TestLagIsWhatAGroupStillHasToRead(t *testing.T) {
	n := startClassic(t)
	admin := dial(t, n)
	admin.ok(topicReq("T", 4))
	m := newMember(t, n, "a", tags("*")).join()
	for queue := range 4 {
		sendTagged(n, queue, "x", "y")
	}
	wantLag(t, n, 8) // before its first commit
	m.drain(0)
	wantLag(t, n, 6)
	admin.ok(sendReq(record.RetryPrefix+"g", "again"))
	wantLag(t, n, 7)

	// A store may hold a topic that was shrunk over its messages.
	shrunk := store.MetaChange{Table: topicsTable, Key: "T", Value: `{"readQueueNums":2,"writeQueueNums":2,"perm":6}`}
	if err := n.store.UpdateMeta(t.Context(), shrunk); err != nil {
		t.Fatal(err)
	}
	wantLag(t, n, 7)

	m.leave(n)
	admin.ok(request(remoting.DeleteGroup, "groupName", "g")) // which leaves its offsets, as mqadmin does
	for l := range n.broker.Backlogs() {
		t.Fatalf("a deleted group has the backlog %+v", l)
	}
}

func TestReadQueuesStayWhileTheyHaveUnreadMessages(t *testing.T) {
	everywhere(t, func(t *testing.T, n, _ *node) {
		admin := dial(t, n)
		refused := func(want string) {
			t.Helper()
			if remark := admin.want(remoting.SystemError, topicReq("T", 2)).Remark; !strings.Contains(remark, want) {
				t.Fatalf("the refusal is %q, want %q in it", remark, want)
			}
		}
		admin.ok(topicReq("T", 4))
		sendTagged(n, 2, "x")
		admin.ok(topicReq("T", 3))
		refused("queue 2 of topic T has 1 messages that no group has read")
		m := newMember(t, n, "a", tags("*")).join()
		refused("group g has 1 unread messages in queue 2")
		admin.ok(topicReq("T", 3, "writeQueueNums", 2))
		m.drain(2)
		admin.ok(topicReq("T", 2))
	})
}
