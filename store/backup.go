package store

import (
	"context"
	"encoding/hex"
	"errors"

	"dlnode/internal/storage/javastore"
)

// The modes of a BackupLog.
const (
	BackupClassic = "classic"
	BackupRaft    = "raft"
)

// BackupLog describes the committed part of a log, in a node's answer and in a backup's manifest.
// It and BackupOffer are for dlnode's own tools, and have no stable API. Their JSON is stable.
type BackupLog struct {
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

// BackupOffer is what a running node has for a backup.
type BackupOffer struct {
	BackupLog
	Node string `json:"node"`
	// Current says that the node has caught up with its leader or master, or is either.
	Current bool `json:"current"`
}

// maxTail is more than any record or entry has.
const maxTail = 18 << 20

// BaseState returns the base state of the segment at pos.
func (s *Store) BaseState(pos int64) ([]byte, error) {
	base, _, err := s.fsm.Base(pos)
	return base, err
}

// OfferBackup describes the committed log as it is now.
func (s *Store) OfferBackup(ctx context.Context) (o BackupOffer, err error) {
	if o, err = s.mode.Offer(ctx); err != nil {
		return o, err
	}
	if javastore.HasOverlay(s.opts.FS, s.opts.Dir) {
		return o, errors.New("this slave has topics and offsets from a Java broker, which are not in its log until it is a master: " +
			"back up a dlnode master, or promote this node")
	}
	o.Node, o.SegmentSize = s.opts.ID, s.opts.SegmentSize
	for {
		o.Start, o.End = s.log.Start(), s.fsm.Applied()
		if o.End <= o.Start && (o.Start > 0 || o.Mode == BackupRaft) {
			return o, errors.New("this node has none of the committed log yet: back up another, or wait until it has caught up")
		}
		last := max(o.End-1, 0)
		o.Tail = max(last-last%o.SegmentSize, o.End-maxTail)
		sum, err := s.Digest(ctx, o.Tail, o.End)
		if o.TailSum = hex.EncodeToString(sum); err == nil || s.log.Start() <= o.Tail {
			return o, err
		}
	}
}
