package broker

import (
	"maps"
	"slices"
	"sync"
	"time"

	"dlnode/internal/base/schema"
	"dlnode/internal/broker/catalog"
	"dlnode/internal/broker/consumers"
	"dlnode/internal/broker/members"
	"dlnode/store"
)

const (
	// redialPause separates a follower's attempts to make an idle client known to the leader.
	redialPause = 5 * time.Second
	// newFilterWait is how long a heartbeat waits for its filter to be stored. Clients give it 3 s.
	newFilterWait = time.Second
)

// startHeartbeat seldom waits for the leader, since clients send heartbeats to one node after another.
// It does for a new filter, briefly: once that is in the log, no other member passes its messages.
func startHeartbeat(c *Client, who Caller, hb *members.Heartbeat, done func(None, error)) error {
	b := c.b
	m := members.NewMembership(hb, who.ID, b.opts.PropertyFilter)
	old, err := b.members.Set(&c.conn, m)
	if err != nil {
		return err
	}
	membersChanged(b, old, m)
	if bringsNewFilter(b, m) && b.leader().known() {
		answer := sync.OnceFunc(func() { done(None{}, nil) })
		limit := time.AfterFunc(newFilterWait, answer)
		c.announce(func() {
			limit.Stop()
			answer()
		})
		return nil
	}
	if old != nil || !m.IsEmpty() {
		c.announce(nil)
	}
	done(None{}, nil)
	return nil
}

// A Departure takes a client out of a consumer group, a producer group, or one of each.
type Departure struct{ ClientID, ConsumerGroup, ProducerGroup string }

func unregister(j *Job, d Departure) (None, error) {
	if old := j.c.Membership(); old != nil && old.ClientID == d.ClientID {
		m := old.Without(d.ConsumerGroup, d.ProducerGroup)
		if j.b.members.Replace(&j.c.conn, old, m) {
			membersChanged(j.b, old, m)
		}
		j.c.announce(nil)
	}
	return None{}, nil
}

// leaveGroups ends the membership of a client that is closed. The client may still be running, and connect again,
// so its filters stay in force for a while. They need not in a group where nobody is left to pass its messages.
func (c *Client) leaveGroups() {
	b := c.b
	old, _ := b.members.Set(&c.conn, nil) // an empty one always fits
	// If a node is stopping or has gone, the other members may only have lost their connections too.
	if c.conn.Forwarded || b.serving.Err() != nil || !b.leader().local {
		return
	}
	for group := range old.Consumers() {
		if len(b.members.View(group).IDs) == 0 {
			b.writer.Recorder.Left(group, old.ClientID)
			b.writer.Wake()
		}
	}
}

// sweepMembership ends a membership whose heartbeats have stopped, and makes a
// live one known to a new leader, or to one that forgot it when a Link closed.
func (c *Client) sweepMembership(now time.Time, newLeader bool) {
	b, m := c.b, c.Membership()
	if m == nil {
		return
	}
	lapsed := now.Sub(m.At) > b.opts.Limits.Heartbeat && b.members.Replace(&c.conn, m, nil)
	if lapsed {
		membersChanged(b, m, nil)
	}
	if lapsed || newLeader || !c.conn.Forwarded && now.Sub(c.announced) >= redialPause && b.leader().addr != "" && c.lane.isUnlinked() {
		c.announced = now
		c.announce(nil)
	}
}

// membersChanged has the records of the groups reviewed in which two memberships of one
// connection differ. A client that is no longer in a group has left it.
func membersChanged(b *Broker, old, m *members.Membership) {
	if !b.leader().local {
		return
	}
	for group := range old.Consumers() {
		if m.IDIn(group) != old.ClientID {
			b.writer.Recorder.Left(group, old.ClientID)
			b.writer.Wake()
		}
	}
	for group := range m.Consumers() {
		if m.ChangedIn(group, old) {
			b.writer.Recorder.Review(group)
			b.writer.Wake()
		}
	}
}

// hasRecord reports whether the log is to keep a group's subscriptions.
func hasRecord(b *Broker, group string) bool {
	_, _, err := b.groups.Get(group)
	return err == nil && !catalog.IsToolGroup(group)
}

// recordedMembers returns the members of a group as its record is to have them: the sharing ones, without their retry topic.
func recordedMembers(b *Broker, group string) (all []consumers.Member) {
	if !hasRecord(b, group) {
		return nil
	}
	for _, m := range b.members.View(group).Sharing {
		m.Filters = maps.Clone(m.Filters)
		if delete(m.Filters, schema.RetryTopic(group)); len(m.Filters) > 0 {
			all = append(all, m)
		}
	}
	return all
}

// bringsNewFilter reports whether a heartbeat has a subscription that this replica's log lacks, and should have.
func bringsNewFilter(b *Broker, m *members.Membership) bool {
	for group, c := range m.Consumers() {
		if c.Broadcast || !hasRecord(b, group) {
			continue
		}
		logged := b.offsets.Record(group).Filters
		for topic, f := range c.Filters {
			if topic != schema.RetryTopic(group) && f.Err == nil && !slices.ContainsFunc(logged[topic], f.Same) {
				return true
			}
		}
	}
	return false
}

// An Announcement takes a client's membership to the leader. A Link sends the one that the client
// has at that moment, so that no retry brings back an older one.
type Announcement struct{}

// announce calls then, if there is one, once the leader has the membership or cannot be reached. It must not block.
func (c *Client) announce(then func()) {
	ask(c, &announceJob, Announcement{}, func(_ None, err error) {
		if err != nil && c.b.serving.Err() == nil { // the client has had its answer
			c.b.Complain("refused a request", "client", c.conn.Addr, "request", "heartbeat", "why", err)
		}
		if then != nil {
			then()
		}
	})
}

// On the leader, a heartbeat creates its groups and their retry topics. Push consumers subscribe to those unasked,
// and tools find any group by them. If that fails, the next heartbeat does it. Its cost is that of the largest heartbeat.
var announceJob = jobKind{replyCost: 1 << 20, lead: func(j *Job) func() {
	b, m := j.b, j.c.Membership()
	newFilter := bringsNewFilter(b, m)
	creations, retryQueues := map[string]store.MetaChange{}, map[string]int32{}
	var changes []store.MetaChange
	for group, c := range m.Consumers() {
		if newFilter {
			b.writer.Recorder.Review(group)
		}
		g, err := b.groups.Use(group, creations)
		retry, isTool := schema.RetryTopic(group), catalog.IsToolGroup(group)
		if _, subscribed := c.Filters[retry]; (subscribed || !isTool) && err == nil && store.CheckTopic(retry) == nil && !b.topics.IsStored(retry) {
			retryQueues[group] = max(g.RetryQueues, 1)
		}
		if c.Broadcast && err == nil && g.Consume && g.Broadcast && !isTool {
			for topic := range c.Filters {
				changes = append(changes, b.offsets.BroadcastChange(group, topic)...)
			}
		}
	}
	if changes = append(slices.Collect(maps.Values(creations)), changes...); changes == nil && len(retryQueues) == 0 && !newFilter {
		j.Finish(nil, nil)
		return nil
	}
	return func() {
		if newFilter {
			b.writer.Exclusively(func() {})
		}
		err := catalog.UpdateAll(b.ctx, b.store, changes)
		for group, queues := range retryQueues {
			if err == nil {
				_, err = b.topics.Ensure(b.ctx, schema.RetryTopic(group), queues)
			}
			if err == nil {
				showRetryTopic(b, group)
			}
		}
		j.settle(nil, err)
	}
}}

// showRetryTopic tells a group's consumers of its new retry topic. They have asked for its route just before
// the heartbeat that created it, and would not ask again for 30 s. They are told twice: the first
// time they fetch the route, and the second time they use it.
func showRetryTopic(b *Broker, group string) {
	for _, after := range []time.Duration{time.Second, 3 * time.Second} {
		time.AfterFunc(after, func() {
			for _, c := range b.members.Consumers(group) {
				if _, subscribed := c.Filter(group, schema.RetryTopic(group)); subscribed && b.notifies(group) {
					c.Conn.RetryTopicCreated(group)
				}
			}
		})
	}
}
