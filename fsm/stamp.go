package fsm

import (
	"strings"
	"time"

	"dlnode/cq"
	"dlnode/internal/record"
)

// tail is how far the log's writer has run ahead of what is applied. It belongs
// to one term of leadership, since another leader may cut what it stamped.
type tail struct {
	next      map[cq.ID]*int64 // only the queues written to in this term
	storeTime int64
}

// Lead begins a term as the log's writer. Every record in the log must have
// been applied. Calls of Lead and Stamp must not overlap.
func (f *FSM) Lead() {
	f.tail = tail{next: map[cq.ID]*int64{}, storeTime: f.storeTime.Load()}
}

// Stamp gives well-formed records, about to be appended at pos, their
// positions, queue offsets and store time. Store times never go back.
func (f *FSM) Stamp(pos int64, records []byte) {
	f.tail.storeTime = max(f.tail.storeTime, time.Now().UnixMilli())
	for len(records) > 0 {
		var r record.Record
		r, records = record.Cut(records)
		var offset int64
		if r.Queued() {
			offset = f.takeOffset(r)
		}
		r.Stamp(offset, pos, f.tail.storeTime)
		pos += int64(len(r))
	}
}

func (f *FSM) takeOffset(r record.Record) int64 {
	topic, _ := r.Tail()
	id := cq.ID{Topic: record.Text(topic), Queue: r.QueueID()}
	next := f.tail.next[id]
	if next == nil {
		_, end := f.Offsets(id)
		id.Topic, next = strings.Clone(id.Topic), &end
		f.tail.next[id] = next
	}
	*next++
	return *next - 1
}
