package broker

import (
	"slices"
	"strings"
)

// Figures are what monitoring shows of a broker.
type Figures struct {
	Connections int
	// Suppressed counts the retried messages that were not stored again.
	Suppressed int64
}

// Figures never waits for the disk or the network.
func (b *Broker) Figures() Figures {
	return Figures{len(b.clientConnections()), b.repeats.suppressed.Load()}
}

// clientConnections leaves out those over which the other replicas poll this one.
func (b *Broker) clientConnections() []*conn {
	return slices.DeleteFunc(b.connections(), func(c *conn) bool { return c.replica.Load() })
}

// DeadLettersOf returns the group whose dead letters a topic holds, if it is such a topic.
func DeadLettersOf(topic string) (group string, ok bool) {
	return strings.CutPrefix(topic, deadLetterPrefix)
}
