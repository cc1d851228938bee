package clientport

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"dlnode/internal/base/schema"
	"dlnode/internal/base/testutil"
	"dlnode/internal/broker"
	"dlnode/internal/broker/members"
	"dlnode/internal/broker/offsets"
)

// What tests look at in a node, beside its answers.

// The names of metadata tables are a stored format.
const (
	topicsTable, groupsTable, deletedTable = schema.TopicsTable, schema.GroupsTable, "deletedTopics"
	offsetsTable, subscriptionsTable       = offsets.TableName, offsets.RecordsTable
	historyTable                           = "filterHistory"
	locksTable, contestedTable             = "locks", "contestedLocks"
)

// The limits and waits that users are promised.
const (
	maxKVValue                        = 8 << 10
	maxClientGroups, maxSubscriptions = 4096, 16384
	laneBudget, parkedBudget          = 8 << 20, 32 << 20
	parkedCost, tagCost               = 4 << 10, 32
	causesPerKind                     = 10
	shortSuspend, slaveGrace          = time.Second, 2 * time.Second
	closeGrace                        = 500 * time.Millisecond
)

const sqlType = "SQL92"

var firstQueue = schema.GroupQueue{Group: "g", Topic: "T"}

func toJSON(v any) []byte { return []byte(schema.Encode(v)) }

// linkWatcher keeps the last link that a node has dialled.
type linkWatcher struct {
	*Dialer
	last atomic.Pointer[link]
}

func (w *linkWatcher) DialLink(ctx context.Context, addr string, c *broker.Client) (broker.Link, error) {
	l, err := w.Dialer.DialLink(ctx, addr, c)
	if err == nil {
		w.last.Store(l.(*link))
	}
	return l, err
}

// clientConnections leaves out those over which other replicas poll.
func (n *node) clientConnections() []*conn {
	return slices.DeleteFunc(n.server.connections(), func(c *conn) bool { return c.client.IsReplica() })
}

func (n *node) connectionsWith(has func(*members.Membership) bool) []*conn {
	return slices.DeleteFunc(n.server.connections(), func(c *conn) bool { return c.client.Membership() == nil || !has(c.client.Membership()) })
}

// clientIDs are those of group g's members.
func (n *node) clientIDs() (ids []string) {
	for _, c := range n.server.connections() {
		if id := c.client.Membership().IDIn("g"); id != "" {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (n *node) producers(group string) []*conn {
	return n.connectionsWith(func(m *members.Membership) bool { return slices.Contains(m.ProducerGroups(), group) })
}

func (n *node) awaitProducers(group string, count int) (conns []*conn) {
	n.t.Helper()
	testutil.Eventually(n.t, fmt.Sprintf("group %s has %d producers", group, count), func() bool {
		conns = n.producers(group)
		return len(conns) == count
	})
	return conns
}

func (n *node) awaitHeartbeats(id string, count int) {
	n.t.Helper()
	testutil.Eventually(n.t, "the heartbeats have arrived", func() bool {
		return len(n.connectionsWith(func(m *members.Membership) bool { return m.ClientID == id })) == count
	})
}

func (n *node) hasTopic(name string) bool {
	_, ok := n.store.Meta(topicsTable, name)
	return ok
}

// offsets reads what the node has stored of its consumers.
func (n *node) offsets() *offsets.Table {
	return &offsets.Table{Options: offsets.Options{Store: n.store, Local: must(offsets.OpenLocal(n.store.LocalMeta, nil))(n.t)}}
}

func (n *node) keepsNoOffsets() bool { return len(n.offsets().Local.State().Offsets) == 0 }

func (n *node) leads() bool {
	_, self, known := n.store.LeaderAddr()
	return known && self
}

func (n *node) leaderless() bool {
	addr, self, known := n.store.LeaderAddr()
	return !known || !self && addr == ""
}
