package retention

import (
	"context"
	"fmt"
	"strings"

	"dlnode/internal/base/record"
)

// Unread is the part of a queue that its slowest reader has yet to read: all from Offset on.
type Unread struct {
	Topic string `json:"topic"`
	Queue int32  `json:"queue"`
	// Generation tells the queue from an earlier, deleted one of the same name.
	Generation string `json:"generation,omitempty"`
	Offset     int64  `json:"offset"`
	Reader     Reader `json:"reader"`
	Group      string `json:"group,omitempty"`
}

// Reader is the kind of reader that a queue is kept for.
type Reader int

// The kinds of reader. Nodes send each other these numbers.
const (
	// Unnamed is a program that embeds the store, or a broker that has yet to start.
	Unnamed Reader = iota
	// Nobody means that no consumer group is known on the topic.
	Nobody
	// Group is a consumer group whose offsets the broker has.
	Group
	// Broadcast is a group whose members keep their own offsets, and so may need any message.
	Broadcast
)

// Readers knows what is still to be read. Its lists leave out the queues that are read to their end.
type Readers interface {
	// Unread goes by this replica, which may lag. It serves to explain, never to delete.
	Unread() []Unread
	// Decide calls decide with a list that is current, or returns why there is none.
	// On the node that takes writes, no offset moves until decide has returned.
	Decide(ctx context.Context, decide func([]Unread)) error
}

// String says who keeps the messages on the disk, and what an operator can do about it.
func (u Unread) String() string {
	const otherwise = "add disk space, or lower fileReservedTime; cleanFileForciblyEnable=true would delete unread messages"
	switch {
	case u.Reader == Group:
		return fmt.Sprintf("group %s has not read topic %s from offset %d of queue %d on. Let it catch up, skip the messages with dlnode group reset, delete the group, %s",
			u.Group, u.Topic, u.Offset, u.Queue, otherwise)
	case u.Reader == Broadcast:
		return fmt.Sprintf("group %s reads topic %s by broadcast, so how far it has read is unknown. Delete the group if it is gone, %s", u.Group, u.Topic, otherwise)
	case u.Reader == Nobody && strings.HasPrefix(u.Topic, record.DeadLetterPrefix):
		return fmt.Sprintf("nobody has read the dead letters in topic %s. Consume them, delete that topic, %s", u.Topic, otherwise)
	case u.Reader == Nobody:
		return fmt.Sprintf("no group reads topic %s. Consume it, delete it, %s", u.Topic, otherwise)
	}
	return fmt.Sprintf("topic %s is not known to be read from offset %d of queue %d on. Read it, %s", u.Topic, u.Offset, u.Queue, otherwise)
}
