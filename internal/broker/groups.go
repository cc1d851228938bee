package broker

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"dlnode/internal/base/wait"
	"dlnode/internal/broker/consumers"
	"dlnode/internal/server/remoting"
)

// groupTable knows which connections are in which consumer and producer group.
// It is not replicated. A follower repeats the heartbeats that it gets to the
// leader, whose list is the one that all clients are given.
type groupTable struct {
	notifies func(group string) bool // whether its members are told of changes
	usable   func(topicFilter) error
	balanced bool          // clients reach the nodes through one address
	changed  chan struct{} // capacity 1; woken when a consumer group changes
	views    sync.Map      // by consumer group, its *groupView until it changes

	mu          sync.RWMutex
	members     roster // by consumer group
	producing   roster // by producer group
	producerIDs roster // producers, by client id
	cost        int64  // of all memberships
}

// roster lists connections by a name.
type roster map[string]map[*conn]*membership

func (r *roster) add(name string, c *conn, m *membership) {
	if *r == nil {
		*r = roster{}
	}
	if (*r)[name] == nil {
		(*r)[name] = map[*conn]*membership{}
	}
	(*r)[name][c] = m
}

func (r *roster) remove(name string, c *conn) {
	if delete((*r)[name], c); len((*r)[name]) == 0 {
		delete(*r, name)
	}
}

// online is a client, and a connection that leads to it.
type online struct {
	*membership
	conn    *conn
	account string // its access key; any account can name any client id
}

func (o online) hops() int {
	if o.conn.forwarded {
		return 1
	}
	return 0
}

// clients returns each client of one of g's rosters once, in the order of their ids. Of a
// client's connections it takes its own before a follower's, and then the last heard.
func (g *groupTable) clients(r *roster, name string) (all []online) {
	g.mu.RLock()
	for c, m := range (*r)[name] {
		all = append(all, online{m, c, c.access.lastMember().AccessKey()})
	}
	g.mu.RUnlock()
	slices.SortFunc(all, func(a, b online) int {
		return cmp.Or(cmp.Compare(a.clientID, b.clientID), cmp.Compare(a.account, b.account), a.hops()-b.hops(), b.at.Compare(a.at))
	})
	return slices.CompactFunc(all, func(a, b online) bool { return a.clientID == b.clientID && a.account == b.account })
}

// producers returns a connection to each client of a producer group. The leader
// knows those of every node.
func (b *Broker) producers(group string) (conns []*conn) {
	for _, o := range b.groups.clients(&b.groups.producing, group) {
		conns = append(conns, o.conn)
	}
	return conns
}

// set replaces a connection's membership, and returns the previous one.
func (g *groupTable) set(c *conn, m *membership) *membership {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.setLocked(c, m)
}

// admit is set, unless all memberships would then cost more than budget.
func (g *groupTable) admit(c *conn, m *membership, budget int64) (*membership, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.cost+m.cost-c.membership.Load().bytes() > budget && !m.empty() {
		return nil, fmt.Errorf("heartbeat: this node's clients have too many groups and subscriptions: they may take %d bytes of memory", budget)
	}
	return g.setLocked(c, m), nil
}

// replace is set, unless the membership is no longer old.
func (g *groupTable) replace(c *conn, old, m *membership) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if c.membership.Load() != old {
		return false
	}
	g.setLocked(c, m)
	return true
}

func (g *groupTable) setLocked(c *conn, m *membership) *membership {
	if m.empty() {
		m = nil
	}
	old := c.membership.Swap(m)
	g.cost += m.bytes() - old.bytes()
	for _, group := range old.producerGroups() {
		g.producing.remove(group, c)
		g.producerIDs.remove(old.clientID, c)
	}
	for _, group := range m.producerGroups() {
		g.producing.add(group, c, m)
		g.producerIDs.add(m.clientID, c, m)
	}
	for group := range old.all() {
		if m.all()[group] == nil {
			g.members.remove(group, c)
			g.noteChange(group, !g.agrees(group, old, c))
		}
	}
	for group, now := range m.all() {
		before := old.all()[group]
		if g.members.add(group, c, m); before == nil {
			g.noteChange(group, !g.agrees(group, m, c))
		} else if old.clientID != m.clientID || !before.sameAs(now) {
			g.noteChange(group, true)
		}
	}
	return old
}

// agrees reports whether a connection other than c has m's client in a group, with the
// same subscriptions. A client has several: its own, and its followers' upstreams.
func (g *groupTable) agrees(group string, m *membership, c *conn) bool {
	for other, theirs := range g.members[group] {
		if other != c && theirs.clientID == m.clientID && theirs.groups[group].sameAs(m.groups[group]) {
			return true
		}
	}
	return false
}

// noteChange follows a change of a group's connections. With rebalance it may have changed who gets which queue.
func (g *groupTable) noteChange(group string, rebalance bool) {
	g.views.Delete(group)
	wait.Wake(g.changed)
	if rebalance {
		g.notify(group)
	}
}

// notify tells a group's members to share its queues out again.
func (g *groupTable) notify(group string) {
	if !g.notifies(group) {
		return
	}
	req := remoting.Command{Code: remoting.ConsumersChanged}
	req.Add("consumerGroup", group)
	for c, m := range g.members[group] {
		req.Encoding = m.encoding
		c.notify(&req)
	}
}

func (g *groupTable) clientIDs(group string) []string { return consumers.IDs(g.view(group).members) }

// sharesQueues reports whether a group has a member that keeps its offsets on the broker.
func (g *groupTable) sharesQueues(group string) bool {
	return len(consumers.Sharing(g.view(group).members)) > 0
}

// subscribers returns the groups in which a member subscribes to a topic, some more than once.
func (g *groupTable) subscribers(topic string) (groups []string) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for group, members := range g.members {
		for _, m := range members {
			if _, ok := m.groups[group].filters[topic]; ok {
				groups = append(groups, group)
			}
		}
	}
	return groups
}

// filtersFor returns the latest subscription to a topic among a group's members, and the one
// that has a version, if all that have it agree. A version is the client's time of subscribing.
// With a client id, only that client's can be exact: members that rebalance together may get equal versions.
func (g *groupTable) filtersFor(group, topic, clientID string, version int64) (newest, exact *topicFilter) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	ambiguous := false
	for _, m := range g.members[group] {
		f, ok := m.groups[group].filters[topic]
		if ok && (newest == nil || f.version > newest.version) {
			newest = &f
		}
		if ok && f.version == version && (clientID == "" || clientID == m.clientID) {
			ambiguous, exact = ambiguous || exact != nil && exact.Spec != f.Spec, &f
		}
	}
	if ambiguous {
		return newest, nil
	}
	return newest, exact
}

func (c *conn) consumerList(req *remoting.Command) error {
	f := fields{req: req}
	if f.group(); f.err != nil {
		return f.err
	}
	c.lane.add(c.newJob(&consumerListJob, req))
	return nil
}

// The Go client takes any error for an empty list and gives up its queues.
var consumerListJob = jobKind{replyCost: 64 << 10, leaderless: unanswered, lead: confirmed(func(j *job) *remoting.Command {
	group := j.req.Get("consumerGroup")
	ids := j.c.b.groups.view(group).owners
	if len(ids) == 0 {
		return failure(fmt.Errorf("group %s has no consumer online", group))
	}
	return &remoting.Command{Body: toJSON(map[string][]string{"consumerIdList": ids})}
})}
