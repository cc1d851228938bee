package jepsenlike

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"dlnode/internal/base/wait"
	"dlnode/internal/server/remoting"
	"dlnode/store"
	"dlnode/test/jepsen-like/history"
)

// A stock consumer's timers are as long as a round, so a member has its own.
const (
	memberPeriod = 400 * time.Millisecond // of heartbeats, commits and rebalances
	pullSuspend  = 300 * time.Millisecond
	pullPause    = 50 * time.Millisecond
)

// A member speaks the protocol as a stock push consumer does, with the default
// CONSUME_FROM_LAST_OFFSET. It sends heartbeats to every node, and all else to
// one, which it changes when that fails. It reconnects whenever it has a request
// to make, so a pull can reach a node ahead of the heartbeat.
type member struct {
	*round
	history.Member
	at         int   // its index in the history
	version    int64 // of its subscription
	postFilter bool  // its pulls carry the subscription, as the Go client's do and Java's do not
	postOffset bool  // its pulls carry the offset to commit
	slot       atomic.Int32

	stop    context.CancelFunc
	polite  atomic.Bool   // it commits and unregisters when it is stopped
	ended   chan struct{} // closed once it has no connection left
	changed chan struct{} // capacity 1: the group's members have changed
	resets  chan []remoting.QueueEntry[int64]

	connMu sync.Mutex
	conns  map[string]*remoting.Client // by address
	heard  map[*remoting.Client]bool   // the connections on which a heartbeat was answered

	pullers map[int32]*puller // by queue id; only run uses it
}

// A puller reads one queue for a member.
type puller struct {
	queue  history.Queue
	offset atomic.Int64 // all below it is consumed
	stop   context.CancelFunc
	ended  chan struct{}
}

// startMember runs a member until it is stopped or the round ends.
func (r *round) startMember(group string, tags []string) *member {
	serial := r.serial.Add(1)
	ctx, stop := context.WithCancel(r.life)
	m := &member{
		round: r, version: serial, postFilter: rand.IntN(2) == 0, postOffset: rand.IntN(4) > 0,
		// The id starts at random, since its rank decides which queues the member gets.
		Member: history.Member{
			Span: history.Span{Begin: r.now(), End: history.Never}, Leaving: history.Never,
			Group: group, ID: fmt.Sprint(rand.IntN(10), "@", serial), Tags: tags,
		},
		stop: stop, ended: make(chan struct{}), changed: make(chan struct{}, 1), resets: make(chan []remoting.QueueEntry[int64], 8),
		conns: map[string]*remoting.Client{}, heard: map[*remoting.Client]bool{}, pullers: map[int32]*puller{},
	}
	m.slot.Store(rand.Int32N(int32(r.size)))
	m.at = record(r, &r.history.Members, m.Member)
	r.lingerers.Go(func() { m.run(ctx) })
	return m
}

// leave shuts the member down, or only drops its connections, and waits until it has gone.
func (m *member) leave(polite bool) {
	m.polite.Store(polite)
	m.stop()
	<-m.ended
}

// note changes the member's entry in the history.
func (m *member) note(change func(*history.Member)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.history.Members[m.at])
}

func (m *member) run(ctx context.Context) {
	defer close(m.ended)
	var heart sync.WaitGroup
	m.gated(func() { m.beat(ctx) })
	heart.Go(func() {
		for wait.Sleep(ctx, memberPeriod) {
			m.gated(func() { m.beat(ctx) })
		}
	})
	tick := time.NewTicker(memberPeriod)
	defer tick.Stop()
	for ctx.Err() == nil {
		m.rebalance(ctx)
		select {
		case <-ctx.Done():
		case <-m.changed:
		case offsets := <-m.resets:
			m.reset(offsets)
		case <-tick.C:
			for _, p := range m.pullers {
				m.commit(p)
			}
		}
	}
	heart.Wait()
	m.shutDown()
}

// gated makes requests that quiesce holds back: any of a member's may write to the log.
func (m *member) gated(requests func()) {
	m.gate.RLock()
	defer m.gate.RUnlock()
	requests()
}

func (m *member) shutDown() {
	m.note(func(h *history.Member) { h.Leaving = m.now() })
	for _, p := range m.pullers {
		if <-p.ended; m.polite.Load() {
			m.commit(p)
		}
	}
	var farewells sync.WaitGroup
	for _, conn := range m.conns {
		farewells.Go(func() {
			defer conn.Close()
			if m.polite.Load() {
				req := m.request(remoting.UnregisterClient)
				req.Add("clientID", m.ID)
				ctx, cancel := context.WithTimeout(m.life, hastyTimeout)
				defer cancel()
				_, _ = conn.Call(ctx, req) // it leaves either way
			}
		})
	}
	farewells.Wait()
	m.note(func(h *history.Member) { h.End = m.now() })
}

// connectTo returns the member's connection to a node, which it makes if need be.
func (m *member) connectTo(ctx context.Context, d door) (*remoting.Client, error) {
	m.connMu.Lock()
	defer m.connMu.Unlock()
	if conn := m.conns[d.addr]; conn != nil && conn.Err() == nil {
		return conn, nil
	}
	socket, err := (&net.Dialer{Timeout: pullPause}).DialContext(ctx, "tcp", d.addr)
	if err != nil {
		return nil, err
	}
	m.conns[d.addr] = remoting.NewClient(socket, m.onNotice)
	return m.conns[d.addr], nil
}

func (m *member) onNotice(req *remoting.Command) {
	switch req.Code {
	case remoting.ConsumersChanged:
		wait.Wake(m.changed)
	case remoting.ResetClientOffsets:
		offsets, err := remoting.ParseOffsetTable[int64](req.Body)
		if err != nil {
			m.violate(history.Altered, "the notice of a reset: %v", err)
		}
		select {
		case m.resets <- offsets:
		default: // a notice can be lost
		}
	}
}

// home is the node that gets the member's requests. A classic slave gets only
// pulls: when it is alone, its consumer list and its offsets are its own.
func (m *member) home(code int32) door {
	if !m.raft() && code != remoting.PullMessage {
		return m.doorAt(0)
	}
	return m.doorAt(int(m.slot.Load()))
}

// ask returns the answer of the member's node, and moves on to another if there was none.
func (m *member) ask(ctx context.Context, req *remoting.Command) (resp *remoting.Command, node string, err error) {
	m.gate.RLock()
	defer m.gate.RUnlock()
	ctx, cancel := context.WithTimeout(ctx, pullSuspend+hastyTimeout)
	defer cancel()
	slot, d := m.slot.Load(), m.home(req.Code)
	conn, err := m.connectTo(ctx, d)
	if err == nil {
		resp, err = conn.Call(ctx, req)
	}
	if err != nil && !errors.Is(err, context.Canceled) || err == nil && resp.Code == remoting.ServiceNotAvailable {
		m.slot.CompareAndSwap(slot, slot+1)
	}
	return resp, d.id, err
}

// askJSON reports whether the request succeeded.
func (m *member) askJSON(ctx context.Context, req *remoting.Command, into any) bool {
	resp, _, _ := m.ask(ctx, req)
	return succeeded(resp) && json.Unmarshal(resp.Body, into) == nil
}

func (m *member) request(code int32) *remoting.Command {
	req := &remoting.Command{Code: code}
	req.Add("consumerGroup", m.Group)
	return req
}

func (m *member) queueRequest(code int32, q history.Queue) *remoting.Command {
	req := m.request(code)
	req.Add("topic", q.Topic)
	req.AddInt("queueId", int64(q.ID))
	return req
}

func (m *member) expression() string { return cmp.Or(strings.Join(m.Tags, " || "), "*") }

// beat sends a heartbeat to every node.
func (m *member) beat(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, memberPeriod)
	defer cancel()
	body := fmt.Appendf(nil, `{"clientID":%q,"consumerDataSet":[{"groupName":%q,"consumeType":"CONSUME_PASSIVELY",`+
		`"messageModel":"CLUSTERING","consumeFromWhere":"CONSUME_FROM_LAST_OFFSET",`+
		`"subscriptionDataSet":[{"topic":%q,"subString":%q,"expressionType":"TAG","subVersion":%d}]}]}`,
		m.ID, m.Group, ordersTopic, m.expression(), m.version)
	var beats sync.WaitGroup
	defer beats.Wait()
	for _, d := range *m.doors.Load() {
		beats.Go(func() {
			conn, err := m.connectTo(ctx, d)
			if err != nil {
				return
			}
			if resp, _ := conn.Call(ctx, &remoting.Command{Code: remoting.Heartbeat, Body: body}); succeeded(resp) {
				m.connMu.Lock()
				defer m.connMu.Unlock()
				m.heard[conn] = true
			}
		})
	}
}

// heardEverywhere reports whether every node has a heartbeat on a connection that is still open.
func (m *member) heardEverywhere() bool {
	m.connMu.Lock()
	defer m.connMu.Unlock()
	return !slices.ContainsFunc(*m.doors.Load(), func(d door) bool {
		conn := m.conns[d.addr]
		return !m.heard[conn] || conn.Err() != nil
	})
}

// rebalance takes the member's share of the queues. Without an answer it keeps what it has.
func (m *member) rebalance(ctx context.Context) {
	var route struct{ QueueDatas []struct{ ReadQueueNums int } }
	req := &remoting.Command{Code: remoting.GetRoute}
	req.Add("topic", ordersTopic)
	if !m.askJSON(ctx, req, &route) || len(route.QueueDatas) == 0 {
		return
	}
	var list struct{ ConsumerIDList []string }
	begin, heard := m.now(), m.heardEverywhere()
	if !m.askJSON(ctx, m.request(remoting.GetConsumerList), &list) {
		return
	}
	slices.Sort(list.ConsumerIDList)
	rank := slices.Index(list.ConsumerIDList, m.ID)
	if rank >= 0 && heard {
		m.note(func(h *history.Member) { h.Listed = append(h.Listed, m.since(begin)) })
	}
	first, end := share(route.QueueDatas[0].ReadQueueNums, len(list.ConsumerIDList), rank)
	for id, p := range m.pullers {
		if id < first || id >= end || isClosed(p.ended) {
			m.giveUp(p)
		}
	}
	for id := first; id < end; id++ {
		if m.pullers[id] == nil {
			m.take(ctx, history.Queue{Topic: ordersTopic, ID: id})
		}
	}
}

// share is the average allocation: each member gets a run of queues, and the first ones get the odd queues.
func share(queues, members, rank int) (first, end int32) {
	if rank < 0 {
		return 0, 0
	}
	start := func(rank int) int32 { return int32(rank*(queues/members) + min(rank, queues%members)) }
	return start(rank), start(rank + 1)
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// take starts to read a queue from the group's offset, or from its end if the group has none.
func (m *member) take(ctx context.Context, q history.Queue) {
	resp, _, _ := m.ask(ctx, m.queueRequest(remoting.QueryConsumerOffset, q))
	if resp != nil && resp.Code == remoting.QueryNotFound {
		resp, _, _ = m.ask(ctx, m.queueRequest(remoting.GetMaxOffset, q))
	}
	if !succeeded(resp) {
		return
	}
	offset, err := resp.Int("offset")
	if err != nil {
		m.violate(history.Altered, "the offset of %s in %s: %v", m.Group, q, err)
		return
	}
	ctx, stop := context.WithCancel(ctx)
	p := &puller{queue: q, stop: stop, ended: make(chan struct{})}
	p.offset.Store(offset)
	m.pullers[q.ID] = p
	go func() {
		defer close(p.ended)
		for m.pullOnce(ctx, p) && wait.Sleep(ctx, pullPause) {
		}
	}()
}

func (p *puller) halt() {
	p.stop()
	<-p.ended
}

func (m *member) giveUp(p *puller) {
	p.halt()
	m.commit(p)
	delete(m.pullers, p.queue.ID)
}

// reset moves the member's queues where the broker's notice says. The next rebalance takes them up again.
func (m *member) reset(offsets []remoting.QueueEntry[int64]) {
	for _, e := range offsets {
		if p := m.pullers[e.ID]; p != nil {
			p.halt()
			p.offset.Store(e.Value)
			m.giveUp(p)
		}
	}
}

// commit is oneway, as a stock client's is.
func (m *member) commit(p *puller) {
	req := m.queueRequest(remoting.UpdateConsumerOffset, p.queue)
	req.AddInt("commitOffset", p.offset.Load())
	m.gated(func() {
		if conn, err := m.connectTo(m.life, m.home(req.Code)); err == nil {
			_ = conn.Go(req, nil) // the next commit says the same
		}
	})
}

func (m *member) pullRequest(q history.Queue, offset int64) *remoting.Command {
	req, flags := m.queueRequest(remoting.PullMessage, q), int64(remoting.PullSuspend)
	if m.postFilter {
		flags |= remoting.PullSubscription
		req.Add("subscription", m.expression())
	}
	if m.postOffset && offset > 0 {
		flags |= remoting.PullCommitOffset
	}
	req.AddInt("queueOffset", offset)
	req.AddInt("commitOffset", offset)
	req.AddInt("maxMsgNums", 32)
	req.AddInt("sysFlag", flags)
	req.AddInt("suspendTimeoutMillis", pullSuspend.Milliseconds())
	req.AddInt("subVersion", m.version)
	req.Add("expressionType", "TAG")
	return req
}

// pullOnce consumes one answer. It returns false if the offset has moved, upon
// which a stock client commits the new one and gives the queue up.
func (m *member) pullOnce(ctx context.Context, p *puller) bool {
	d := history.Delivery{Group: m.Group, Member: m.ID, Queue: p.queue, From: p.offset.Load()}
	begin := m.now()
	resp, node, err := m.ask(ctx, m.pullRequest(p.queue, d.From))
	if err != nil || !slices.Contains([]int32{remoting.Success, remoting.PullNotFound, remoting.PullRetryImmediately, remoting.PullOffsetMoved}, resp.Code) {
		return true
	}
	d.Span, d.Node = m.since(begin), node
	messages, err := store.Records(resp.Body).Messages()
	if err == nil {
		d.Next, err = resp.Int("nextBeginOffset")
	}
	if err != nil {
		m.violate(history.Altered, "%s, %s: served damage from offset %d on: %v", node, p.queue, d.From, err)
		return true
	}
	for _, message := range messages {
		if m.Takes(message.Properties.Get("TAGS")) {
			d.Keys = append(d.Keys, message.Properties.Get("KEYS"))
		}
	}
	record(m.round, &m.history.Deliveries, d)
	p.offset.Store(d.Next)
	return resp.Code != remoting.PullOffsetMoved
}
