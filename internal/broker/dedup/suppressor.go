package dedup

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"dlnode/internal/base/record"
	"dlnode/internal/base/schema"
	"dlnode/internal/base/wait"
	"dlnode/internal/broker/refusal"
	"dlnode/internal/storage/deferred"
	"dlnode/store"
)

// A send that repeats a message gets the first copy's answer if that answer may
// never have arrived: the copy is from an earlier term, its connection has ended,
// or its outcome was unknown. Any other repeat is stored, since applications do
// send one message object twice. So is every repeat of what was stored twice already.
//
// A repeat for another queue is always stored. It may be a retry, but it may also be
// one message object that goes to several queues, and whose first send was acknowledged.

const (
	// closeGrace is how long a repeat waits for news that the first copy's
	// connection has ended. That news can take a hop more than the repeat.
	closeGrace = 500 * time.Millisecond
	// pendingLimit is how long it waits for the first copy to be stored. Clients give a send 3 s.
	pendingLimit = 2 * time.Second
	// urgentTail is how much of the log a new leader reads before it takes a send.
	// What was in flight is at the very end. It reads on meanwhile, up to wholeTail.
	urgentTail, wholeTail = 16 << 20, 256 << 20
	// barrierTopic has records that are in no queue, and are only waited for.
	barrierTopic = "rmq_sys_barrier"
)

var errFirstCopyPending = refusal.New(refusal.Unavailable, "an earlier copy of this message is still being stored")

// Store is what a Suppressor needs of the store.
type Store interface {
	Status() store.Status
	LeadTerm() uint64
	ReadLog(pos int64, size int) ([]byte, error)
	Lookup(pos int64) (store.Records, error)
	Deleted(*store.Message) bool
	Put(context.Context, *store.Message) (store.Receipt, error)
}

// Options configure a Suppressor.
type Options struct {
	Store      Store
	Window     time.Duration // for how long a retry is stored once
	Clock      func() time.Time
	CheckQueue func(schema.Queue) error
	// Serving ends the reading of the log's tail, which runs in Background. Ctx ends all waiting.
	Serving, Ctx context.Context
	Background   *sync.WaitGroup
}

// A Suppressor is what the leader knows of recent sends.
type Suppressor struct {
	Options
	Suppressed atomic.Int64 // the messages that were not stored again

	table table
	mu    sync.Mutex    // held while the log's tail is read for a new term
	era   atomic.Uint64 // the term that the table is for, plus one

	restMu  sync.Mutex
	resting map[senderID]time.Time
}

// A Conn is one connection's part in that.
type Conn struct {
	id       senderID
	gone     atomic.Bool
	lastSend atomic.Int64 // Unix milliseconds

	// These are used for one send at a time.
	// suppressed has the messages that were answered from a first copy. This connection has had that answer, so it means any further repeat.
	suppressed map[fingerprint]struct{}
	// waitedInVain is when a closeGrace last ran out. All the connection's sends wait with it, so
	// a client that resends much, or has had many timeouts, pays for one in a window.
	waitedInVain time.Time
}

// Gone reports whether the connection's client has gone.
func (c *Conn) Gone() bool { return c.gone.Load() }

// Open must come before a connection's first send.
func (s *Suppressor) Open(c *Conn) { c.id = s.table.Open() }

// Close puts a connection's sends in doubt, and reports whether that is news. One that has sent
// nothing for restAfter is put in doubt only a window later: a follower closes an idle
// connection while its client stays.
func (s *Suppressor) Close(c *Conn, restAfter time.Duration) bool {
	if c.gone.Swap(true) {
		return false
	}
	if last := c.lastSend.Load(); last == 0 || time.Since(time.UnixMilli(last)) <= restAfter {
		s.table.Close(c.id)
		return true
	}
	s.restMu.Lock()
	defer s.restMu.Unlock()
	if s.resting == nil {
		s.resting = map[senderID]time.Time{}
	}
	s.resting[c.id] = time.Now()
	return false
}

// Sweep forgets what is older than the window.
func (s *Suppressor) Sweep(now time.Time) {
	s.table.Expire(now, s.Window)
	s.restMu.Lock()
	defer s.restMu.Unlock()
	for id, since := range s.resting {
		if now.Sub(since) > s.Window {
			s.table.Close(id)
			delete(s.resting, id)
		}
	}
}

// An Attempt is one try to store a send.
type Attempt struct {
	conn  *Conn
	print fingerprint // while the table has its copy as pending
	term  uint64
}

// Begin claims a send whose first message has a unique key. It never blocks. If the
// send may be a repeat, or the term is new, it reports false, and Resolve must follow.
func (s *Suppressor) Begin(a *Attempt, c *Conn, first *store.Message, uniqueKey string, now time.Time) (claimed bool) {
	if *a = (Attempt{conn: c}); s.Window < 0 || uniqueKey == "" || exempt(first.Topic) {
		return true
	}
	a.print, a.term = printOf(first.Topic, uniqueKey, record.BodyCRC(first.Body)), s.Store.LeadTerm()
	c.lastSend.Store(now.UnixMilli())
	if s.era.Load() != a.term+1 {
		return false
	}
	_, found := s.table.Claim(a.print, c.id)
	return !found
}

// Resolve returns neither receipts nor an error if the messages are to be stored, and has then claimed them.
// Otherwise it returns the first copy's outcome, as a put would. It may change the messages' queue and properties.
func (s *Suppressor) Resolve(a *Attempt, sent []store.Message) (receipts []store.Receipt, err error) {
	if err = store.ErrNotLeader; s.era.Load() == a.term+1 || s.inherit(a.term) {
		receipts, err = s.resolve(a, sent)
	}
	if receipts != nil || err != nil {
		a.print = 0
	}
	return receipts, err
}

// End must follow every attempt. It has no receipts unless the messages were stored.
func (s *Suppressor) End(a *Attempt, receipts []store.Receipt, err error) {
	if a.print == 0 {
		return
	}
	pos := int64(posPending)
	if len(receipts) > 0 {
		pos = receipts[0].Pos
	} else if errors.Is(err, store.ErrUnknownOutcome) {
		pos = posUnknown
	}
	s.table.Settle(a.print, a.conn.id, pos)
	a.print = 0
}

// Stored reports whether a put that ended with err has stored its messages, if less safely than it was to.
func Stored(err error) bool {
	return err == nil || errors.Is(err, store.ErrFlushTimeout) || errors.Is(err, store.ErrSlaveUnavailable) || errors.Is(err, store.ErrSlaveTimeout)
}

func (s *Suppressor) logTail() *tailReader {
	st := s.Store.Status()
	return &tailReader{Read: s.Store.ReadLog, Start: max(st.MinPos, st.CommittedPos-wholeTail), End: st.CommittedPos}
}

// inherit starts a term's table with the end of the log. It reports false if
// this node does not write in that term: the log may then grow behind the table.
func (s *Suppressor) inherit(term uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.era.Load() == term+1 {
		return true
	}
	if role := s.Store.Status().Role; role != store.RoleMaster && (term == 0 || term != s.Store.LeadTerm()) {
		return false
	}
	add, tail := s.table.Reset(), s.logTail()
	since := s.Clock().Add(-s.Window).UnixMilli()
	readBackTo := func(pos int64) (more bool) {
		for more = true; more && tail.End > pos; {
			records, _ := tail.Back() // what cannot be read costs duplicates at most
			more = len(records) > 0 && records[0].StoreTime() >= since && s.Serving.Err() == nil
			for _, rec := range records {
				if p := printOfRecord(rec); p != 0 && rec.StoreTime() >= since && !add(p, rec.Pos(), isRetriedHalf(rec)) {
					more = false
				}
			}
		}
		return more
	}
	if readBackTo(tail.End - urgentTail) {
		s.Background.Go(func() { readBackTo(tail.Start) })
	}
	s.era.Store(term + 1)
	return true
}

func (s *Suppressor) resolve(a *Attempt, sent []store.Message) ([]store.Receipt, error) {
	c, p := a.conn, a.print
	first, found := s.table.Claim(p, c.id)
	_, again := c.suppressed[p]
	for began := time.Now(); found && !first.Deliberate; first, found = s.table.Claim(p, c.id) {
		if again || len(c.suppressed) >= capacity {
			first.Deliberate = true
			break
		}
		another := first.sender != c.id
		// If this client has gone, its send is the earlier attempt, and was overtaken.
		inDoubt := first.Pos == posUnknown || another && (c.Gone() || !s.table.IsOpen(first.sender))
		if inDoubt && first.Pos != posPending {
			if receipts, err := s.answerAs(a, first.Pos, sent); receipts != nil || err != nil {
				return receipts, err
			}
			first.Deliberate = !sent[0].Half // it is stored twice now, but a half's next try can still be tied to it
			break
		}
		waited := time.Since(began)
		if !inDoubt && waited > closeGrace {
			c.waitedInVain = time.Now()
		}
		if !inDoubt && (!another || waited > closeGrace || time.Since(c.waitedInVain) < s.Window) {
			first.Deliberate = true
			break
		}
		if waited > pendingLimit || !wait.Sleep(s.Ctx, time.Millisecond) {
			return nil, errFirstCopyPending
		}
	}
	if s.Store.LeadTerm() != a.term { // the table may have been emptied for the next term, and not yet filled
		if !found {
			s.table.Settle(p, c.id, posPending)
		}
		return nil, store.ErrNotLeader
	}
	if found {
		s.table.Set(p, lastCopy{Pos: posPending, sender: c.id, Deliberate: first.Deliberate})
	}
	return nil, nil
}

// answerAs gives the outcome of the copy at pos, if that is this very send and is recent enough.
func (s *Suppressor) answerAs(a *Attempt, pos int64, sent []store.Message) ([]store.Receipt, error) {
	// What a classic master has stored may be neither synced nor on its slave. A
	// record behind it is acknowledged once both are. It also settles an unknown outcome.
	var outcome error
	if pos == posUnknown || s.Store.LeadTerm() == 0 {
		_, outcome = s.Store.Put(s.Ctx, &store.Message{Topic: barrierTopic, SysFlag: record.RolledBack})
	}
	if !Stored(outcome) && errors.Is(outcome, store.ErrUnknownOutcome) {
		return nil, errFirstCopyPending
	} else if !Stored(outcome) {
		return nil, outcome
	}
	if pos == posUnknown {
		pos = s.findInTail(a.print)
	}
	m, copies := &sent[0], s.storedCopies(pos, sent)
	if copies == nil || !s.recent(&copies[0], m.BornTime) || s.Store.Deleted(&copies[0]) {
		return nil, nil
	}
	queue := sentQueue(&copies[0])
	if named := m.QueueID; named >= 0 && named != queue {
		return nil, nil
	}
	if m.Half {
		// It is stored all the same, tied to the first: that may have had its receipt, and a rollback be on its way.
		m.Properties = m.Properties.With(deferred.Repeats, strconv.FormatInt(copies[0].Pos, 10))
		return nil, nil
	}
	if s.CheckQueue(schema.Queue{Topic: m.Topic, ID: queue}) != nil { // the first send did not get as far as creating its topic
		return nil, nil
	}
	m.QueueID = queue
	receipts := make([]store.Receipt, len(copies))
	for i, m := range copies {
		receipts[i] = store.Receipt{Pos: m.Pos, QueueOffset: m.QueueOffset, StoreTime: m.StoreTime, Host: m.StoreHost}
	}
	c := a.conn
	if c.suppressed == nil {
		c.suppressed = map[fingerprint]struct{}{}
	}
	c.suppressed[a.print] = struct{}{}
	if !c.Gone() {
		s.table.Set(a.print, lastCopy{Pos: pos, sender: c.id})
	}
	s.Suppressed.Add(int64(len(copies)))
	return receipts, outcome
}
