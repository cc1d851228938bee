package javastore

import (
	"errors"
	"fmt"
	"strings"

	"dlnode/cq"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
)

// Queues follows the queues through a log's records, without their files. The zero value is ready.
type Queues struct {
	Spans  map[cq.ID]*Span
	Newest int64 // the greatest store time
}

// A Span is what a log shows of one queue.
type Span struct {
	First    int64 // its offset at the log's start
	Next     int64 // the offset of its next record
	Since    int64 // the position at which it was last deleted and began again at offset 0, or 0
	lastTime int64 // the store time of its last record
}

// Low is the queue's first offset now.
func (q *Span) Low() int64 {
	if q.Since > 0 {
		return 0
	}
	return q.First
}

// Begin adds a queue that is at an offset where the log starts.
func (qs *Queues) Begin(id cq.ID, offset int64) *Span {
	if qs.Spans == nil {
		qs.Spans = map[cq.ID]*Span{}
	}
	q := &Span{First: offset, Next: offset}
	qs.Spans[id] = q
	return q
}

// Track takes the log's next record, and refuses one that is out of its queue's order.
func (qs *Queues) Track(r record.Record) error {
	if qs.Newest = max(qs.Newest, r.StoreTime()); !r.Queued() {
		return nil
	}
	topic, _ := r.Tail()
	id, offset := cq.ID{Topic: record.Text(topic), Queue: r.QueueID()}, r.QueueOffset()
	q := qs.Spans[id]
	if q == nil {
		id.Topic = strings.Clone(id.Topic)
		q = qs.Begin(id, offset)
	}
	if offset != q.Next && offset != 0 || offset < 0 || id.Queue < 0 {
		return fmt.Errorf("the record at pos %d has offset %d of queue %s, where %d is due: %w", r.Pos(), offset, id, q.Next, disk.ErrCorrupt)
	}
	if offset != q.Next {
		q.Since = r.Pos()
	}
	q.Next, q.lastTime = offset+1, r.StoreTime()
	return nil
}

// Offsets returns a queue's first offset and its next.
func (qs *Queues) Offsets(id cq.ID) (minOffset, maxOffset int64) {
	if q := qs.Spans[id]; q != nil {
		return q.Low(), q.Next
	}
	return 0, 0
}

// Read always fails, since no units are kept. It lets Queues stand in for a cq.Set where offsets are enough.
func (*Queues) Read(cq.ID, int64, []cq.Unit) (int, error) { return 0, errors.ErrUnsupported }
