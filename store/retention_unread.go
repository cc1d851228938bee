package store

import (
	"context"
	"fmt"
	"math"
	"time"

	"dlnode/cq"
	"dlnode/internal/storage/deferred"
	policy "dlnode/internal/storage/retention"
)

// TrackReaders tells the store how far each queue has been read by its slowest reader. A filling
// disk may then cost the messages before that offset, though they have not expired. A queue for
// which next returns false has not been read at all, and neither has any without TrackReaders.
// next must not call Trim or DeleteExpired.
func (s *Store) TrackReaders(next func(topic string, queueID int32) (offset int64, ok bool)) {
	s.SetReaders(trackedReaders{s.Queues, s.QueueGeneration, next})
}

// SetReaders is TrackReaders for the broker, whose readers have names and can be moved back.
func (s *Store) SetReaders(r policy.Readers) { s.retention.readers.Store(&r) }

// MaxAge is how long this node keeps a message that nothing forces out.
func (s *Store) MaxAge() time.Duration { return max(s.opts.Retention.MaxAge, 0) }

// trackedReaders are the readers of a program that embeds the store.
type trackedReaders struct {
	queues     func() []QueueInfo
	generation func(topic string, queueID int32) string
	next       func(topic string, queueID int32) (offset int64, ok bool)
}

func (t trackedReaders) Unread() (all []policy.Unread) {
	for _, q := range t.queues() {
		u := policy.Unread{Topic: q.Topic, Queue: q.QueueID, Generation: t.generation(q.Topic, q.QueueID)}
		if offset, ok := t.next(q.Topic, q.QueueID); ok {
			u.Offset = offset
		}
		if u.Offset < q.MaxOffset {
			all = append(all, u)
		}
	}
	return all
}

func (t trackedReaders) Decide(_ context.Context, decide func([]policy.Unread)) error {
	decide(t.Unread())
	return nil
}

func (s *Store) readers() policy.Readers {
	if r := s.retention.readers.Load(); r != nil {
		return *r
	}
	return trackedReaders{s.Queues, s.QueueGeneration, func(string, int32) (int64, bool) { return 0, false }}
}

// hasReaders is false for the topics that delayed, timed and half messages wait in.
// The machines keep those that still wait, and the others have been delivered as copies.
func hasReaders(topic string) bool { return !ownTopic(topic) || topic == deferred.DiscardTopic }

// oldestUnread returns the first of these messages in this node's log, and its position.
// If the log has none of them, that is math.MaxInt64.
func (s *Store) oldestUnread(all []policy.Unread) (oldest policy.Unread, pos int64, err error) {
	pos = math.MaxInt64
	for _, u := range all {
		id := cq.ID{Topic: u.Topic, Queue: u.Queue}
		first, end := s.fsm.Offsets(id)
		if u.Offset = max(u.Offset, first); u.Offset >= end || !hasReaders(u.Topic) || u.Generation != s.QueueGeneration(u.Topic, u.Queue) {
			continue
		}
		var unit [1]cq.Unit
		n, err := s.fsm.Units(id, u.Offset, unit[:])
		if err != nil {
			return oldest, 0, fmt.Errorf("offset %d of queue %s: %w", u.Offset, id, err)
		}
		if n > 0 && unit[0].Pos < pos {
			oldest, pos = u, unit[0].Pos
		}
	}
	return oldest, pos, nil
}

// firstOffsets returns where each queue that has readers begins.
func (s *Store) firstOffsets() map[cq.ID]int64 {
	firsts := map[cq.ID]int64{}
	for _, id := range s.fsm.Queues() {
		if hasReaders(id.Topic) {
			firsts[id], _ = s.fsm.Offsets(id)
		}
	}
	return firsts
}

// countDeleted returns how many messages went between two calls of firstOffsets, and how many of those were unread.
func countDeleted(before, after map[cq.ID]int64, all []policy.Unread) (messages, unread int64) {
	for id, was := range before {
		messages += max(after[id]-was, 0)
	}
	for _, u := range all {
		id := cq.ID{Topic: u.Topic, Queue: u.Queue}
		if was, ok := before[id]; ok {
			unread += max(after[id]-max(was, u.Offset), 0)
		}
	}
	return messages, unread
}

// holder says what keeps retention from freeing the disk, and what to do about it.
func (s *Store) holder() string {
	o, applied := s.opts.Retention, s.fsm.Applied()
	newest := applied - 1 - (applied-1)%s.opts.SegmentSize
	switch {
	case s.log.Start() >= newest:
		return "the log has no segment left to delete. Free or add disk space"
	case o.Disabled:
		return "retention is disabled. Trim the log, or add disk space"
	case o.NeverForce:
		return "cleanFileForciblyEnable=false keeps every message until it expires. Add disk space, or lower fileReservedTime"
	}
	waiting := s.fsm.Oldest()
	if !o.DeleteUnread {
		oldest, pos, err := s.oldestUnread(s.readers().Unread())
		if err != nil {
			return err.Error()
		}
		if pos < min(newest, waiting) {
			return oldest.String()
		}
	}
	if waiting < newest {
		return fmt.Sprintf("the delayed, timed or half message at pos %d is not delivered yet. Wait for it, or add disk space", waiting)
	}
	return "nothing unread is in the way, so the next round of retention deletes old segments"
}
