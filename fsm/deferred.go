package fsm

import (
	"cmp"
	"fmt"
	"maps"

	"dlnode/internal/base/record"
	"dlnode/internal/storage/deferred"
)

// A checkpoint holds the view's ledger as the one value of a table. A release
// that knows no ledger carries the table along unchanged, and the position in it
// then gives that away.
const ledgerTable, ledgerKey = OwnTables + "deferred", "ledger"

func (v *view) hasDeferred() bool {
	firstHalf, halves := v.queues.Offsets(deferred.Halves)
	firstTimer, timers := v.queues.Offsets(deferred.Timers)
	return firstHalf < halves || firstTimer < timers
}

// saveDeferred adds the ledger to a checkpoint. The caller holds applyMu.
func (v *view) saveDeferred(s *state) {
	if v.hasDeferred() {
		s.meta[ledgerTable] = map[string]string{ledgerKey: string(v.ledger.Encode(s.pos))}
	}
}

// takeLedger removes the ledger from a state's tables.
func (s *state) takeLedger() []byte {
	defer delete(s.meta, ledgerTable)
	return []byte(s.meta[ledgerTable][ledgerKey])
}

// noLedger calls for a rebuild as damage does, though nothing is damaged.
type noLedger struct{}

func (noLedger) Error() string {
	return "the checkpoint is from a release that kept no track of transactions and timers"
}
func (noLedger) Unwrap() error { return ErrCorrupt }

// loadDeferred gives a view that was opened from the checkpoint at pos its ledger.
func (v *view) loadDeferred(ledger []byte, pos int64) error {
	if v.hasDeferred() && !v.ledger.Decode(ledger, pos) {
		return noLedger{}
	}
	return nil
}

// Unsettled returns an error while outcomes or deliveries may lie in damaged parts
// of the log. What seems to wait may then have been settled, so Stamp voids all that would settle it.
func (f *FSM) Unsettled() error {
	f.viewMu.RLock()
	defer f.viewMu.RUnlock()
	if f.view.unsettled {
		return errUnsettled
	}
	return nil
}

var (
	errUnsettled  = fmt.Errorf("transactions and timers are held until the log is repaired: %w", ErrCorrupt)
	errLostTimers = fmt.Errorf("timers are held until the log is repaired: %w", ErrCorrupt)
)

// readTimers is read, unless damage hides which timers wait or when. No rebuild would help then.
func (f *FSM) readTimers(call func(*view) error) error {
	var held error
	err := f.read(func(v *view) error {
		switch {
		case v.unsettled:
			held = errUnsettled
		case v.lostTimers:
			held = errLostTimers
		default:
			return call(v)
		}
		return nil
	})
	return cmp.Or(err, held)
}

// Transactions returns up to limit of the open ones, from an offset on, and how many there are in all.
func (f *FSM) Transactions(from int64, limit int) (some []deferred.Transaction, all int) {
	f.viewMu.RLock()
	defer f.viewMu.RUnlock()
	return f.view.ledger.Transactions(f.view.queues, from, limit)
}

// DueTimers returns up to limit of the timers that are due by a time, in the order
// in which they must be delivered, and when the next is due, or math.MaxInt64.
func (f *FSM) DueTimers(by int64, limit int) (due []deferred.Timer, next int64, err error) {
	err = f.readTimers(func(v *view) (err error) {
		due, next, err = v.ledger.DueTimers(v.queues, by, limit)
		return err
	})
	return due, next, err
}

// PendingTimers is how many timed messages wait.
func (f *FSM) PendingTimers() int64 {
	f.viewMu.RLock()
	defer f.viewMu.RUnlock()
	return f.view.ledger.PendingTimers()
}

// OldestTimer returns the position of the first that waits, or math.MaxInt64. It fails whenever Unsettled does.
func (f *FSM) OldestTimer() (pos int64, err error) {
	err = f.readTimers(func(v *view) (err error) {
		pos, err = v.ledger.OldestTimer(v.queues)
		return err
	})
	return pos, err
}

// settlements are the marked records that are stamped. Each counts until it is
// applied, and has its position for that.
type settlements struct {
	outcomes      map[int64]int64 // by the half's offset
	turn, turnPos int64           // after the last delivery of a timer, if turnPos is not 0
}

func (s *settlements) forget(applied int64) {
	maps.DeleteFunc(s.outcomes, func(_, pos int64) bool { return pos < applied })
	if s.turnPos < applied {
		s.turnPos = 0
	}
}

// note takes a stamped record.
func (s *settlements) note(r record.Record) {
	switch m := deferred.MarkOf(r); m.Kind {
	case deferred.Outcome:
		s.outcomes[m.Offset] = r.Pos()
	case deferred.Delivery:
		s.turn, s.turnPos = m.NextTurn(), r.Pos()
	}
}

// inTurn reports whether a record that is about to be stamped may take effect.
func (f *FSM) inTurn(r record.Record) bool {
	if queue, offset, ok := delivered(r); ok {
		return offset == f.nextDelivery(queue)
	}
	m, stamped := deferred.MarkOf(r), &f.tail.settled
	if m.Kind == deferred.Unmarked {
		return true
	}
	f.viewMu.RLock()
	defer f.viewMu.RUnlock()
	if f.view.unsettled {
		return false
	}
	if m.Kind == deferred.Outcome {
		_, decided := stamped.outcomes[m.Offset]
		return !decided && f.view.ledger.IsOpen(f.view.queues, m.Offset, r.PreparedPos())
	}
	turn, waits := f.view.ledger.Turn(f.view.queues, m)
	if stamped.turnPos != 0 {
		turn = stamped.turn
	}
	return waits && m.Turn == turn
}

// isEcho reports whether r is the op record that tells the Java broker of the outcome before it.
func isEcho(r record.Record) bool {
	topic, _ := r.Tail()
	return string(topic) == deferred.OpTopic && deferred.MarkOf(r).Kind == deferred.Unmarked
}
