package jepsenlike

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	format "dlnode/internal/base/record"
	"dlnode/internal/server/remoting"
	"dlnode/store"
	"dlnode/test/jepsen-like/history"
)

const producerGroup = "halves"

func (r *round) startDeferredLoad() {
	for slot := range 2 {
		delayer, transactor := r.connect(slot), r.connect(slot+1)
		delayer.writeEvery(r.load, 150*time.Millisecond, delayer.sendDelayed)
		transactor.writeEvery(r.load, 200*time.Millisecond, transactor.transact())
	}
	for slot := range r.size {
		r.answerChecks(slot)
	}
}

func (s *session) composeFor(q history.Queue) []store.Message {
	messages := s.compose(smallBody, 1)
	messages[0].Topic, messages[0].QueueID = q.Topic, q.ID
	return messages
}

// sendDelayed sends a message with a delay level, or with either form of timer.
func (s *session) sendDelayed() {
	messages, wait := s.composeFor(delayedQueue), time.Duration(100+rand.IntN(1400))*time.Millisecond
	op, p := history.Send{Class: history.Delayed}, &messages[0].Properties
	now := time.Now()
	switch form := rand.IntN(3); {
	case form == 0:
		*p, wait = p.With("DELAY", "1"), delayLevel
	case form == 1 && s.skews.Load() == 0:
		*p, op.Relative = p.With("TIMER_DELAY_MS", fmt.Sprint(wait.Milliseconds())), true
	default:
		*p = p.With("TIMER_DELIVER_MS", fmt.Sprint(now.Add(wait).UnixMilli()))
	}
	op.Due = now.Sub(s.began) + wait - time.Millisecond // times on the wire are rounded down
	s.sendAs(op, messages)
}

// A line is a connection for the requests that package client does not make.
type line struct {
	*session
	conn      *remoting.Client
	onRequest func(*remoting.Command)
}

// ask returns nil if there was no answer.
func (l *line) ask(req *remoting.Command) (*remoting.Command, history.Span) {
	ctx, cancel := context.WithTimeout(context.Background(), l.timeout)
	defer cancel()
	begin := l.now()
	if door := l.doorAt(l.slot); l.conn == nil || l.conn.Err() != nil || door != l.door {
		l.close()
		socket, err := new(net.Dialer).DialContext(ctx, "tcp", door.addr)
		if err != nil {
			return nil, l.since(begin)
		}
		l.door, l.conn = door, remoting.NewClient(socket, l.onRequest)
	}
	resp, err := l.conn.Call(ctx, req)
	if err != nil {
		l.close()
	}
	return resp, l.since(begin)
}

func (l *line) close() {
	if l.conn != nil {
		l.conn.Close()
		l.conn = nil
	}
}

func succeeded(resp *remoting.Command) bool { return resp != nil && resp.Code == remoting.Success }

// decide ends a transaction. Any answer but success leaves it in doubt.
func (s *session) decide(key string, offset, pos int64, commit bool) {
	l := line{session: s.connect(s.slot)}
	defer l.close()
	req := &remoting.Command{Code: remoting.EndTransaction}
	req.Add("producerGroup", producerGroup)
	req.AddInt("tranStateTableOffset", offset)
	req.AddInt("commitLogOffset", pos)
	req.AddInt("commitOrRollback", map[bool]int64{true: format.Committed, false: format.RolledBack}[commit])
	req.Add("msgId", "u"+key)
	// Recorded first, since a check may still be under way when the history is judged.
	op := history.Decision{Span: history.Span{Begin: s.now(), End: history.Never}, Key: key, Commit: commit, Outcome: history.Unknown}
	at := record(s.round, &s.history.Decisions, op)
	if resp, span := l.ask(req); succeeded(resp) {
		op.End, op.Node, op.Outcome = span.End, l.door.id, history.Acked
		s.mu.Lock()
		defer s.mu.Unlock()
		s.history.Decisions[at] = op
	}
}

// transact returns a step that sends a half and ends its transaction, or leaves
// that to a check. The next step may repeat the decision, or contradict it.
func (s *session) transact() func() {
	var previous history.Send
	return func() {
		if m := previous.Messages; previous.Outcome == history.Acked && rand.IntN(3) == 0 {
			s.decide(m[0].Key, m[0].Offset, m[0].Pos, rand.IntN(2) == 0)
		}
		messages, commits := s.composeFor(halvesQueue), rand.IntN(3) > 0
		m := &messages[0]
		m.SysFlag, m.Properties = format.Prepared, m.Properties.With("TRAN_MSG", "true").With("PGROUP", producerGroup)
		key := m.Properties.Get("KEYS")
		s.mu.Lock()
		s.intents[key] = commits
		s.mu.Unlock()
		previous = s.sendAs(history.Send{Class: history.Half, Commits: commits}, messages)
		if half := previous.Messages[0]; previous.Outcome == history.Acked && rand.IntN(4) > 0 {
			s.decide(key, half.Offset, half.Pos, commits)
		}
	}
}

// answerChecks keeps a producer of the group known to a node. It outlasts the
// load, since every transaction must end.
func (r *round) answerChecks(slot int) {
	l := &line{session: r.connect(slot)}
	l.timeout = hastyTimeout
	checks := make(chan store.Message, 64)
	l.onRequest = func(req *remoting.Command) {
		if halves, err := store.Records(req.Clone().Body).Messages(); req.Code == remoting.CheckTransaction && err == nil && len(halves) == 1 {
			select {
			case checks <- halves[0]:
			default: // it will be asked again
			}
		}
	}
	heartbeat := &remoting.Command{Code: remoting.Heartbeat}
	heartbeat.Body = fmt.Appendf(nil, `{"clientID":"checked%d","producerDataSet":[{"groupName":%q}]}`, slot, producerGroup)
	r.lingerers.Go(func() {
		defer l.close()
		tick := time.NewTicker(500 * time.Millisecond)
		defer tick.Stop()
		for {
			select {
			case <-r.life.Done():
				return
			case <-tick.C:
				l.ask(heartbeat)
			case half := <-checks:
				key := half.Properties.Get("KEYS")
				r.mu.Lock()
				commits := r.intents[key]
				r.mu.Unlock()
				l.decide(key, half.QueueOffset, half.Pos, commits)
			}
		}
	})
}
