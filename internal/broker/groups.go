package broker

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"dlnode/internal/remoting"
)

// groupTable knows which connections are in which consumer and producer group.
// It is not replicated. A follower repeats the heartbeats that it gets to the
// leader, whose list is the one that all clients are given.
type groupTable struct {
	notifies func(group string) bool // whether its members are told of changes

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

// clients returns each client of one of g's rosters once, in the order of their ids. Of a
// client's connections it takes its own before a follower's, and then the last heard.
func (g *groupTable) clients(r *roster, name string) (all []online) {
	g.mu.RLock()
	for c, m := range (*r)[name] {
		all = append(all, online{m, c, c.access.lastMember().AccessKey()})
	}
	g.mu.RUnlock()
	hops := func(o online) int {
		if o.conn.forwarded {
			return 1
		}
		return 0
	}
	slices.SortFunc(all, func(a, b online) int {
		return cmp.Or(cmp.Compare(a.clientID, b.clientID), cmp.Compare(a.account, b.account), hops(a)-hops(b), b.at.Compare(a.at))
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
		if m.all()[group] != nil {
			continue
		}
		if g.members.remove(group, c); !g.has(group, old.clientID) {
			g.notify(group)
		}
	}
	for group, now := range m.all() {
		var changed bool
		if before := old.all()[group]; before == nil {
			changed = !g.has(group, m.clientID)
		} else {
			sameTopics := maps.EqualFunc(before.filters, now.filters, func(_, _ topicFilter) bool { return true })
			changed = old.clientID != m.clientID || !sameTopics
		}
		if g.members.add(group, c, m); changed {
			g.notify(group)
		}
	}
	return old
}

// has reports whether a client is in a group. It may be through several
// connections: its own, and its followers' upstreams.
func (g *groupTable) has(group, clientID string) bool {
	for _, m := range g.members[group] {
		if m.clientID == clientID {
			return true
		}
	}
	return false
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

func (g *groupTable) clientIDs(group string) (ids []string) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, m := range g.members[group] {
		ids = append(ids, m.clientID)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// sharesQueues reports whether a group has a member that keeps its offsets on the broker.
func (g *groupTable) sharesQueues(group string) bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, m := range g.members[group] {
		if !m.groups[group].broadcasts() {
			return true
		}
	}
	return false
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

// newestFilter returns the latest subscription to a topic among a group's members.
func (g *groupTable) newestFilter(group, topic string) (newest topicFilter, found bool) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, m := range g.members[group] {
		if f, ok := m.groups[group].filters[topic]; ok && (!found || f.version > newest.version) {
			newest, found = f, true
		}
	}
	return newest, found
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
	ids := j.c.b.groups.clientIDs(group)
	if len(ids) == 0 {
		return failure(fmt.Errorf("group %s has no consumer online", group))
	}
	return &remoting.Command{Body: toJSON(map[string][]string{"consumerIdList": ids})}
})}
