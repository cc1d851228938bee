// Package pending gathers writes into batches while they wait for the log.
// Both replication modes use it, so that a write costs one copy and no
// goroutine or channel of its own.
package pending

import (
	"errors"
	"sync"
)

var (
	// ErrBusy refuses a write while MaxBytes are waiting.
	ErrBusy = errors.New("too many writes are waiting")
	// ErrUnknown marks a write that may or may not have been stored.
	ErrUnknown = errors.New("outcome unknown")
	// ErrTooLarge refuses a write that no segment could hold.
	ErrTooLarge = errors.New("too large for a log segment")
)

const (
	// MaxBytes bounds the writes that have been admitted and not finished.
	MaxBytes = 64 << 20
	// maxBatchBytes is where a batch stops taking more. A larger write is a batch of its own.
	maxBatchBytes = 512 << 10
)

// Done learns the outcome of a write. If it is in the log, as it is with a nil
// error, records are the write's bytes as stamped, valid during the call.
type Done = func(records []byte, err error)

// Kind is a mode's own label for writes. A batch holds writes of one kind.
type Kind uint8

// Batch is writes laid end to end.
type Batch struct {
	Kind   Kind
	Data   []byte
	writes []write
}

type write struct {
	end  int // in Data
	done Done
}

var batches = sync.Pool{New: func() any { return new(Batch) }}

// Writes is the number of writes in the batch.
func (b *Batch) Writes() int { return len(b.writes) }

// Fit returns how many bytes of whole writes, starting at Data[from:], fit in room.
func (b *Batch) Fit(from int, room int64) int {
	if int64(len(b.Data)-from) <= room {
		return len(b.Data) - from
	}
	n := 0
	for _, w := range b.writes {
		if int64(w.end-from) > room {
			break
		}
		n = max(n, w.end-from)
	}
	return n
}

// Finish reports err to every write, in order, and gives the batch up.
func (b *Batch) Finish(err error) {
	if err != nil {
		b.Fail(err)
	} else {
		b.Report(nil)
	}
	b.Free()
}

// Fail reports err to every write, in order.
func (b *Batch) Fail(err error) {
	for _, w := range b.writes {
		w.done(nil, err)
	}
}

// Report gives every write its stamped bytes, and the outcome, which may be nil.
func (b *Batch) Report(outcome error) {
	from := 0
	for _, w := range b.writes {
		w.done(b.Data[from:w.end], outcome)
		from = w.end
	}
}

// Free gives up a batch whose writes know their outcome.
func (b *Batch) Free() {
	if cap(b.Data) <= 2*maxBatchBytes {
		clear(b.writes)
		b.Data, b.writes = b.Data[:0], b.writes[:0]
		batches.Put(b)
	}
}

// Queue is the writes that wait. Its owner locks it.
type Queue struct {
	batchBytes int
	waiting    []*Batch
	writes     int // in them
	bytes      int64
}

// NewQueue returns a queue for a log with that segment size. Batches are kept
// small against it, since one that does not fit wastes the rest of a segment.
func NewQueue(segmentSize int64) *Queue {
	return &Queue{batchBytes: int(min(maxBatchBytes, segmentSize/4))}
}

// Add copies a write into the queue.
func (q *Queue) Add(records []byte, done Done) error { return q.AddKind(0, records, done) }

// AddKind is Add for a mode that has several kinds of write.
func (q *Queue) AddKind(kind Kind, records []byte, done Done) error {
	if q.bytes > 0 && q.bytes+int64(len(records)) > MaxBytes {
		return ErrBusy
	}
	if n := len(q.waiting); n == 0 || q.waiting[n-1].Kind != kind || len(q.waiting[n-1].Data)+len(records) > q.batchBytes {
		q.waiting = append(q.waiting, batches.Get().(*Batch))
	}
	b := q.waiting[len(q.waiting)-1]
	b.Kind, b.Data = kind, append(b.Data, records...)
	b.writes = append(b.writes, write{len(b.Data), done})
	q.writes++
	q.bytes += int64(len(records))
	return nil
}

// Len is the number of batches that Take can return.
func (q *Queue) Len() int { return len(q.waiting) }

// Writes is the number of writes in those batches.
func (q *Queue) Writes() int { return q.writes }

// Next is the size of the batch that Take would return.
func (q *Queue) Next() int {
	if len(q.waiting) == 0 {
		return 0
	}
	return len(q.waiting[0].Data)
}

// Bytes is the size of the writes that were added and not released.
func (q *Queue) Bytes() int64 { return q.bytes }

// Take removes the oldest batch, or returns nil. It counts against MaxBytes until Release.
func (q *Queue) Take() *Batch {
	if len(q.waiting) == 0 {
		return nil
	}
	b := q.waiting[0]
	q.waiting, q.writes = append(q.waiting[:0], q.waiting[1:]...), q.writes-b.Writes()
	return b
}

// Release stops counting a batch. Call it before Finish.
func (q *Queue) Release(b *Batch) { q.bytes -= int64(len(b.Data)) }
