// Package image has the types in which a backup passes between the store, the client port and package backup.
package image

import (
	"io"
	"time"
)

// The modes of a log.
const (
	Classic = "classic"
	Raft    = "raft"
)

// Log describes the committed part of a log, in a node's answer and in a manifest.
type Log struct {
	Mode  string `json:"mode"`
	Group string `json:"group"`         // a group's name, or a pair's
	UID   string `json:"uid,omitempty"` // a group's
	// Foreign says that the Java broker may have written some of the records.
	Foreign     bool  `json:"foreign,omitempty"`
	SegmentSize int64 `json:"segmentSize"`
	// Start is where a segment starts, and End where a record or an entry ends.
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	// TailSum is the SHA-256, in hex, of the bytes from Tail to End, which hold all of the last
	// record or entry. That has its store time or its term, so logs that agree there agree before it.
	Tail    int64  `json:"tail"`
	TailSum string `json:"tailSha256"`
}

// Offer is what a running node has for a backup.
type Offer struct {
	Log
	Node string `json:"node"`
	// Current says that the node has caught up with its leader or master, or is either.
	Current bool `json:"current"`
}

// Source is all that a store is made from.
type Source struct {
	Log
	Base  []byte    // the base state at Start
	Bytes io.Reader // the log from Start to End
	// Until, unless nil, ends the log before the first record that was stored after that time.
	Until *time.Time
}

// Made describes the store that was made from a Source.
type Made struct {
	End        int64      // of the part of the source's log that it has
	LastStored *time.Time // nil if it has no record
	Expired    bool       // its retention will delete some of the records
}

// Replica is a member with an empty log that has not started.
type Replica interface {
	// Begin makes the log start at a base state.
	Begin(base []byte) error
	// Add stores and applies the next entry of another group's log.
	Add(entry []byte) error
	// Found makes that log a new group's, whose voters are the replica's peers.
	Found() error
}
