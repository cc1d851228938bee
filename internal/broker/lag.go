package broker

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"dlnode/internal/consumers"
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
	filled  map[string]int32           // by topic, one more than the last queue that holds a message
}

// readProgress covers the groups that wanted picks.
func (b *Broker) readProgress(wanted func(group string) bool) progress {
	r := progress{b, map[queueOfGroup]int64{}, map[string]map[string]bool{}, map[string]int32{}}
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
	for _, q := range b.store.Queues() {
		if q.MaxOffset > q.MinOffset {
			r.filled[q.Topic] = max(r.filled[q.Topic], q.QueueID+1)
			if group, isRetry := strings.CutPrefix(q.Topic, retryPrefix); isRetry && wanted(group) {
				know(group, q.Topic)
			}
		}
	}
	return r
}

func (r progress) topics(group string) []string { return slices.Sorted(maps.Keys(r.known[group])) }

// backlogs covers a topic's queues, and those that it has lost if they hold messages.
// Where the group has no offset, it has all of the queue to read.
func (r progress) backlogs(group, topic string) (all []Backlog) {
	t, err := r.b.topic(topic)
	if err != nil {
		return nil
	}
	for id := range max(t.queues(), r.filled[topic]) {
		if low, high := r.b.store.Offsets(topic, id); id < t.queues() || high > low {
			all = append(all, Backlog{group, topic, id, min(max(r.offsets[queueOfGroup{group, topic, id}], low), high), high})
		}
	}
	return all
}
