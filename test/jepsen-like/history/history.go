// Package history records what clients saw while a group suffered faults, and
// checks it against what the replicas hold afterwards.
//
// It knows nothing of processes or the wire, so its checks can be tested on
// made-up histories. Times are read from one monotonic clock, which starts with
// the run.
package history

import (
	"fmt"
	"time"
)

// An Outcome is what a client was told about a write.
type Outcome string

// The three outcomes. Only Unknown leaves the group a choice.
const (
	Acked   Outcome = "acked"   // must be stored
	Refused Outcome = "refused" // must never be stored
	Unknown Outcome = "unknown" // may be stored, at any later time
)

// A Span is the time from a request to its answer.
type Span struct {
	Begin, End time.Duration
}

// contains reports whether all of inner lies within s.
func (s Span) contains(inner Span) bool {
	return s.Begin <= inner.Begin && inner.End <= s.End
}

// A Queue names one queue of a topic.
type Queue struct {
	Topic string
	ID    int32
}

func (q Queue) String() string { return fmt.Sprintf("%s/%d", q.Topic, q.ID) }

// A Message is one message and its place.
type Message struct {
	Key    string // unique in the run
	Digest uint32 // of everything that the producer supplied
	Offset int64  // in its queue
	Pos    int64  // in the log
}

// A Send is one request that carried a message or a batch. No send is ever
// repeated. Offset and Pos of its messages count only if it was acked.
type Send struct {
	Span
	Node     string
	Queue    Queue
	Messages []Message
	Outcome  Outcome
	Error    string `json:",omitempty"`
}

// A Read is one pull that returned messages.
type Read struct {
	Span
	Node     string
	Queue    Queue
	From     int64 // the offset asked for
	Messages []Message
}

// A Commit is one update of a consumer offset. The commits of a group are made
// one at a time, and one of unknown outcome is that group's last.
type Commit struct {
	Span
	Node    string
	Group   string
	Offset  int64
	Outcome Outcome
}

// An OffsetRead is an answered query of a group's offset, made between two of
// its commits.
type OffsetRead struct {
	Span
	Node   string
	Group  string
	Offset int64 // NoOffset if the node knew of none
}

// NoOffset stands for a group that has committed nothing.
const NoOffset = -1

// A Creation is one request to create a topic. No name is used twice.
type Creation struct {
	Span
	Node    string
	Topic   string
	Queues  int
	Outcome Outcome
}

// A Fault is a note of what was done to the group, for whoever reads a history.
type Fault struct {
	At   time.Duration
	What string
}

// A History is everything that clients saw in one run.
type History struct {
	Seed        uint64
	Faults      []Fault
	Outages     []Span // times in which a majority was certainly down or paused
	Sends       []Send
	Reads       []Read
	Commits     []Commit
	OffsetReads []OffsetRead
	Creations   []Creation
}

// A Replica is what one node serves once the group has healed.
type Replica struct {
	Node    string
	Queues  map[Queue][]Message // every queue, from its start, as pulled
	Offsets map[string]int64    // by group; absent if the node knows of none
	Topics  map[string]int      // queue counts of the created topics that exist
}
