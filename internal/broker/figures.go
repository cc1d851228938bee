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

// DeadLettersOf returns the group whose dead letters a topic holds, if it is such a topic.
func DeadLettersOf(topic string) (group string, ok bool) {
	return strings.CutPrefix(topic, deadLetterPrefix)
}
