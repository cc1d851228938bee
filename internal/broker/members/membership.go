// Package members knows which clients are in which consumer and producer group.
//
//   - The table is not replicated. A follower repeats the heartbeats that it gets to the
//     leader, whose list is the one that all clients are given.
//   - A Membership and a View never change. They are replaced.
//   - All memberships together stay within a budget of memory.
package members

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"dlnode/internal/base/acl"
	"dlnode/internal/base/filter"
	"dlnode/internal/base/schema"
	"dlnode/internal/broker/consumers"
	"dlnode/internal/broker/refusal"
)

const (
	// MaxClientID is in bytes.
	MaxClientID  = 255
	maxGroupName = 255
	// maxClientGroups bounds a client's consumer groups, and its producer groups.
	maxClientGroups  = 4096
	maxSubscriptions = 16384

	// These are the memory that things take beside their text, in bytes.
	entryCost = 512 // a group or a subscription
	tagCost   = 32
	sqlCost   = 32 // for each byte of an expression, once it is compiled
)

// A Heartbeat is what a client says of itself.
type Heartbeat struct {
	ClientID  string
	Agent     Agent
	Consumers []Consumer
	Producers []string // their groups
	Size      int      // in bytes, as it came
}

// An Agent is a client's library, for tools to show.
type Agent struct {
	Language string
	Version  int32
}

// A Consumer is a client's part in one consumer group.
type Consumer struct {
	Group         string
	Subscriptions []Subscription
	Push          bool // it commits each of its queues every few seconds
	Broadcast     bool // it reads every queue, and keeps its own offsets
	TakesResets   bool // it acts on Notifier.OffsetsReset
	Start         consumers.Start
	// Labels are the protocol's own words for the above, for tools to show.
	Labels struct{ Type, Model, From string }

	// Filters has the compiled subscriptions, by topic. NewMembership sets it.
	Filters map[string]Filter
}

// A Subscription is a consumer's filter for one topic.
type Subscription struct {
	Topic, Expression string
	Type              string // "TAG", which is the default, or "SQL92"
	// Version grows with each change. Stock clients use the time.
	Version     int64
	ClassFilter bool
	// Placeholder marks the "*" of a consumer that names its real filter in each pull.
	Placeholder bool
}

// A Filter is a compiled Subscription. One that cannot be served fails its own
// pulls, not the heartbeat, which speaks for the client's other consumers too.
type Filter struct {
	filter.Filter
	Version     int64
	Placeholder bool
	Cost        int64 // in bytes
	Err         error
}

// Compile parses the subscription. Unless allowSQL is set, SQL cannot be served.
func (s Subscription) Compile(allowSQL bool) Filter {
	f := Filter{Version: s.Version, Placeholder: s.Placeholder}
	var err error
	switch f.Filter, err = filter.Compile(filter.Spec{SQL: s.Type == "SQL92", Expression: s.Expression}); {
	case f.SQL && !allowSQL:
		f.Err = errors.New("this broker does not filter by SQL92: its enablePropertyFilter is off")
	case s.ClassFilter:
		f.Err = errors.New("class filters are not supported")
	case !f.SQL && s.Type != "" && s.Type != "TAG":
		f.Err = fmt.Errorf("%.20q filters are not supported: subscribe by TAG or SQL92", s.Type)
	case err != nil:
		f.Err = refusal.Because(refusal.BadFilter, err)
	}
	if f.SQL && err == nil {
		f.Cost = sqlCost * int64(len(s.Expression))
	}
	for _, tag := range f.Tags {
		f.Cost += int64(len(tag)) + tagCost
	}
	return f
}

// sameAs reports whether two heartbeats say the same of a consumer, but for the versions of its subscriptions.
func (c *Consumer) sameAs(other *Consumer) bool {
	return c.Broadcast == other.Broadcast && maps.EqualFunc(c.Filters, other.Filters, func(a, b Filter) bool { return a.Spec == b.Spec })
}

// A Membership is what a connection's last heartbeat said. The nil one is in no group.
type Membership struct {
	ClientID string
	Agent    Agent
	Caller   acl.Caller // who sent the heartbeat
	At       time.Time

	groups    map[string]*Consumer
	producing []string // sorted
	cost      int64    // in bytes
}

// Check refuses a heartbeat that is past the limits, or has a bad name.
func (hb *Heartbeat) Check() error {
	if len(hb.ClientID) > MaxClientID || hb.ClientID == "" && len(hb.Consumers) > 0 {
		return fmt.Errorf("heartbeat: clientID has %d bytes: want 1 to %d", len(hb.ClientID), MaxClientID)
	}
	subscriptions := 0
	for _, c := range hb.Consumers {
		if err := schema.CheckGroupName(c.Group); err != nil {
			return fmt.Errorf("heartbeat: %w", err)
		}
		subscriptions += len(c.Subscriptions)
	}
	if len(hb.Consumers) > maxClientGroups || len(hb.Producers) > maxClientGroups || subscriptions > maxSubscriptions {
		return fmt.Errorf("heartbeat with %d consumer groups, %d producer groups and %d subscriptions: want at most %d, %[4]d and %d",
			len(hb.Consumers), len(hb.Producers), subscriptions, maxClientGroups, maxSubscriptions)
	}
	for _, group := range hb.Producers {
		// The Go client does not hold these names to a rule, and a producer may have none.
		if len(group) > maxGroupName {
			return fmt.Errorf("heartbeat: producer group has %d bytes: want at most %d", len(group), maxGroupName)
		}
	}
	return nil
}

// NewMembership takes a heartbeat that has passed Check.
func NewMembership(hb *Heartbeat, from acl.Caller, allowSQL bool) *Membership {
	m := &Membership{
		ClientID: hb.ClientID, Agent: hb.Agent, Caller: from, At: time.Now(), groups: map[string]*Consumer{},
		producing: slices.Compact(slices.Sorted(slices.Values(hb.Producers))),
		cost:      int64(hb.Size + entryCost*(len(hb.Consumers)+len(hb.Producers))),
	}
	for _, c := range hb.Consumers {
		c.Filters = map[string]Filter{}
		for _, s := range c.Subscriptions {
			c.Filters[s.Topic] = s.Compile(allowSQL)
			m.cost += c.Filters[s.Topic].Cost + entryCost
		}
		m.groups[c.Group] = &c
	}
	return m
}

// Without returns the membership of a client that has left a consumer group and a producer group.
func (m *Membership) Without(consumerGroup, producerGroup string) *Membership {
	next := *m
	next.groups = maps.Clone(m.groups)
	delete(next.groups, consumerGroup)
	next.producing = slices.DeleteFunc(slices.Clone(m.producing), func(name string) bool { return name == producerGroup })
	return &next
}

// Consumers returns the client's consumers, by group.
func (m *Membership) Consumers() map[string]*Consumer {
	if m == nil {
		return nil
	}
	return m.groups
}

// ProducerGroups returns the groups of the client's producers.
func (m *Membership) ProducerGroups() []string {
	if m == nil {
		return nil
	}
	return m.producing
}

// IsEmpty reports whether the client is in no group.
func (m *Membership) IsEmpty() bool { return len(m.Consumers()) == 0 && len(m.ProducerGroups()) == 0 }

// IDIn returns the client id, or "" unless the client is a member of the consumer group.
func (m *Membership) IDIn(group string) string {
	if m.Consumers()[group] == nil {
		return ""
	}
	return m.ClientID
}

// Filter returns the filter of the client's consumer in a group for a topic, if it has one.
func (m *Membership) Filter(group, topic string) (f Filter, ok bool) {
	if c := m.Consumers()[group]; c != nil {
		f, ok = c.Filters[topic]
	}
	return f, ok
}

// ChangedIn reports whether m has a consumer in a group that old lacks, or that subscribed otherwise.
func (m *Membership) ChangedIn(group string, old *Membership) bool {
	before := old.Consumers()[group]
	return before == nil || old.ClientID != m.ClientID || !before.sameAs(m.groups[group])
}

func (m *Membership) bytes() int64 {
	if m == nil {
		return 0
	}
	return m.cost
}
