package clientport

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
	"dlnode/internal/broker"
	"dlnode/internal/broker/consumers"
	"dlnode/internal/server/remoting"
)

// A pushMember makes the requests of a stock push consumer of group g.
type pushMember struct {
	*client
	id   string
	data consumerData
}

var subVersions atomic.Int64

func tags(expression string) subscription {
	return subscription{Topic: "T", Type: "TAG", Expression: expression}
}

func newMember(t testing.TB, n *node, id string, subs ...subscription) *pushMember {
	m := &pushMember{dial(t, n), id, consumerData{Group: "g", Type: "CONSUME_PASSIVELY", Model: "CLUSTERING", From: "CONSUME_FROM_LAST_OFFSET"}}
	return m.subscribe(subs...)
}

func (m *pushMember) subscribe(subs ...subscription) *pushMember {
	for i := range subs {
		subs[i].Version = subVersions.Add(1)
	}
	m.data.Subscriptions = subs
	return m
}

func (m *pushMember) from(where string) *pushMember {
	m.data.From = where
	return m
}

// join returns once the leader knows the member.
func (m *pushMember) join() *pushMember {
	m.t.Helper()
	m.ok(withBody(request(remoting.Heartbeat), toJSON(heartbeatBody{ClientID: m.id, Consumers: []consumerData{m.data}})))
	m.call(offsetReq(remoting.QueryConsumerOffset, "T", "queueId", 1023))
	return m
}

// leave returns once the log no longer has the member.
func (m *pushMember) leave(nodes ...*node) {
	m.t.Helper()
	m.ok(request(remoting.UnregisterClient, "clientID", m.id, "consumerGroup", "g"))
	m.Close()
	for _, n := range nodes {
		testutil.Eventually(m.t, m.id+" has left", func() bool {
			return !slices.Contains(consumers.IDs(n.offsets().Record("g").Members), m.id) && !slices.Contains(n.clientIDs(), m.id)
		})
	}
}

func (m *pushMember) owners() string {
	m.t.Helper()
	return strings.Join(decode[struct{ ConsumerIDList []string }](m.t, m.ok(request(remoting.GetConsumerList, "consumerGroup", "g"))).ConsumerIDList, " ")
}

func (m *pushMember) pullReq(queue int, offset int64, pairs ...any) *remoting.Command {
	return pullReq("T", int(offset), append([]any{"queueId", queue, "sysFlag", 0, "subVersion", m.data.Subscriptions[0].Version}, pairs...)...)
}

// start returns where the member begins in a queue, or -1 if that is left to it.
func (m *pushMember) start(queue int) int64 {
	m.t.Helper()
	resp := m.call(offsetReq(remoting.QueryConsumerOffset, "T", "queueId", queue))
	if resp.Code == remoting.QueryNotFound {
		return -1
	}
	return must(check(m.t, resp, remoting.Success).Int("offset"))(m.t)
}

// drain consumes a queue of T as far as it is let, commits, and returns the bodies.
func (m *pushMember) drain(queue int) string {
	m.t.Helper()
	var got []string
	offset := m.start(queue)
	for before := int64(-1); offset != before; {
		resp := m.call(m.pullReq(queue, offset))
		if resp.Code == remoting.Success {
			got = append(got, bodies(m.t, resp))
		} else if resp.Code != remoting.PullRetryImmediately {
			check(m.t, resp, remoting.PullNotFound)
		}
		before, offset = offset, must(resp.Int("nextBeginOffset"))(m.t)
	}
	m.ok(offsetReq(remoting.UpdateConsumerOffset, "T", "queueId", queue, "commitOffset", offset))
	return strings.Join(got, " ")
}

// sendTagged stores a message in a queue of T for each tag, with the tag as its body, and waits until n has them.
func sendTagged(n *node, queue int, tags ...string) {
	n.t.Helper()
	c := dial(n.t, n)
	defer c.Close()
	for _, tag := range tags {
		offset := must(c.ok(sendReq("T", tag, "queueId", queue, "properties", "TAGS"+record.NameEnd+tag)).Int("queueOffset"))(n.t)
		testutil.Eventually(n.t, "the replica has it", func() bool { _, end := n.store.Offsets("T", int32(queue)); return end > offset })
	}
}

func describe(c *client) broker.GroupState {
	c.t.Helper()
	return decode[[]broker.GroupState](c.t, c.ok(withBody(request(remoting.DescribeGroups), `["g"]`)))[0]
}

func wantEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
