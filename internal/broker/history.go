package broker

import (
	"dlnode/internal/base/filter"
	"dlnode/internal/broker/consumers"
	"dlnode/store"
)

// historyTable is the metadata table that maps the key of an offset to its consumers.History.
const historyTable = "filterHistory"

func (b *Broker) history(key string) consumers.History {
	text, _ := b.store.Meta(historyTable, key)
	return consumers.ParseHistory(text)
}

// historyChange notes that a group has passed a queue's messages from an offset on, with
// a filter that is nil if it is not known. Usually that is no change.
func (b *Broker) historyChange(q queueOfGroup, from int64, with *filter.Spec) []store.MetaChange {
	if q.topic == retryPrefix+q.group { // no filter applies to retries
		return nil
	}
	span := consumers.Span{From: from, Filter: with, Resubscribed: b.logged.get(q.group).Topics[q.topic].Resubscribed}
	if h, changed := b.history(q.key()).Then(span); changed {
		return []store.MetaChange{{Table: historyTable, Key: q.key(), Value: h.Encode()}}
	}
	return nil
}

// filterOf returns the filter with which the messages that a client commits were pulled, or nil if that is not known.
func (b *Broker) filterOf(m *membership, q queueOfGroup) *filter.Spec {
	member := m.all()[q.group]
	if member == nil {
		// It may have reconnected, and not sent its heartbeat yet. The guard has held it to the members' filters.
		if running := b.logged.get(q.group).filters[q.topic]; len(running) == 1 {
			return &running[0].Spec
		}
		return nil
	}
	f, subscribed := member.filters[q.topic]
	// The plain pull consumers of Java and C++ declare "*", and name their real filter in each pull.
	if !subscribed || member.data.Type == "CONSUME_ACTIVELY" && f.TakesAll() && (f.version == 0 || m.sender.Language == "CPP") {
		return nil
	}
	return &f.Spec
}

// idIn returns the client id, or "" unless the client is a member of the group.
func (m *membership) idIn(group string) string {
	if m.all()[group] == nil {
		return ""
	}
	return m.clientID
}
