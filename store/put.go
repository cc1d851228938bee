package store

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"dlnode/internal/pending"
	"dlnode/internal/record"
)

// Put stores a message and waits for its acknowledgement. If ctx ends during
// the wait, the error is ErrUnknownOutcome.
func (s *Store) Put(ctx context.Context, m *Message) (Receipt, error) {
	w := waiters.Get().(*waiter)
	if err := w.await(ctx, func() error { return s.put(w.done, *m) }); err != nil {
		return Receipt{}, err
	}
	defer waiters.Put(w)
	return s.receipt(w.stamps[0]), nil
}

// PutBatch stores messages of one queue at consecutive offsets, and waits. They
// are acknowledged together or not at all.
func (s *Store) PutBatch(ctx context.Context, messages []Message) ([]Receipt, error) {
	w := newWaiter()
	if err := w.await(ctx, func() error { return s.put(w.done, messages...) }); err != nil {
		return nil, err
	}
	return s.receipts(w.stamps), nil
}

// PutAsync is Put without the wait. It copies the message, and puts are stored
// in the order of the calls. If it returns an error, the message is not stored
// and done is not called. Otherwise done is called once, from one of the store's
// goroutines; it holds up later acknowledgements, so it must not block.
func (s *Store) PutAsync(m *Message, done func(Receipt, error)) error {
	return s.put(func(stamped []byte, err error) {
		if err != nil {
			done(Receipt{}, err)
		} else {
			done(s.receipt(stampOf(stamped)), nil)
		}
	}, *m)
}

// PutBatchAsync is to PutBatch what PutAsync is to Put.
func (s *Store) PutBatchAsync(messages []Message, done func([]Receipt, error)) error {
	return s.put(func(stamped []byte, err error) { done(s.receipts(appendStamps(nil, stamped)), err) }, messages...)
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func (s *Store) put(done pending.Done, messages ...Message) error {
	if err := s.check(messages); err != nil {
		return err
	}
	buf := buffers.Get().(*[]byte)
	defer buffers.Put(buf)
	*buf = (*buf)[:0]
	for i := range messages {
		m := &messages[i]
		fields := record.Fields{
			Topic: m.Topic, Properties: string(m.Properties), Body: m.Body,
			QueueID: m.QueueID, Flag: m.Flag, SysFlag: m.SysFlag, ReconsumeTimes: m.ReconsumeTimes,
			PreparedPos: m.PreparedPos, BornHost: m.BornHost, StoreHost: s.opts.Host,
		}
		if !m.BornTime.IsZero() {
			fields.BornTime = m.BornTime.UnixMilli()
		}
		*buf = record.Append(*buf, &fields)
	}
	return s.append(*buf, done)
}

func (s *Store) append(records []byte, done pending.Done) error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	err := s.mode.Append(records, done)
	if errors.Is(err, pending.ErrTooLarge) {
		return fmt.Errorf("%w message: %w", ErrInvalid, err)
	}
	return err
}

// check refuses a put before any memory is spent on it.
func (s *Store) check(messages []Message) error {
	if len(messages) == 0 {
		return fmt.Errorf("%w batch: it is empty", ErrInvalid)
	}
	first := &messages[0]
	if err := CheckTopic(first.Topic); err != nil {
		return err
	}
	if first.QueueID < 0 {
		return fmt.Errorf("%w queue id %d: want 0 or more", ErrInvalid, first.QueueID)
	}
	bodies, size := 0, 0
	for i := range messages {
		m := &messages[i]
		if m.Topic != first.Topic || m.QueueID != first.QueueID {
			return fmt.Errorf("%w batch: message %d is for another topic or queue than the first", ErrInvalid, i+1)
		}
		if err := checkKind(m); err != nil {
			return fmt.Errorf("%w message: %w", ErrInvalid, err)
		}
		bodies += len(m.Body)
		size += record.MinSize + len(m.Body) + len(m.Topic) + len(m.Properties)
	}
	if limit := s.opts.MaxMessageSize; bodies > limit {
		return fmt.Errorf("%w message: %d bytes of body, but maxMessageSize is %d", ErrInvalid, bodies, limit)
	} else if size > limit+recordAllowance {
		return fmt.Errorf("%w batch: %d bytes as stored, but maxMessageSize is %d", ErrInvalid, size, limit)
	}
	return nil
}

// checkKind refuses what would be stored, but not treated as its producer expects.
func checkKind(m *Message) error {
	if err := record.CheckProperties(string(m.Properties)); err != nil {
		return err
	}
	if state := m.SysFlag & record.TransactionMask; state == record.Prepared || state == record.RolledBack {
		return errors.New("prepared and rolled-back messages are not supported")
	}
	if strings.Contains(string(m.Properties), "DELAY"+record.NameEnd) {
		if level, _ := strconv.Atoi(m.Properties.Get("DELAY")); level > 0 {
			return errors.New("delay levels are not supported")
		}
	}
	return nil
}

// stamp is what the log's writer gave a record.
type stamp struct{ pos, offset, storeTime int64 }

func stampOf(r record.Record) stamp { return stamp{r.Pos(), r.QueueOffset(), r.StoreTime()} }

func appendStamps(stamps []stamp, stamped []byte) []stamp {
	for len(stamped) > 0 {
		var r record.Record
		r, stamped = record.Cut(stamped)
		stamps = append(stamps, stampOf(r))
	}
	return stamps
}

func (s *Store) receipt(st stamp) Receipt {
	return Receipt{Pos: st.pos, QueueOffset: st.offset, StoreTime: time.UnixMilli(st.storeTime), Host: s.opts.Host}
}

func (s *Store) receipts(stamps []stamp) (receipts []Receipt) {
	for _, st := range stamps {
		receipts = append(receipts, s.receipt(st))
	}
	return receipts
}

// waiter turns a write's callback into a return. One whose wait succeeded can be used again.
type waiter struct {
	done    pending.Done
	outcome chan error
	stamps  []stamp
}

var waiters = sync.Pool{New: func() any { return newWaiter() }}

func newWaiter() *waiter {
	w := &waiter{outcome: make(chan error, 1)}
	w.done = func(stamped []byte, err error) {
		w.stamps = appendStamps(w.stamps[:0], stamped)
		w.outcome <- err
	}
	return w
}

// await calls start, which passes w.done to a write, and waits for the outcome.
func (w *waiter) await(ctx context.Context, start func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := start(); err != nil {
		return err
	}
	if ctx.Done() == nil {
		return <-w.outcome
	}
	select {
	case err := <-w.outcome:
		return err
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrUnknownOutcome, ctx.Err())
	}
}
