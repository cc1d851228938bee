package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"dlnode/cq"
	"dlnode/internal/base/fault"
	"dlnode/internal/base/pending"
	"dlnode/internal/base/record"
	"dlnode/internal/storage/deferred"
)

var (
	// ErrNoTransaction refuses to end a transaction that has its outcome already, or never began.
	ErrNoTransaction = errors.New("no such open transaction")
	// ErrTooManyTransactions refuses a half message while 100,000 have no outcome.
	ErrTooManyTransactions = errors.New("too many open transactions")
)

// maxOpenTransactions is a variable for tests.
var maxOpenTransactions int64 = 100_000

// Transaction names a half message: its PGROUP, and the Pos and QueueOffset of its Receipt.
type Transaction struct {
	Group            string
	Pos, QueueOffset int64
}

// parkHalf turns a message into the half that waits in its place.
func parkHalf(m *Message) error {
	if m.Properties.Get(deferred.Group) == "" {
		return errors.New("a half message needs its producer group in PGROUP")
	}
	// With either of these it would pass for Java's copy of another half.
	m.Properties = m.Properties.Without(deferred.CheckTimes).Without(deferred.FirstOffset)
	m.SysFlag &^= record.TransactionMask
	divert(m, deferred.HalfTopic, 0)
	return nil
}

// appendHalf counts the halves that are on their way too, so the limit is never passed.
// It ignores WAIT=false, since a half that is not applied cannot be decided.
func (s *Store) appendHalf(half []byte, done pending.Done) error {
	arriving := s.halves.arriving.Add(1)
	err := s.fsm.Unsettled() // or the producer would go on to a commit that cannot be stored
	if _, open := s.fsm.Transactions(0, 0); int64(open)+arriving > maxOpenTransactions {
		err = fmt.Errorf("%w: the limit is %d", ErrTooManyTransactions, maxOpenTransactions)
	} else if err == nil {
		err = s.append(half, func(stamped []byte, err error) {
			s.halves.arriving.Add(-1)
			done(stamped, err)
		})
	}
	if err != nil {
		s.halves.arriving.Add(-1)
	}
	return err
}

// EndTransaction commits a half message, which puts it in its queue, or rolls it
// back. It waits as Put does. The first outcome is final: any other, the same or
// not, gets ErrNoTransaction, so it is safe to call again after ErrUnknownOutcome.
func (s *Store) EndTransaction(ctx context.Context, t Transaction, commit bool) error {
	w := newWaiter()
	_, err := w.await(ctx, func() error { return s.endTransaction(t, commit, w.done) })
	return err
}

// EndTransactionAsync is to EndTransaction what PutAsync is to Put.
func (s *Store) EndTransactionAsync(t Transaction, commit bool, done func(error)) error {
	return s.endTransaction(t, commit, func(_ []byte, err error) { done(err) })
}

func (s *Store) endTransaction(t Transaction, commit bool, done pending.Done) error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	if _, self, _ := s.Leader(); !self { // it may only lag
		return ErrNotLeader
	}
	half, err := s.readHalf(t.QueueOffset, t.Pos)
	if err != nil {
		return err
	}
	if half.Properties.Get(deferred.Group) != t.Group {
		return fmt.Errorf("%w producer group %.80q: the half message at pos %d is another's", ErrInvalid, t.Group, t.Pos)
	}
	if !commit {
		return s.decide(&half, nil, done)
	}
	m, earlier := half, s.earlierTries(half)
	s.destinations.settling.RLock()
	defer s.destinations.settling.RUnlock()
	if s.destinations.orphaned(&half) { // the deletion rolls it back, or else the next round of checks
		return noTransaction(t.QueueOffset, t.Pos)
	}
	s.destinations.route(&m)
	m.Properties, m.SysFlag = m.Properties.Without(deferred.Repeats).Without(deferred.Sender), m.SysFlag|record.Committed
	s.putMark(&m, outcomeMark(&half), gained(&half, s.checksOf(t.QueueOffset)))
	return s.decide(&half, &m, done, earlier...)
}

func outcomeMark(half *Message) string {
	return deferred.Mark{Kind: deferred.Outcome, Offset: half.QueueOffset}.Before("")
}

// gained returns the properties that a half gains on its way to a consumer, or to a producer that is asked about it.
func gained(half *Message, checks int32) (p Properties) {
	if key := half.Properties.Get("UNIQ_KEY"); len(key) <= deferred.MaxTransactionID {
		p = p.With(deferred.TransactionID, key)
	}
	if checks > 0 {
		p = p.With(deferred.CheckTimes, strconv.Itoa(int(checks)))
	}
	return p
}

// checksOf returns how often producers have been asked about an open half.
func (s *Store) checksOf(offset int64) int32 {
	if checks, ok := s.halves.asking.Load(offset); ok {
		return checks.(int32)
	}
	if open, _ := s.fsm.Transactions(offset, 1); len(open) > 0 && open[0].Offset == offset {
		return open[0].Checks
	}
	return 0
}

// maxTries is how many halves one commit settles. Stock producers try three times.
const maxTries = 3

// earlierTries returns the offsets of the open halves that a retry stands in for. Its
// commit rolls them back: asked about one, the producer would commit the message again.
func (s *Store) earlierTries(half Message) (offsets []int64) {
	for len(offsets)+1 < maxTries {
		pos, err := strconv.ParseInt(half.Properties.Get(deferred.Repeats), 10, 64)
		if err != nil {
			break
		}
		r, err := s.readAt(pos)
		if err != nil {
			break // which costs a duplicate at most
		}
		earlier, err := s.readHalf(r.QueueOffset(), pos)
		if err != nil || pos >= half.Pos || !bytes.Equal(earlier.Body, half.Body) || slices.ContainsFunc(
			[]string{"UNIQ_KEY", deferred.Group, deferred.RealTopic, deferred.RealQueue},
			func(name string) bool { return earlier.Properties.Get(name) != half.Properties.Get(name) }) {
			break
		}
		offsets, half = append(offsets, earlier.QueueOffset), earlier
	}
	return offsets
}

func noTransaction(offset, pos int64) error {
	return fmt.Errorf("%w at offset %d and pos %d: it has its outcome already, or never began", ErrNoTransaction, offset, pos)
}

// readHalf returns a half that is open.
func (s *Store) readHalf(offset, pos int64) (Message, error) {
	if err := s.fsm.Unsettled(); err != nil {
		return Message{}, err
	}
	open, _ := s.fsm.Transactions(offset, 1)
	if len(open) == 0 || open[0].Offset != offset || open[0].Pos != pos {
		return Message{}, noTransaction(offset, pos)
	}
	r, err := s.readWaiting(deferred.Halves, offset, cq.Unit{Pos: pos, Size: open[0].Size})
	if err != nil && pos < s.log.Start() { // decided, and then deleted
		return Message{}, noTransaction(offset, pos)
	}
	return r, err
}

// decide writes a half's outcome. Its copy has the mark already. If there is none, the
// mark goes on RocketMQ's op record, which is otherwise there for the Java broker alone.
//
// Not through put: a disk past its watermark must not hold up what holds up retention.
func (s *Store) decide(half, itsCopy *Message, done pending.Done, withdrawn ...int64) error {
	op := opRecord(deferred.DecidedTag, strconv.AppendInt(nil, half.QueueOffset, 10))
	marked := itsCopy
	if marked == nil {
		marked, op.Properties = op, withMark(outcomeMark(half), op.Properties)
	}
	marked.PreparedPos = half.Pos
	records := s.appendRecord(nil, marked)
	if marked != op {
		records = s.appendRecord(records, op)
	}
	for _, offset := range withdrawn {
		records = s.appendRecord(records, opRecord(deferred.DecidedTag, strconv.AppendInt(nil, offset, 10)))
	}
	offset, pos := half.QueueOffset, half.Pos
	return s.append(records, func(stamped []byte, err error) {
		if stamped != nil && !record.Record(stamped).Queued() {
			err = noTransaction(offset, pos)
		}
		done(stamped, err)
	})
}

func opRecord(tag string, offsets []byte) *Message {
	return &Message{Topic: deferred.OpTopic, Properties: Properties("").With("TAGS", tag), Body: offsets, BornTime: fault.Now()}
}

// CheckPolicy says which open transactions CheckTransactions asks about.
type CheckPolicy struct {
	// Timeout (transactionTimeOut) is the age from which a half is checked, unless
	// it has CHECK_IMMUNITY_TIME_IN_SECONDS, of which three days count at most.
	Timeout time.Duration
	// Pause is the least time between two checks of one half, whichever nodes make them.
	Pause time.Duration
	// Max (transactionCheckMax) is how many checks a half gets. When the next is due,
	// it is moved to TRANS_CHECK_MAX_TIME_TOPIC, and that is its outcome.
	Max int
}

const (
	maxImmunity = 72 * time.Hour
	// checksPerRecord offsets fit the smallest segment.
	checksPerRecord = 128
)

// CheckTransactions makes one round of checks on the leader. It gives ask each
// half that is due, under its real topic and queue. If ask reports that a producer
// got the question, the check is counted in the log. The answer is an EndTransaction.
// A half that cannot be read does not hold up the others.
func (s *Store) CheckTransactions(ctx context.Context, policy CheckPolicy, ask func(half *Message) bool) error {
	s.halves.checkMu.Lock()
	defer s.halves.checkMu.Unlock()
	from, end := s.firstOpenHalf()
	if s.halves.seen.sight(from, end, policy.Timeout); from == end {
		return nil
	}
	var unreadable error
	for from < end {
		if err := cmp.Or(ctx.Err(), s.ConfirmLeader(ctx)); err != nil {
			return err
		}
		open, _ := s.fsm.Transactions(from, checksPerRecord)
		if len(open) == 0 {
			break
		}
		from = open[len(open)-1].Offset + 1
		var asked []byte
		var writes writeGroup
		for _, t := range open {
			if retry, _ := s.fsm.Transactions(t.Retry, 1); t.Retry > 0 && len(retry) > 0 && retry[0].Offset == t.Retry {
				continue // its retry is asked about first
			}
			half, err := s.readHalf(t.Offset, t.Pos)
			switch {
			case errors.Is(err, ErrNoTransaction):
			case err != nil:
				unreadable = err
			case s.destinations.orphaned(&half):
				writes.add(func(done pending.Done) error { return s.decide(&half, nil, done) })
			case !policy.due(t, &half, s.halves.seen.storedBy(&half)):
			case int(t.Checks) >= policy.Max:
				writes.add(func(done pending.Done) error { return s.discard(t, &half, done) })
			default:
				if s.halves.asking.Store(t.Offset, t.Checks+1); ask(forCheck(t, half)) {
					asked = append(strconv.AppendInt(asked, t.Offset, 10), ',')
				}
			}
		}
		if asked != nil {
			count := opRecord(deferred.CheckedTag, asked[:len(asked)-1])
			count.SysFlag = record.RolledBack
			writes.add(func(done pending.Done) error { return s.append(s.appendRecord(nil, count), done) })
		}
		err := writes.wait()
		if s.halves.asking.Clear(); err != nil {
			return err
		}
	}
	return unreadable
}

func (p CheckPolicy) due(t deferred.Transaction, half *Message, storedBy time.Time) bool {
	now, immunity := fault.Now(), p.Timeout
	if seconds, err := strconv.ParseUint(half.Properties.Get("CHECK_IMMUNITY_TIME_IN_SECONDS"), 10, 64); err == nil {
		immunity = time.Duration(min(seconds, uint64(maxImmunity/time.Second))) * time.Second
	}
	// A check in the future was stamped after a clock had been ahead, and says nothing.
	since := now.Sub(time.UnixMilli(t.CheckedAt))
	return now.Sub(storedBy) >= immunity && (since < 0 || since >= p.Pause)
}

func forCheck(t deferred.Transaction, half Message) *Message {
	properties := half.Properties
	restore(&half, deferred.HalfTopic)
	for name, value := range gained(&half, t.Checks+1).With("WAIT", "false").All() {
		half.Properties = half.Properties.With(name, value)
	}
	if half.Properties = half.Properties.Without(deferred.Repeats); len(half.Properties) > record.MaxProperties {
		half.Properties = properties
	}
	return &half
}

func (s *Store) discard(t deferred.Transaction, half *Message, done pending.Done) error {
	m := *half
	m.Topic, m.Properties = deferred.DiscardTopic, m.Properties.With(deferred.CheckTimes, strconv.Itoa(int(t.Checks)))
	if len(m.Properties) > record.MaxProperties-markRoom/2 { // one of Java's, which leaves no room
		m.Properties = m.Properties.Without(deferred.CheckTimes).Without("TRAN_MSG").Without(deferred.RealQueue)
	}
	m.Properties = withMark(outcomeMark(half), m.Properties)
	group, topic := half.Properties.Get(deferred.Group), half.Properties.Get(deferred.RealTopic)
	return s.decide(half, &m, func(stamped []byte, err error) {
		if err == nil {
			s.opts.Logger.Warn("a transaction was checked too often, and is moved to "+deferred.DiscardTopic,
				"group", group, "topic", topic, "pos", t.Pos, "checks", t.Checks)
		}
		done(stamped, err)
	})
}

// firstOpenHalf returns its offset, and the end of the halves' queue. With none open they are equal.
func (s *Store) firstOpenHalf() (offset, end int64) {
	_, end = s.fsm.Offsets(deferred.Halves)
	if open, _ := s.fsm.Transactions(0, 1); len(open) > 0 {
		return min(open[0].Offset, end), end
	}
	return end, end
}
