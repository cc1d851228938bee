package remoting

import (
	"time"

	"dlnode/internal/base/filter"
	"dlnode/internal/broker/consumers"
)

// dlnode's own request codes for tracing a message. Their answers have only what the sender may read.
const (
	FindCopies = 9060 // fields topic (optional), and key or offset; answered with Copies
	GetReaders = 9061 // fields topic, queueId and consumerGroup (optional); answered with Readers
)

// Copies are the records that have a key: messages, and what the broker made of them.
type Copies struct {
	Records []Copy `json:"records"` // in the order of the log
	// Partial says that older records have the key too.
	Partial bool `json:"partial,omitempty"`
	// NoIndex says that this node cannot search by key.
	NoIndex bool `json:"noIndex,omitempty"`
	// MinPos is the start of the log.
	MinPos int64 `json:"minPos"`
	// Leaderless says that the answer is from a replica, which may be behind.
	Leaderless bool `json:"leaderless,omitempty"`
}

// A Copy is a record without its body.
type Copy struct {
	ID          string    `json:"id"`
	Pos         int64     `json:"pos"`
	Topic       string    `json:"topic"`
	QueueID     int32     `json:"queueId"`
	QueueOffset int64     `json:"queueOffset"`
	BornTime    int64     `json:"bornTimestamp"` // as the producer gave it
	StoreTime   time.Time `json:"storeTime"`
	Tries       int32     `json:"reconsumeTimes,omitempty"`
	PreparedPos int64     `json:"preparedPos,omitempty"`
	Properties  []byte    `json:"properties"`

	Due    time.Time `json:"due,omitzero"`     // of a delayed or timed one
	Open   bool      `json:"open,omitempty"`   // a half that has no outcome
	Checks int       `json:"checks,omitempty"` // of that
}

// Readers are the consumer groups of one queue.
type Readers struct {
	Groups []QueueReader `json:"groups"`
	// Hidden counts the groups that the sender has no right to.
	Hidden int `json:"hidden,omitempty"`
	// DeletedAt is the position at which the queue was last deleted, or 0.
	DeletedAt int64 `json:"deletedAt,omitempty"`
}

// A QueueReader is a group, as it stands to one queue.
type QueueReader struct {
	Group     string `json:"group"`
	Consumers int    `json:"consumers"` // online, and subscribed to the topic
	Broadcast bool   `json:"broadcast,omitempty"`
	// Filters has each different subscription of those consumers.
	Filters []filter.Spec `json:"filters,omitempty"`
	// History has the filters with which the group has passed the messages before its offset.
	History consumers.History `json:"history,omitempty"`
	// Obstacle is why the group gets no messages from the queue, if it does not.
	Obstacle string   `json:"obstacle,omitempty"`
	Cursor   Cursor   `json:"cursor"`
	Retries  []Cursor `json:"retries,omitempty"` // in each queue of its retry topic
}

// A Cursor is a group's offset in a queue, and what is known of how it came there.
type Cursor struct {
	Offset    int64 `json:"offset"`
	NoOffset  bool  `json:"noOffset,omitempty"`
	MinOffset int64 `json:"minOffset"` // of the queue
	// Began is the position in the log from which on the group has been, or will be, given every message.
	Began int64 `json:"began"`
	Reset Reset `json:"reset,omitzero"`
}

// A Reset sums up what operators have done to an offset. It is a stored format.
type Reset struct {
	Done bool `json:"done"`
	// The offsets from SkipFrom up to SkipTo may have been skipped. None after them was.
	SkipFrom int64 `json:"skipFrom,omitempty"`
	SkipTo   int64 `json:"skipTo,omitempty"`
}

// Then returns the sum after one more reset. A group without an offset is at 0.
func (r Reset) Then(from, to int64) Reset {
	switch {
	case !r.Done:
		return Reset{true, min(from, to), to}
	case to <= from:
		return Reset{true, min(r.SkipFrom, to), min(r.SkipTo, to)}
	case r.SkipFrom == r.SkipTo:
		return Reset{true, from, to}
	}
	return Reset{true, min(r.SkipFrom, from), to}
}
