package fsm

import (
	"strings"

	"dlnode/cq"
	"dlnode/internal/base/fault"
	"dlnode/internal/base/record"
	"dlnode/internal/storage/deferred"
)

// tail is how far the log's writer has run ahead of what is applied. It belongs
// to one term of leadership, since another leader may cut what it stamped.
type tail struct {
	next      map[cq.ID]*int64 // only the queues written to in this term
	delays    map[int32]int64  // likewise: the next offset to deliver in a queue of ScheduleTopic
	settled   settlements
	storeTime int64
}

// Lead begins a term as the log's writer. Every record in the log must have
// been applied, or be passed to Observe next. Calls of Lead, Observe and Stamp must not overlap.
func (f *FSM) Lead() {
	f.tail = tail{next: map[cq.ID]*int64{}, delays: map[int32]int64{}, storeTime: f.storeTime.Load()}
	f.tail.settled.outcomes = map[int64]int64{}
}

// Stamp gives well-formed records, about to be appended at pos, their
// positions, queue offsets and store time. Store times never go back.
func (f *FSM) Stamp(pos int64, records []byte) {
	f.tail.storeTime = max(f.tail.storeTime, fault.Now().UnixMilli())
	f.tail.settled.forget(f.Applied())
	for voidOutcome := false; len(records) > 0; {
		var r record.Record
		r, records = record.Cut(records)
		// A delivery out of turn is a repeat, or follows one that was lost, and a
		// transaction's second outcome comes too late. Such a record is made void
		// here, where the order of the log is decided.
		if voidOutcome = voidOutcome && isEcho(r); voidOutcome || !f.inTurn(r) {
			voidOutcome = voidOutcome || deferred.MarkOf(r).Kind == deferred.Outcome
			r.RollBack()
		}
		r.Stamp(f.advance(r), pos, f.tail.storeTime)
		f.tail.settled.note(r)
		pos += int64(len(r))
	}
}

// Observe counts stamped records that are in the log but not applied yet, so
// that Stamp goes on after them.
func (f *FSM) Observe(records []byte) {
	for len(records) > 0 {
		var r record.Record
		r, records = record.Cut(records)
		f.advance(r)
		f.tail.settled.note(r)
		f.tail.storeTime = max(f.tail.storeTime, r.StoreTime())
	}
}

// advance moves the tail past a record as applying it will, and returns its queue offset.
func (f *FSM) advance(r record.Record) int64 {
	if isMeta(r) {
		drops, _, _ := readDrops(r.Body()) // Apply reports a bad one
		for _, d := range drops {
			if next := f.nextOffset(d.Queue); d.appliesAt(*next) {
				*next = 0
			}
		}
	}
	if !r.Queued() {
		return 0
	}
	if queue, offset, ok := delivered(r); ok {
		f.tail.delays[queue] = offset + 1
	}
	topic, _ := r.Tail()
	next := f.nextOffset(cq.ID{Topic: record.Text(topic), Queue: r.QueueID()})
	*next++
	return *next - 1
}

func (f *FSM) nextOffset(id cq.ID) *int64 {
	next := f.tail.next[id]
	if next == nil {
		_, end := f.Offsets(id)
		id.Topic, next = strings.Clone(id.Topic), &end
		f.tail.next[id] = next
	}
	return next
}

func (f *FSM) nextDelivery(queue int32) int64 {
	applied, _ := f.Undelivered(queue)
	return max(applied, f.tail.delays[queue])
}
