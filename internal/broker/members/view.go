package members

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"dlnode/internal/base/filter"
	"dlnode/internal/broker/consumers"
)

// A View is a consumer group as this node's connections show it.
type View struct {
	Members   []consumers.Member
	Sharing   []consumers.Member         // those that do not broadcast
	Filters   map[string][]filter.Filter // of those, by topic
	IDs       []string                   // sorted
	Owners    []string                   // the ids among which the queues are divided
	Conflicts consumers.Problems
	Changed   time.Time // when it was made, which follows each change of the members
}

var emptyView = new(View)

// View is quick while the group stays as it is.
func (t *Table) View(group string) *View {
	if v, ok := t.views.Load(group); ok {
		return v.(*View)
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	var all []consumers.Member
	for _, c := range t.processes(group) {
		all = append(all, memberOf(c.ClientID, c.groups[group]))
	}
	if all == nil {
		return emptyView
	}
	v := &View{all, consumers.Sharing(all), consumers.FiltersByTopic(all), consumers.IDs(all), consumers.Owners(all), consumers.Conflicts(all), time.Now()}
	t.views.Store(strings.Clone(group), v) // group may point into a request
	return v
}

// processes returns one connection of each process in a group, in the order of their client ids.
//
// A process has a connection to each node, or behind a balancer one in all. So two connections
// to one node with the same client id are two processes. Of the nodes that a client is connected
// to, this one counts, or else the one that it last sent a heartbeat to.
func (t *Table) processes(group string) (all []Client) {
	for c, m := range t.consuming[group] {
		all = append(all, Client{m, c})
	}
	slices.SortFunc(all, func(a, b Client) int {
		return cmp.Or(cmp.Compare(a.ClientID, b.ClientID), a.Conn.hops()-b.Conn.hops(), b.At.Compare(a.At))
	})
	var first Client
	return slices.DeleteFunc(all, func(c Client) bool {
		if first.Conn == nil || first.ClientID != c.ClientID {
			first = c
			return false
		}
		return !t.opts.Balanced && (c.Conn.Forwarded != first.Conn.Forwarded || c.Conn.Via != first.Conn.Via)
	})
}

func memberOf(id string, c *Consumer) consumers.Member {
	m := consumers.Member{ID: id, Broadcast: c.Broadcast, Push: c.Push, Start: c.Start, Filters: map[string]filter.Filter{}}
	for _, topic := range slices.Sorted(maps.Keys(c.Filters)) {
		if f := c.Filters[topic]; f.Err != nil {
			m.Refused = cmp.Or(m.Refused, f.Err)
		} else {
			m.Filters[topic] = f.Filter
		}
	}
	return m
}
