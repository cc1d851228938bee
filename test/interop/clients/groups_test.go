package clients_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"dlnode/internal/server/remoting"
)

// The scenarios here change a group under its consumers, which have their default start.
// The Java broker loses messages in most of them, so they run against dlnode alone.

const groupQueues = 4

// join starts a consumer, and waits until the broker lists the group with that many members.
func (c *cell) join(kind string, member command, members int) *client {
	c.Helper()
	member.From = cmp.Or(member.From, "last")
	in := c.start(kind, member)
	c.awaitMembers(members)
	return in
}

func (c *cell) awaitMembers(want int) {
	c.Helper()
	req := &remoting.Command{Code: remoting.GetConsumerConnections}
	req.Add("consumerGroup", c.group)
	await(c, func() error {
		var group struct{ ConnectionSet []any }
		if resp := c.call(req); resp.Code != remoting.ConsumerNotOnline {
			check(c, json.Unmarshal(resp.Body, &group))
		}
		return unless(len(group.ConnectionSet) == want, "the group has the members %v, want %d", group.ConnectionSet, want)
	})
}

// spread sends a message with each tag to each queue, and returns their bodies.
func (c *cell) spread(p *client, round string, tags ...string) (sent []string) {
	c.Helper()
	for _, tag := range tags {
		for queue := range groupQueues {
			m := message{Body: fmt.Sprint(round, " ", tag, " ", queue), Properties: properties{"TAGS": tag}}
			_, err := p.do("send", command{Mode: "ordered", Queue: queue, Messages: []message{m}})
			check(c, err)
			sent = append(sent, m.Body)
		}
	}
	return sent
}

// receiveAmong waits until each body has reached some member, whether or not that still runs.
func (c *cell) receiveAmong(members []*client, want []string) {
	c.Helper()
	await(c, func() error {
		missing := slices.Clone(want)
		for _, in := range members {
			got := bodies(in.seen())
			missing = slices.DeleteFunc(missing, func(body string) bool { return slices.Contains(got, body) })
		}
		return unless(len(missing) == 0, "no member got %q", missing)
	})
}

func widenedFilter(kind string) func(*cell) {
	return func(c *cell) {
		c.createTopic(groupQueues)
		p, old := c.producer(), c.join(kind, command{Expression: "paid"}, 1)
		c.receive(old, c.spread(p, "before", "paid")...)
		both := []*client{old, c.join(kind, command{Expression: "paid || refund"}, 2)}
		c.receiveAmong(both, c.spread(p, "together", "refund", "paid"))
		sent := c.spread(p, "leaving", "refund", "paid")
		old.close(c)
		c.receiveAmong(both, append(sent, c.spread(p, "after", "refund", "paid")...))
	}
}

// disjointFilters has every queue wait, at a message of one member or the other, until a third takes both.
func disjointFilters(c *cell) {
	c.createTopic(groupQueues)
	p := c.producer()
	members := []*client{c.join("push", command{Expression: "paid"}, 1), c.join("push", command{Expression: "refund"}, 2)}
	sent := c.spread(p, "first", "paid", "refund")
	await(c, func() error { return unless(len(members[0].seen()) > 0, "the member for paid has got nothing") })
	sent = append(sent, c.spread(p, "second", "refund", "paid")...)
	c.receiveAmong(append(members, c.join("push", command{Expression: "paid || refund"}, 3)), sent)
}

func differentTopics(c *cell) {
	other := *c
	other.topic += "-other"
	c.createTopic(groupQueues)
	other.createTopic(groupQueues)
	here, there := c.join("push", command{}, 1), other.join("push", command{}, 2)
	sentHere, sentThere := c.spread(c.producer(), "here", "t"), other.spread(other.producer(), "there", "t")
	there.close(c)
	c.receive(here, sentHere...)
	here.close(c)
	c.awaitMembers(0)
	c.receiveAmong([]*client{there, other.join("push", command{}, 1)}, sentThere)
}

// addedQueues comes back with a start that, for a new group, would be past the messages.
func addedQueues(kind string) func(*cell) {
	return func(c *cell) {
		c.createTopic(1)
		in := c.join(kind, command{}, 1)
		c.receive(in, c.sendMany(c.producer(), "before", 2)...)
		c.awaitProgress(2)
		in.close(c)
		c.awaitMembers(0)
		c.createTopic(groupQueues)
		await(c, func() error {
			queues, err := c.administer("progress", command{})
			return cmp.Or(err, unless(len(queues) == groupQueues, "the topic has %d queues", len(queues)))
		})
		sent := c.spread(c.producer(), "stopped", "t")
		back := command{From: "time", Time: time.Now().Add(time.Hour).UnixMilli()}
		c.receiveOnly(c.join(kind, back, 1), sent...)
	}
}

// newGroup starts a group on a young topic, between an old message and a new one.
func newGroup(kind, from string, want ...string) func(*cell) {
	return func(c *cell) {
		c.createTopic(1)
		p := c.producer()
		c.send(p, "sync", message{Body: "old"})
		between := time.Now().Truncate(time.Second).Add(time.Second) // clients take whole seconds
		await(c, func() error { return unless(time.Now().After(between), "it is not yet %v", between) })
		c.send(p, "sync", message{Body: "new"})
		in := c.join(kind, command{From: from, Time: between.UnixMilli()}, 1)
		c.awaitProgress(2)
		c.receiveOnly(in, want...)
	}
}
