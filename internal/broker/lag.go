package broker

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"dlnode/internal/broker/consumers"
	"dlnode/internal/server/remoting"
)

// A Backlog is what one consumer group still has to read in one queue: the messages
// from Next up to End. Every figure of lag is a sum of these, and so is what retention keeps.
type Backlog struct {
	Group, Topic string
	Queue        int32
	Next, End    int64
}

// Lag counts the messages, whether or not the group's filter takes them.
func (b Backlog) Lag() int64 { return b.End - b.Next }

// Backlogs yields this replica's backlogs of every existing group, those of one group and topic together.
func (b *Broker) Backlogs() iter.Seq[Backlog] {
	return func(yield func(Backlog) bool) {
		groups := b.store.MetaTable(groupsTable)
		r := b.readProgress(func(group string) bool { _, exists := groups[group]; return exists })
		for group := range groups {
			for _, topic := range r.topics(group) {
				for _, backlog := range r.backlogs(group, topic) {
					if !yield(backlog) {
						return
					}
				}
			}
		}
	}
}

// readPositions yields the next offset that each existing group has to read in each of its queues.
func (b *Broker) readPositions() iter.Seq2[queueOfGroup, int64] {
	return func(yield func(queueOfGroup, int64) bool) {
		for l := range b.Backlogs() {
			if !yield(queueOfGroup{l.Group, l.Topic, l.Queue}, l.Next) {
				return
			}
		}
	}
}

// progress is one reading of what backlogs follow from.
type progress struct {
	b       *Broker
	offsets map[queueOfGroup]int64
	known   map[string]map[string]bool // by group, the topics that it subscribes to or has offsets in
	filled  map[string]int32           // see filledQueues
}

// readProgress covers the groups that wanted picks.
func (b *Broker) readProgress(wanted func(group string) bool) progress {
	r := progress{b, map[queueOfGroup]int64{}, map[string]map[string]bool{}, b.filledQueues()}
	know := func(group, topic string) {
		if r.known[group] == nil {
			r.known[group] = map[string]bool{}
		}
		r.known[group][topic] = true
	}
	for q, offset := range b.offsetsOf(wanted) {
		r.offsets[q] = offset
		know(q.group, q.topic)
	}
	for group, text := range b.store.MetaTable(subscriptionsTable) {
		if wanted(group) {
			record, _ := consumers.ParseRecord(text) // the next heartbeat replaces one that cannot be read
			for topic := range record.Topics {
				know(group, topic)
			}
		}
	}
	for topic := range r.filled {
		if group, isRetry := strings.CutPrefix(topic, retryPrefix); isRetry && wanted(group) {
			know(group, topic)
		}
	}
	return r
}

// filledQueues returns, for each topic that holds a message, one more than the last queue that does.
func (b *Broker) filledQueues() map[string]int32 {
	filled := map[string]int32{}
	for _, q := range b.store.Queues() {
		if low, high := b.replicas.Bounds(q.Topic, q.QueueID); high > low {
			filled[q.Topic] = max(filled[q.Topic], q.QueueID+1)
		}
	}
	return filled
}

func (r progress) topics(group string) []string { return slices.Sorted(maps.Keys(r.known[group])) }

// backlogs covers a topic's queues, and those that it has lost if they hold unread messages.
// Where the group has no offset, it has all of the queue to read.
func (r progress) backlogs(group, topic string) (all []Backlog) {
	t, err := r.b.topic(topic)
	if err != nil {
		return nil
	}
	for id := range max(t.queues(), r.filled[topic]) {
		q := queueOfGroup{group, topic, id}
		if backlog := r.b.backlogFrom(q, r.offsets[q]); id < t.queues() || backlog.Lag() > 0 {
			all = append(all, backlog)
		}
	}
	return all
}

// backlogFrom returns the backlog of a group whose offset is this.
func (b *Broker) backlogFrom(q queueOfGroup, offset int64) Backlog {
	low, high := b.replicas.Bounds(q.topic, q.id)
	return Backlog{q.group, q.topic, q.id, min(max(offset, low), high), high}
}

// checkShrink refuses to take read queues away while they hold messages that are still to be read.
func (b *Broker) checkShrink(name string, from, to int32) error {
	if to >= from {
		return nil
	}
	const advice = "lower the write queues first, and the read queues once the consumers have finished"
	read := false
	for l := range b.Backlogs() {
		if read = read || l.Topic == name; l.Topic == name && l.Queue >= to && l.Queue < from && l.Lag() > 0 {
			return refuse(remoting.SystemError, "group %s has %d unread messages in queue %d of topic %s: %s, or reset the group past them",
				l.Group, l.Lag(), l.Queue, name, advice)
		}
	}
	for id := to; id < from && !read; id++ {
		if low, high := b.replicas.Bounds(name, id); high > low {
			return refuse(remoting.SystemError, "queue %d of topic %s has %d messages that no group has read: %s, or delete the topic", id, name, high-low, advice)
		}
	}
	return nil
}
