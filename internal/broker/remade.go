package broker

import "dlnode/internal/base/fault"

// A queue that is deleted and made again starts at 0, under consumers that may still
// hold offsets of the old one. Such an offset shows only by being past the queue's end.

// pastRemadeEnd reports whether an offset is past the end of such a queue. It needs a current replica.
func (b *Broker) pastRemadeEnd(key string, offset int64) bool {
	q, _ := parseOffsetKey(key) // a bad key names no queue
	if b.store.QueueGeneration(q.topic, q.id) == "" {
		return false
	}
	_, end := b.store.Offsets(q.topic, q.id)
	return offset > end
}

// resumeAt returns where a pull from past the end of such a queue goes on, and nil for any
// other queue. That is its start, unless the group has its own offset in a queue that is no
// longer new: then the cause is more likely a master that has lost its last messages.
func (b *Broker) resumeAt(q queueOfGroup, broadcast bool) *int64 {
	if b.store.QueueGeneration(q.topic, q.id) == "" {
		return nil
	}
	low, high := b.replicas.Bounds(q.topic, q.id)
	offset, stored, _ := b.storedOffset(q.key())
	if !stored || broadcast || offset < low || offset > high {
		return &low
	}
	now := fault.Now().UnixMilli()
	if first, err := b.storeTime(queue{q.topic, q.id}, low, now); err != nil || now-first < b.opts.limits.remade.Milliseconds() {
		return &low
	}
	return &offset
}
