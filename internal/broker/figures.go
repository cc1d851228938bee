package broker

import "strings"

// Figures are what monitoring shows of a broker.
type Figures struct {
	Connections int
	// Suppressed counts the retried messages that were not stored again.
	Suppressed int64
}

// Figures never waits for the disk or the network.
func (b *Broker) Figures() Figures {
	b.mu.Lock()
	defer b.mu.Unlock()
	return Figures{len(b.conns), b.repeats.suppressed.Load()}
}

// EachOffset visits this replica's consumer offsets, in no order, until visit returns false.
func (b *Broker) EachOffset(visit func(group, topic string, queue int32, offset int64) bool) {
	for q, offset := range b.allOffsets() {
		if !visit(q.group, q.topic, q.id, offset) {
			return
		}
	}
}

// DeadLettersOf returns the group whose dead letters a topic holds, if it is such a topic.
func DeadLettersOf(topic string) (group string, ok bool) {
	return strings.CutPrefix(topic, deadLetterPrefix)
}
