package broker

import (
	"errors"
	"slices"
	"strings"

	"dlnode/internal/broker/consumers"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// Where a group begins in a topic is decided once, when its first member subscribes, and is
// kept in the group's record. From then on the group is owed every message: in a queue where
// it has no offset it begins at the first, however long it was stopped.

// youngQueueBytes is how near the log's end a queue must begin to be young. RocketMQ asks that it be in memory.
const youngQueueBytes = 4 << 30

// start returns where a consumer wants a new group to begin.
func (c *consumer) start(s remoting.Sender) consumers.Start {
	switch {
	case c.data.From == "CONSUME_FROM_FIRST_OFFSET":
		return consumers.FromFirst
	case c.data.From == "CONSUME_FROM_TIMESTAMP" && s.IsCpp():
		return consumers.FromFirst // it has no time to look up, and without an offset would never start
	case c.data.From == "CONSUME_FROM_TIMESTAMP":
		return consumers.FromTime
	case c.pushes():
		return consumers.FromLast
	}
	return consumers.FromUnknown
}

// begin decides where a group begins in a topic that it has not subscribed to before.
// It returns the queues in which that may be after the first message, and the offsets
// that the broker can store for those. In the others the client will choose.
func (b *Broker) begin(group, name string, from consumers.Start) (late []int32, offsets []store.MetaChange) {
	t, _ := b.topic(name) // without one it has no queues
	resumes := b.hasOffsetIn(group, name)
	for id := range t.queues() {
		q := queueOfGroup{group, name, id}
		low, high := b.replicas.Bounds(name, id)
		if _, stored, _ := b.storedOffset(q.key()); stored {
			late = append(late, id) // nothing says where it began
		} else if !resumes && high > low && from != consumers.FromFirst && (from == consumers.FromTime || !b.isYoung(q)) {
			if late = append(late, id); from == consumers.FromLast {
				offsets = append(offsets, storedOffset{Offset: high, Created: b.store.Status().MaxPos}.change(q.key()))
			}
		}
	}
	return late, offsets
}

// readsFromFirst reports whether a group that has no offset in a queue is to begin at
// its first message. If not, the client chooses.
func (b *Broker) readsFromFirst(q queueOfGroup) bool {
	logged := b.logged.get(q.group)
	if _, known := logged.Topics[q.topic]; known {
		return logged.ReadsFromFirst(q.topic, q.id)
	}
	return q.topic == retryPrefix+q.group || b.isYoung(q) || b.hasOffsetIn(q.group, q.topic)
}

// noteStart stores where a member first pulls as the group's offset, in a queue where that was the client's
// choice. A client commits nothing until it has had a message, and its successor would choose a later start.
func (c *conn) noteStart(q queueOfGroup, asked int64) {
	if !slices.Contains(c.b.logged.get(q.group).Topics[q.topic].Late, q.id) || c.membership.Load().idIn(q.group) == "" {
		return
	}
	if _, stored, _ := c.b.storedOffset(q.key()); stored {
		delete(c.starts, q)
		return
	}
	// Until it is stored, each pull repeats the first one's offset.
	if c.starts == nil {
		c.starts = map[queueOfGroup]int64{}
	}
	if _, pulled := c.starts[q]; !pulled {
		c.starts[queueOfGroup{strings.Clone(q.group), strings.Clone(q.topic), q.id}] = asked
	}
	c.raiseOffset(q, c.starts[q])
}

func (b *Broker) hasOffsetIn(group, name string) bool {
	t, _ := b.topic(name)
	for id := range t.queues() {
		if _, stored, _ := b.storedOffset(queueOfGroup{group, name, id}.key()); stored {
			return true
		}
	}
	return false
}

// isYoung reports whether a queue is empty, or whole and recent. A new group that asks for
// the last offset reads such a queue from its start, and so misses nothing that was sent
// while its consumers were starting. A queue whose first message is damaged counts as young.
func (b *Broker) isYoung(q queueOfGroup) bool {
	first, err := b.store.Locate(q.topic, q.id, 0)
	if errors.Is(err, store.ErrNotFound) {
		low, _ := b.replicas.Bounds(q.topic, q.id)
		return low == 0
	}
	return err != nil || b.store.Status().CommittedPos-first.Pos <= b.opts.limits.young
}
