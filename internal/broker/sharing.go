package broker

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"dlnode/internal/base/fault"
	"dlnode/internal/base/filter"
	"dlnode/internal/broker/consumers"
)

// A groupView is a consumer group as this node's connections show it. It never changes.
type groupView struct {
	members   []consumers.Member
	filters   map[string][]filter.Filter // of the sharing members, by topic
	owners    []string
	conflicts consumers.Problems
	changed   time.Time // when it was made, which follows each change of the members
}

var emptyGroup = new(groupView)

// view is quick while the group stays as it is.
func (g *groupTable) view(group string) *groupView {
	if v, ok := g.views.Load(group); ok {
		return v.(*groupView)
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
	v := &groupView{changed: time.Now()}
	for _, o := range processes(g.members[group], g.balanced) {
		v.members = append(v.members, g.member(o.membership, group))
		group = o.groups[group].data.Group // the caller's string may point into a request
	}
	if v.members == nil {
		return emptyGroup
	}
	v.filters, v.owners, v.conflicts = consumers.FiltersByTopic(v.members), consumers.Owners(v.members), consumers.Conflicts(v.members)
	g.views.Store(group, v)
	return v
}

// names returns the groups that have members.
func (g *groupTable) names() []string {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return slices.Collect(maps.Keys(g.members))
}

// processes returns one connection of each process, in the order of their client ids.
//
// A process has a connection to each node, or behind a balancer one in all. So two connections
// to one node with the same client id are two processes. Of the nodes that a client is connected
// to, this one counts, or else the one that it last sent a heartbeat to.
func processes(conns map[*conn]*membership, balanced bool) (all []online) {
	for c, m := range conns {
		all = append(all, online{membership: m, conn: c})
	}
	slices.SortFunc(all, func(a, b online) int {
		return cmp.Or(cmp.Compare(a.clientID, b.clientID), a.hops()-b.hops(), b.at.Compare(a.at))
	})
	var first online
	return slices.DeleteFunc(all, func(o online) bool {
		if first.conn == nil || first.clientID != o.clientID {
			first = o
			return false
		}
		return !balanced && (o.conn.forwarded != first.conn.forwarded || o.conn.via != first.conn.via)
	})
}

func (g *groupTable) member(m *membership, group string) consumers.Member {
	c := m.groups[group]
	member := consumers.Member{ID: m.clientID, Broadcast: c.broadcasts(), Push: c.pushes(), Start: c.start(m.sender), Filters: map[string]filter.Filter{}}
	for _, topic := range slices.Sorted(maps.Keys(c.filters)) {
		if err := g.usable(c.filters[topic]); err != nil {
			member.Refused = cmp.Or(member.Refused, err)
		} else {
			member.Filters[topic] = c.filters[topic].Filter
		}
	}
	return member
}

func (c *consumer) pushes() bool { return c.data.Type == "CONSUME_PASSIVELY" }

// sameAs reports whether two heartbeats say the same of a consumer, but for the versions of its subscriptions.
func (c *consumer) sameAs(other *consumer) bool {
	return c.broadcasts() == other.broadcasts() && maps.EqualFunc(c.filters, other.filters, func(a, b topicFilter) bool { return a.Spec == b.Spec })
}

// loggable returns the members of a group as its record is to have them: the sharing ones, without their retry topic.
func (b *Broker) loggable(group string) (members []consumers.Member) {
	if _, _, err := b.group(group); err != nil || toolGroup(group) {
		return nil
	}
	for _, m := range consumers.Sharing(b.groups.view(group).members) {
		m.Filters = maps.Clone(m.Filters)
		if delete(m.Filters, retryPrefix+group); len(m.Filters) > 0 {
			members = append(members, m)
		}
	}
	return members
}

// bringsNewFilter reports whether a heartbeat has a subscription that this replica's log lacks, and should have.
func (b *Broker) bringsNewFilter(m *membership) bool {
	for group, c := range m.all() {
		if _, _, err := b.group(group); err != nil || toolGroup(group) || c.broadcasts() {
			continue
		}
		logged := b.logged.get(group)
		for topic, f := range c.filters {
			if topic != retryPrefix+group && b.usable(f) == nil && !slices.ContainsFunc(logged.filters[topic], f.Same) {
				return true
			}
		}
	}
	return false
}

// onlyFilter reports whether f is the one filter for a topic that the group's members have, and have lately had.
func (b *Broker) onlyFilter(group, topic string, f filter.Filter) bool {
	logged := b.logged.get(group)
	if left := logged.Topics[topic].FilterLeft; fault.Now().Sub(time.UnixMilli(left)) < b.opts.heartbeatLimit {
		return false
	}
	return !slices.ContainsFunc(slices.Concat(logged.filters[topic], b.groups.view(group).filters[topic]), func(other filter.Filter) bool { return !f.Same(other) })
}

// guardOf returns the filters of a group's other members that a pull must not outrun. It takes them
// from the log, which has those of every node, and from this node, which may know newer ones.
func (b *Broker) guardOf(p *pull) (guard consumers.Guard) {
	if p.filter.TakesAll() || p.broadcast {
		return nil
	}
	guard = guard.Add(b.logged.get(p.get.Group).filters[p.get.Topic], p.filter, p.declared)
	return guard.Add(b.groups.view(p.get.Group).filters[p.get.Topic], p.filter, p.declared)
}
