package store

import (
	"context"
	"encoding/hex"
	"errors"

	"dlnode/internal/base/image"
	"dlnode/internal/storage/javastore"
)

// maxTail is more than any record or entry has.
const maxTail = 18 << 20

// BaseState returns the base state of the segment at pos.
func (s *Store) BaseState(pos int64) ([]byte, error) {
	base, _, err := s.fsm.Base(pos)
	return base, err
}

// OfferBackup describes the committed log as it is now.
func (s *Store) OfferBackup(ctx context.Context) (o image.Offer, err error) {
	if o, err = s.mode.Offer(ctx); err != nil {
		return o, err
	}
	if javastore.HasOverlay(s.opts.Dir) {
		return o, errors.New("this slave has topics and offsets from a Java broker, which are not in its log until it is a master: " +
			"back up a dlnode master, or promote this node")
	}
	o.Node, o.SegmentSize = s.opts.ID, s.opts.SegmentSize
	for {
		o.Start, o.End = s.log.Start(), s.fsm.Applied()
		if o.End <= o.Start && (o.Start > 0 || o.Mode == image.Raft) {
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
