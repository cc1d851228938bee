package broker

import (
	"cmp"
	"errors"
	"maps"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"dlnode/internal/base/fault"
	"dlnode/internal/base/record"
	"dlnode/internal/base/wait"
	"dlnode/internal/broker/dedup"
	"dlnode/internal/server/remoting"
	"dlnode/internal/storage/deferred"
	"dlnode/internal/storage/javameta"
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
	// urgentTail is how much of the log a new leader reads before it takes a send.
	// What was in flight is at the very end. It reads on meanwhile, up to wholeTail.
	urgentTail, wholeTail = 16 << 20, 256 << 20
	// goneField, in a oneway Forward, says that the follower's client has gone.
	goneField = "gone"
	// barrierTopic has records that are in no queue, and are only waited for.
	barrierTopic = "rmq_sys_barrier"
)

var errFirstCopyPending = errors.New("an earlier copy of this message is still being stored")

// repeats is what the leader knows of recent sends.
type repeats struct {
	table      dedup.Table
	suppressed atomic.Int64

	mu      sync.Mutex    // held while the log's tail is read for a new term
	era     atomic.Uint64 // the term that the table is for, plus one
	resting map[dedup.Sender]time.Time
	restMu  sync.Mutex
}

// sender is a connection's part in that.
type sender struct {
	id       dedup.Sender
	gone     atomic.Bool
	lastSend atomic.Int64 // Unix milliseconds

	// These are used by the lane's runner alone.
	suppressed map[dedup.Print]struct{}
	// waitedInVain is when a closeGrace last ran out. The whole lane waits with it, so
	// a client that resends much, or has had many timeouts, pays for one in a window.
	waitedInVain time.Time
}

// clientGone puts the connection's sends in doubt, here and on the leader.
func (c *conn) clientGone() {
	if c.sender.gone.Swap(true) {
		return
	}
	r := &c.b.repeats
	if idle := time.Since(time.UnixMilli(c.sender.lastSend.Load())); c.forwarded && c.sender.lastSend.Load() != 0 && idle > c.b.opts.IdleTimeout/2 {
		r.restMu.Lock() // a follower closes an idle upstream while its client stays
		defer r.restMu.Unlock()
		if r.resting == nil {
			r.resting = map[dedup.Sender]time.Time{}
		}
		r.resting[c.sender.id] = time.Now()
		return
	}
	r.table.Close(c.sender.id)
	c.lane.mu.Lock()
	defer c.lane.mu.Unlock()
	c.lane.upstream.reportGone(c)
}

func (u *upstream) reportGone(c *conn) {
	if u != nil && c.sender.gone.Load() {
		_ = u.client.Go(&remoting.Command{Code: remoting.Forward, Fields: []remoting.Field{{Name: goneField, Value: "true"}}}, nil)
	}
}

func (r *repeats) sweep(now time.Time, window time.Duration) {
	r.table.Expire(now, window)
	r.restMu.Lock()
	defer r.restMu.Unlock()
	for id, since := range r.resting {
		if now.Sub(since) > window {
			r.table.Close(id)
			delete(r.resting, id)
		}
	}
}

// exempt reports whether a topic's messages share their unique keys by design.
func exempt(topic string) bool {
	return strings.HasPrefix(topic, retryPrefix) || strings.HasPrefix(topic, deadLetterPrefix)
}

func (s *send) messages() []store.Message {
	if s.batch != nil {
		return s.batch
	}
	return []store.Message{s.msg}
}

// fingerprint is that of the first message, or zero if a repeat is to be stored.
func (s *send) fingerprint() dedup.Print {
	m := &s.msg
	if s.batch != nil {
		m = &s.batch[0]
	}
	if s.uniqueKey == "" || exempt(m.Topic) || s.resent {
		return 0
	}
	return dedup.PrintOf(m.Topic, s.uniqueKey, record.BodyCRC(m.Body))
}

// printOfRecord is the fingerprint of the send that r came from, or zero if it came from none.
func printOfRecord(r record.Record) dedup.Print {
	topicBytes, propertyBytes := r.Tail()
	topic, properties := record.Text(topicBytes), store.Properties(record.Text(propertyBytes))
	if r.SysFlag()&record.TransactionMask != 0 || strings.HasPrefix(string(properties), "DLN_") {
		return 0
	}
	key := properties.Get("UNIQ_KEY")
	if topic = sentTopic(topic, properties); key == "" || exempt(topic) {
		return 0
	}
	return dedup.PrintOf(topic, key, r.BodyCRC())
}

func isRetriedHalf(r record.Record) bool {
	topic, properties := r.Tail()
	return string(topic) == deferred.HalfTopic && store.Properties(record.Text(properties)).Get(deferred.Repeats) != ""
}

// sentTopic is the topic that a stored message was sent to. A delayed one waits on another.
func sentTopic(stored string, properties store.Properties) string {
	switch stored {
	case store.ScheduleTopic, deferred.HalfTopic, deferred.TimerTopic, javameta.TimerTopic:
		return properties.Get(deferred.RealTopic)
	}
	return stored
}

// sentQueue is to the queue what sentTopic is to the topic.
func sentQueue(stored *store.Message) int32 {
	if sentTopic(stored.Topic, stored.Properties) == stored.Topic {
		return stored.QueueID
	}
	id, _ := strconv.ParseInt(stored.Properties.Get(deferred.RealQueue), 10, 32) // the store wrote it
	return int32(id)
}

// unlessRepeat is jobKind.lead for a send: it calls proceed, unless the first copy's answer will do.
func (j *job) unlessRepeat(proceed func(*job) (blocking func())) (blocking func()) {
	c, r := j.c, &j.c.b.repeats
	if j.send.print = 0; c.b.opts.DuplicateWindow < 0 || j.req.Flag&remoting.FlagOneway != 0 {
		return proceed(j)
	}
	if j.send.print = j.send.fingerprint(); j.send.print == 0 {
		return proceed(j)
	}
	c.sender.lastSend.Store(j.deadline.UnixMilli())
	term := c.b.store.LeadTerm()
	current := r.era.Load() == term+1
	if current {
		if _, found := r.table.Claim(j.send.print, c.sender.id); !found {
			return proceed(j)
		}
	}
	return func() {
		if !current && !c.b.inheritSends(term) {
			j.send.print = 0
			j.settle(nil, store.ErrNotLeader)
		} else if resp, err := j.answerRepeat(term); resp != nil || err != nil {
			j.send.print = 0
			j.settle(resp, err)
		} else if blocking := proceed(j); blocking != nil {
			blocking()
		}
	}
}

// noteOutcome must follow every attempt to store a send, before the job is settled.
func (j *job) noteOutcome(receipts []store.Receipt, err error) {
	if j.send.print == 0 {
		return
	}
	pos := int64(dedup.Pending)
	if _, stored := storedCode(err); stored && len(receipts) > 0 && !receipts[0].StoreTime.IsZero() {
		pos = receipts[0].Pos
	} else if errors.Is(err, store.ErrUnknownOutcome) {
		pos = dedup.Unknown
	}
	j.c.b.repeats.table.Settle(j.send.print, j.c.sender.id, pos)
	j.send.print = 0
}

func (b *Broker) logTail() *dedup.Tail {
	st := b.store.Status()
	return &dedup.Tail{Read: b.store.ReadLog, Start: max(st.MinPos, st.CommittedPos-wholeTail), End: st.CommittedPos}
}

// inheritSends starts a term's table with the end of the log. It reports false if
// this node does not write in that term: the log may then grow behind the table.
func (b *Broker) inheritSends(term uint64) bool {
	r := &b.repeats
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.era.Load() == term+1 {
		return true
	}
	if role := b.store.Status().Role; role != store.RoleMaster && (term == 0 || term != b.store.LeadTerm()) {
		return false
	}
	inherit, tail := r.table.Reset(), b.logTail()
	since := fault.Now().Add(-b.opts.DuplicateWindow).UnixMilli()
	readBackTo := func(pos int64) (more bool) {
		for more = true; more && tail.End > pos; {
			records, _ := tail.Back() // what cannot be read costs duplicates at most
			more = len(records) > 0 && records[0].StoreTime() >= since && b.serving.Err() == nil
			for _, rec := range records {
				if p := printOfRecord(rec); p != 0 && rec.StoreTime() >= since && !inherit(p, rec.Pos(), isRetriedHalf(rec)) {
					more = false
				}
			}
		}
		return more
	}
	if readBackTo(tail.End - urgentTail) {
		b.background.Go(func() { readBackTo(tail.Start) })
	}
	r.era.Store(term + 1)
	return true
}

// answerRepeat returns neither a response nor an error if the send is to be stored, and has then claimed it.
func (j *job) answerRepeat(term uint64) (*remoting.Command, error) {
	c, p, table := j.c, j.send.print, &j.c.b.repeats.table
	first, found := table.Claim(p, c.sender.id)
	_, again := c.sender.suppressed[p]
	for began := time.Now(); found && !first.Deliberate; first, found = table.Claim(p, c.sender.id) {
		if again || len(c.sender.suppressed) >= dedup.Capacity {
			first.Deliberate = true
			break
		}
		another := first.Sender != c.sender.id
		// If this client has gone, its send is the earlier attempt, and was overtaken.
		inDoubt := first.Pos == dedup.Unknown || another && (c.sender.gone.Load() || !table.IsOpen(first.Sender))
		if inDoubt && first.Pos != dedup.Pending {
			if resp, err := j.answerAs(first.Pos); resp != nil || err != nil {
				return resp, err
			}
			first.Deliberate = !j.send.msg.Half // it is stored twice now, but a half's next try can still be tied to it
			break
		}
		waited := time.Since(began)
		if !inDoubt && waited > closeGrace {
			c.sender.waitedInVain = time.Now()
		}
		if !inDoubt && (!another || waited > closeGrace || time.Since(c.sender.waitedInVain) < c.b.opts.DuplicateWindow) {
			first.Deliberate = true
			break
		}
		if waited > busyLimit || !wait.Sleep(c.b.ctx, busyPause) {
			return nil, refuse(remoting.ServiceNotAvailable, "%v", errFirstCopyPending)
		}
	}
	if c.b.store.LeadTerm() != term { // the table may have been emptied for the next term, and not yet filled
		if !found {
			table.Settle(p, c.sender.id, dedup.Pending)
		}
		return nil, store.ErrNotLeader
	}
	if found {
		table.Set(p, dedup.Copy{Pos: dedup.Pending, Sender: c.sender.id, Deliberate: first.Deliberate})
	}
	return nil, nil
}

// answerAs gives the answer of the copy at pos, if that is this very send and is recent enough.
func (j *job) answerAs(pos int64) (*remoting.Command, error) {
	b, s := j.c.b, &j.send
	// What a classic master has stored may be neither synced nor on its slave. A
	// record behind it is acknowledged once both are. It also settles an unknown outcome.
	var outcome error
	if pos == dedup.Unknown || b.store.LeadTerm() == 0 {
		_, outcome = b.store.Put(b.ctx, &store.Message{Topic: barrierTopic, SysFlag: record.RolledBack})
	}
	if _, stored := storedCode(outcome); !stored && errors.Is(outcome, store.ErrUnknownOutcome) {
		return nil, refuse(remoting.ServiceNotAvailable, "%v", errFirstCopyPending)
	} else if !stored {
		return nil, outcome
	}
	if pos == dedup.Unknown {
		pos = b.findInTail(s.print)
	}
	copies := b.storedCopies(pos, s.messages())
	if copies == nil || !b.recent(&copies[0], s.msg.BornTime) || b.store.Deleted(&copies[0]) {
		return nil, nil
	}
	queue := sentQueue(&copies[0])
	if named := s.msg.QueueID; named >= 0 && named != queue {
		return nil, nil
	}
	if s.msg.Half {
		s.retriesHalf(&copies[0])
		return nil, nil
	}
	if b.checkQueue(s.msg.Topic, queue) != nil { // the first send did not get as far as creating its topic
		return nil, nil
	}
	s.msg.QueueID = queue
	receipts := make([]store.Receipt, len(copies))
	for i, m := range copies {
		receipts[i] = store.Receipt{Pos: m.Pos, QueueOffset: m.QueueOffset, StoreTime: m.StoreTime, Host: m.StoreHost}
	}
	if j.c.sender.suppressed == nil {
		j.c.sender.suppressed = map[dedup.Print]struct{}{}
	}
	j.c.sender.suppressed[s.print] = struct{}{}
	if !j.c.sender.gone.Load() {
		b.repeats.table.Set(s.print, dedup.Copy{Pos: pos, Sender: j.c.sender.id})
	}
	b.repeats.suppressed.Add(int64(len(copies)))
	return j.sendResponse(receipts, outcome)
}

// recent reports whether a first copy is young enough to answer a repeat that was
// born then. If its store time tells no age, the producer's own clock does.
func (b *Broker) recent(first *store.Message, born time.Time) bool {
	return b.inWindow(first.StoreTime) ||
		first.StoreTime.After(fault.Now()) && born.UnixMilli() > 0 && born.Sub(first.BornTime).Abs() <= b.opts.DuplicateWindow
}

// inWindow reports whether a store time is recent. After a clock was ahead they lie in the future, and tell no age.
func (b *Broker) inWindow(stored time.Time) bool {
	return fault.Now().Sub(stored).Abs() <= b.opts.DuplicateWindow
}

// findInTail returns the position of the last record with a fingerprint, or else -1.
func (b *Broker) findInTail(p dedup.Print) (pos int64) {
	tail := b.logTail()
	tail.Start = max(tail.Start, tail.End-urgentTail)
	for pos = -1; pos < 0; {
		records, _ := tail.Back() // what cannot be read costs a duplicate
		if len(records) == 0 {
			break
		}
		for _, r := range records {
			if printOfRecord(r) == p {
				pos = r.Pos()
			}
		}
	}
	return pos
}

// storedCopies returns the messages that lie from pos on, if they are those that were sent.
func (b *Broker) storedCopies(pos int64, sent []store.Message) (copies []store.Message) {
	for i := range sent {
		records, err := b.store.Lookup(pos)
		stored, parseErr := records.Messages()
		if cmp.Or(err, parseErr) != nil || !sameMessage(&stored[0], &sent[i]) || i > 0 && stored[0].QueueID != copies[0].QueueID {
			return nil
		}
		stored[0].Body = nil
		copies, pos = append(copies, stored[0]), pos+int64(len(records))
	}
	return copies
}

// sameMessage is stricter than a fingerprint: an application may change a tag, and send the object again.
func sameMessage(stored, sent *store.Message) bool {
	if sentTopic(stored.Topic, stored.Properties) != sent.Topic || stored.Flag != sent.Flag || string(stored.Body) != string(sent.Body) {
		return false
	}
	have, want := stored.Properties, sent.Properties
	for _, name := range []string{"MSG_REGION", "TRACE_ON", "WAIT"} { // each node adds its own, and not every release stores WAIT
		have, want = have.Without(name), want.Without(name)
	}
	if stored.Topic != sent.Topic {
		for _, name := range parkingProperties {
			have, want = have.Without(name), want.Without(name)
		}
	}
	return maps.Equal(maps.Collect(have.All()), maps.Collect(want.All()))
}

// parkingProperties are added to a message that waits.
var parkingProperties = []string{deferred.RealTopic, deferred.RealQueue, deferred.DueTime, deferred.Repeats, deferred.Sender}
