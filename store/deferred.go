package store

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"dlnode/cq"
	"dlnode/internal/base/fault"
	"dlnode/internal/base/pending"
	"dlnode/internal/base/record"
	"dlnode/internal/storage/deferred"
)

const (
	// markRoom is kept free in the properties of a half or timer, and settleRoom in
	// its segment, so that whatever settles it can be stored.
	markRoom   = 128
	settleRoom = 1024
)

// ownTopic reports whether a topic's queues are the store's, which are never deleted, and get no
// message that has waited. A program may still keep transactions on RocketMQ's topics as the Java broker does.
func ownTopic(name string) bool { return name == ScheduleTopic || deferred.OwnTopic(name) }

// divert turns a message into one that waits in a queue of the store's own.
func divert(m *Message, topic string, queue int32) {
	m.Properties = m.Properties.With(deferred.RealTopic, m.Topic).With(deferred.RealQueue, strconv.Itoa(int(m.QueueID)))
	m.Topic, m.QueueID = topic, queue
}

// restore gives a message that waits its own topic and queue again. One that names no
// valid queue goes to a dead-letter topic. dlnode writes none.
func restore(m *Message, waitedOn string) {
	queue, err := strconv.ParseUint(m.Properties.Get(deferred.RealQueue), 10, 31)
	if m.Topic, m.QueueID = m.Properties.Get(deferred.RealTopic), int32(queue); err != nil || CheckTopic(m.Topic) != nil || ownTopic(m.Topic) {
		m.Topic, m.QueueID = record.DeadLetterPrefix+waitedOn, 0
	}
}

// putMark gives a delivery its mark. Consumers get all the properties that the message
// waited with, as from the Java broker, and those in more. If that leaves no room, the
// ones that only served the wait go, and the delivery fits wherever the message did.
func (s *Store) putMark(m *Message, mark string, more Properties) {
	lean := m.Properties
	for name, value := range more.All() {
		m.Properties = m.Properties.With(name, value)
	}
	m.Properties = withMark(mark, m.Properties)
	if len(m.Properties) > record.MaxProperties || int64(record.MinSize+len(m.Body)+len(m.Topic)+len(m.Properties)+settleRoom/2) > s.opts.SegmentSize {
		m.Properties = withMark(mark, lean.Without(deferred.RealTopic).Without(deferred.RealQueue).Without("DELAY"))
	}
}

func withMark(mark string, p Properties) Properties {
	if p != "" && !strings.HasSuffix(string(p), record.ValueEnd) {
		p += record.ValueEnd
	}
	return Properties(mark) + p
}

// parkDeferred parks a message that is a half or has a time, and is not one of a batch.
func (s *Store) parkDeferred(m *Message, level int) error {
	state := m.SysFlag & record.TransactionMask
	switch {
	case m.Half && (level > 0 || !m.DeliverAt.IsZero()):
		return errors.New("a half message cannot be delayed or timed")
	case m.Half:
		if err := parkHalf(m); err != nil {
			return err
		}
	case state == record.Prepared || state == record.RolledBack:
		return errors.New("a prepared or rolled-back message cannot be timed")
	case m.DeliverAt.Year() > 9999:
		return fmt.Errorf("its time is in the year %d", m.DeliverAt.Year())
	case level > 0 || !m.DeliverAt.After(fault.Now()):
		return nil
	default:
		parkTimer(m)
	}
	if limit := record.MaxProperties - markRoom; len(m.Properties) > limit {
		return fmt.Errorf("properties have %d bytes as they wait: want at most %d", len(m.Properties), limit)
	}
	if size := record.MinSize + len(m.Body) + len(m.Topic) + len(m.Properties); int64(size+settleRoom) > s.opts.SegmentSize {
		return fmt.Errorf("%d bytes and their delivery are %w of %d", size, pending.ErrTooLarge, s.opts.SegmentSize)
	}
	return nil
}

// readWaiting reads a half or a timer.
func (s *Store) readWaiting(id cq.ID, offset int64, unit cq.Unit) (Message, error) {
	_, r, err := s.readUnit(nil, id, offset, unit)
	if err != nil {
		return Message{}, err
	}
	return decode(r), nil
}

// heldFrom is the position of the oldest message that still waits. Retention stops there.
func (s *Store) heldFrom() int64 {
	held, err := s.fsm.OldestTimer()
	if err != nil { // anything may wait in the damage, halves too
		return 0
	}
	if open, _ := s.fsm.Transactions(0, 1); len(open) > 0 {
		held = min(held, open[0].Pos)
	}
	return min(held, s.oldestDelayed())
}

func (s *Store) deferredInfo(info map[string]string) {
	_, open := s.fsm.Transactions(0, 0)
	info["openTransactions"], info["pendingTimers"] = strconv.Itoa(open), strconv.FormatInt(s.fsm.PendingTimers(), 10)
	if offset, end := s.firstOpenHalf(); end > 0 {
		info["transactionHalfOffset"] = strconv.FormatInt(offset, 10)
	}
}

// halves is what this node knows of half messages beside the log.
type halves struct {
	arriving atomic.Int64 // puts without an outcome
	checkMu  sync.Mutex   // one round of checks at a time
	seen     level
	// asking maps a half's offset to the number of a check that is not counted in the log yet. Its answer may come first.
	asking sync.Map
}

// writeGroup waits for writes of the store's own.
type writeGroup struct {
	wg      sync.WaitGroup
	mu      sync.Mutex
	upTo    int64 // where the last of them ends in the log
	failure error
}

// add calls start, which passes done to a write, and reports whether that began.
func (g *writeGroup) add(start func(done pending.Done) error) bool {
	g.wg.Add(1)
	done := func(stamped []byte, err error) {
		g.note(stamped, err)
		g.wg.Done()
	}
	err := start(done)
	if err != nil {
		done(nil, err)
	}
	return err == nil
}

// note records an outcome. A write with stamps is in the log, whatever its error.
func (g *writeGroup) note(stamped record.Record, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if stamped != nil {
		g.upTo = stamped.Pos() + int64(len(stamped))
	} else if g.failure == nil {
		g.failure = err
	}
}

// wait returns the first failure since the last call. Every write gets an outcome, at the latest when the store closes.
func (g *writeGroup) wait() (err error) {
	g.wg.Wait()
	err, g.failure = g.failure, nil
	return err
}
