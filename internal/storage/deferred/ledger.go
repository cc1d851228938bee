package deferred

import (
	"sync"

	"dlnode/cq"
	"dlnode/internal/base/record"
	"dlnode/internal/base/wire"
)

// The queues that messages wait in.
var (
	Halves = cq.ID{Topic: HalfTopic}
	Timers = cq.ID{Topic: TimerTopic}
)

// Queues are those that the same records were dispatched to.
type Queues interface {
	Offsets(id cq.ID) (minOffset, maxOffset int64)
	Read(id cq.ID, offset int64, units []cq.Unit) (int, error)
}

// Ledger is what waits. One goroutine applies records; any number read. Its
// zero value suits an empty log. Locks are taken in the order of the fields.
type Ledger struct {
	scanMu   sync.Mutex // held while a queue is read, so Apply never takes it
	schedule schedule
	oldest   int64 // no timer below this offset waits
	scanned  int64 // the value of drops that the two above belong to

	mu           sync.Mutex
	transactions transactions
	timers       progress
	drops        int64 // of the timers' queue
}

// Apply takes the log's next record, after the queues have.
func (l *Ledger) Apply(r record.Record, queues Queues) {
	name, _ := r.Tail()
	topic, mark := record.Text(name), MarkOf(r)
	if mark.Kind == Unmarked && !OwnTopic(topic) && r.SysFlag()&record.TransactionMask != record.Committed {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case mark.Kind == Delivery:
		if first, end := queues.Offsets(Timers); first <= mark.Offset && mark.Offset < end {
			l.timers.deliver(mark)
		}
	case mark.Kind == Outcome:
		l.transactions.close(l.transactions.find(mark.Offset, r.PreparedPos()))
		l.transactions.java.withOp = nil // dlnode writes now, so Java's checker has stopped
	case topic == TimerTopic:
		if r.Queued() && r.QueueID() == 0 {
			l.timers.pending++
		}
	default:
		l.transactions.apply(r, topic)
	}
}

// Drop forgets what waited in a queue that was deleted. Only an earlier release deletes them.
func (l *Ledger) Drop(id cq.ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch id {
	case Halves:
		l.transactions = transactions{}
	case Timers:
		l.timers = progress{}
		l.drops++
	}
}

const ledgerVersion = 1

// Encode returns the ledger as of a position, for a checkpoint.
func (l *Ledger) Encode(pos int64) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := wire.AppendInt(nil, ledgerVersion, pos, l.timers.pending, l.timers.turn, int64(len(l.timers.steps)))
	for _, s := range l.timers.steps {
		b = wire.AppendInt(b, s.seen, s.last.due, s.last.offset)
	}
	b = wire.AppendInt(b, int64(l.transactions.count()))
	for _, t := range l.transactions.list {
		if !t.closed {
			b = wire.AppendUint(wire.AppendInt(b, t.Offset, t.Pos, int64(t.Size), int64(t.Checks), t.CheckedAt, t.Retry), t.identity)
		}
	}
	return l.transactions.java.encode(b)
}

// Decode fills a new ledger in, and reports whether data is sound and as of that position.
func (l *Ledger) Decode(data []byte, pos int64) bool {
	r := wire.NewReader(data)
	if r.Int() != ledgerVersion || r.Int() != pos {
		return false
	}
	timers, open := progress{pending: r.Int(), turn: r.Int()}, transactions{}
	for range r.Count() {
		timers.steps = append(timers.steps, step{r.Int(), key{r.Int(), r.Int()}})
	}
	for range r.Count() {
		open.list = append(open.list, Transaction{
			Offset: r.Int(), Pos: r.Int(), Size: r.Int32(), Checks: r.Int32(), CheckedAt: r.Int(), Retry: r.Int(), identity: r.Uint(),
		})
	}
	if open.java.decode(r); r.Err() != nil {
		return false
	}
	l.timers, l.transactions = timers, open
	return true
}
