package store

import (
	"context"
	"encoding/hex"
	"errors"
	"time"

	"dlnode/internal/base/image"
	"dlnode/internal/base/wait"
)

const (
	// maxTail is more than any record or entry has.
	maxTail = 18 << 20
	// catchUpTime is how long a backup waits for a replica to have all that its leader or master has.
	catchUpTime = 3 * time.Second
)

// BaseState returns the base state of the segment at pos.
func (s *Store) BaseState(pos int64) ([]byte, error) {
	base, _, err := s.fsm.Base(pos)
	return base, err
}

// OfferBackup describes the committed log as it is now.
func (s *Store) OfferBackup(ctx context.Context) (o image.Offer, err error) {
	o.Node, o.SegmentSize = s.opts.ID, s.opts.SegmentSize
	switch {
	case s.group != nil:
		o.Current = s.catchUp(ctx)
		o.Mode, o.Group, o.UID = image.Raft, s.opts.Group, s.group.UID()
	case !s.classic.Agrees():
		return o, errors.New("this slave has diverged from its master, or has never reached it: back up the master")
	case exists(s.path(overlayFile)):
		return o, errors.New("this slave has topics and offsets from a Java broker, which are not in its log until it is a master: " +
			"back up a dlnode master, or promote this node")
	default:
		st := s.classic.Status()
		o.Current = !st.Slave && !st.Held || st.Led() && s.catchUp(ctx)
		o.Mode, o.Group, o.Foreign = image.Classic, s.opts.Classic.Name, s.classic.Foreign()
	}
	for {
		o.Start, o.End = s.log.Start(), s.fsm.Applied()
		if o.End <= o.Start && (o.Start > 0 || s.group != nil) {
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

// catchUp reports whether this replica has come to apply all that its leader or master had when it was called.
func (s *Store) catchUp(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, catchUpTime)
	defer cancel()
	end, known := s.leadersEnd(ctx)
	for known && s.fsm.Applied() < end && wait.Sleep(ctx, time.Millisecond) {
	}
	return known && s.fsm.Applied() >= end
}

// leadersEnd asks the leader, or a slave's master, where its log ends.
func (s *Store) leadersEnd(ctx context.Context) (end int64, known bool) {
	if s.group == nil {
		master, err := s.mending.StandingOf(ctx, otherNode)
		return master.Agreed, err == nil && master.Leading
	}
	members, _ := s.group.Members(ctx) // there are none without a leader
	for _, m := range members {
		if m.Leading && m.Reachable {
			return m.End, true
		}
	}
	return 0, false
}
