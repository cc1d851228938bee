package broker

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"dlnode/internal/base/filter"
	"dlnode/internal/base/wait"
	"dlnode/internal/broker/consumers"
	"dlnode/internal/server/remoting"
	"dlnode/internal/storage/deferred"
	"dlnode/store"
)

const (
	// The store's hot and cold limits are usually far below these two.
	maxPullCount  = 1 << 16
	maxPullBytes  = MessageSizeLimit
	maxPooledPull = 1 << 20

	maxSuspend   = 60 * time.Second
	shortSuspend = time.Second // without long polling

	// parkedBudget bounds one connection's parked pulls, in bytes: about 8,000 of them.
	parkedBudget = 32 << 20
	parkedCost   = 4 << 10
)

var pullBuffers = sync.Pool{New: func() any { return new([]byte) }}

// parking holds a connection's pulls that are waiting, each on a goroutine.
type parking struct {
	wg   sync.WaitGroup
	cost atomic.Int64

	mu    sync.Mutex
	waits map[*pull]context.CancelFunc
}

func (k *parking) add(p *pull, wake context.CancelFunc) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.waits == nil {
		k.waits = map[*pull]context.CancelFunc{}
	}
	k.waits[p] = wake
}

func (k *parking) remove(p *pull) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.waits, p)
}

func (k *parking) wake(pick func(queueOfGroup) bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for p, wake := range k.waits {
		if pick(p.queue()) {
			wake()
		}
	}
}

type pull struct {
	to      caller
	get     store.GetRequest
	asked   int64         // the client's offset; get.Offset passes messages that do not match
	suspend time.Duration // zero if it may not wait
	group   groupConfig
	commit  int64 // the offset that the client says it has consumed up to, or -1
	cost    int64 // of its filter, if it is parked

	filter, declared filter.Filter // its own, and the one in its member's heartbeat
	guard            consumers.Guard
	blocked          bool // its last read began at a message that it must leave to another member

	viewer viewer // whom each message is checked against, in a topic that holds copies

	broadcast, takesResets bool
	aside                  bool // see slowReads
}

func (p *pull) queue() queueOfGroup { return queueOfGroup{p.get.Group, p.get.Topic, p.get.QueueID} }

func (c *conn) pull(req *remoting.Command) error {
	f := fields{req: req}
	group, flags := f.group(), f.int32Or("sysFlag", 0)
	p := pull{to: callerOf(req), get: store.GetRequest{
		Group:    group,
		Topic:    f.topic("topic"),
		QueueID:  f.queueID(),
		Offset:   f.int64("queueOffset"),
		MaxCount: int(min(f.intIn("maxMsgNums", 0, math.MaxInt32), maxPullCount)), // Go's pull consumer sends 0: the store's limit
		MaxBytes: int(min(max(f.int64Or("maxMsgBytes", maxPullBytes), 1), maxPullBytes)),
	}}
	p.asked = p.get.Offset
	if flags&remoting.PullSuspend != 0 {
		p.suspend = time.Duration(min(max(f.int64Or("suspendTimeoutMillis", 0), 0), maxSuspend.Milliseconds())) * time.Millisecond
	}
	if c.b.opts.DisableLongPolling {
		p.suspend = min(p.suspend, shortSuspend)
	}
	p.commit = f.int64Or("commitOffset", -1)
	version := f.int64Or("subVersion", 0)
	if f.err != nil {
		return f.err
	}
	if c.b.serving.Err() != nil { // an empty answer would bring it straight back
		return refuse(remoting.ServiceNotAvailable, "%v", errStopping)
	}
	err := c.b.permits(permRead)
	if err != nil {
		return err
	}
	if m := c.membership.Load(); m.all()[group] != nil {
		p.broadcast, p.takesResets = m.groups[group].broadcasts(), m.groups[group].takesResets(m.sender)
	}
	if err = c.selectFor(&p, req, flags, version); err != nil {
		return err
	}
	if p.viewer, err = c.pullViewer(req, p.get.Topic); err != nil {
		return err
	}
	var create bool
	p.group, create, err = c.b.mayConsume(group, p.broadcast)
	doubt := err != nil || c.b.inDoubt(&p)
	if !doubt {
		_, doubt = c.missedReset(&p)
	}
	if create && !doubt {
		c.createOnUse(group)
	}
	// An offset from before a topic was deleted or a queue dropped comes with a pull in doubt.
	if flags&remoting.PullCommitOffset != 0 && p.commit >= 0 && !doubt {
		c.raiseOffset(p.queue(), p.commit)
	}
	if !doubt && !p.broadcast {
		c.noteStart(p.queue(), p.asked)
	}
	if p.aside = !doubt && c.setsAside(&p); !doubt && !p.aside && c.tryPull(&p, p.suspend > 0, false) {
		return nil
	}
	return c.park(p, doubt)
}

func (t topic) checkPull(p *pull) error {
	if t.Perm&permRead == 0 {
		return refuse(remoting.NoPermission, "topic %s is not readable", p.get.Topic)
	}
	if p.get.QueueID >= t.ReadQueues {
		return refuse(remoting.SystemError, "queueId %d: topic %s has read queues 0 to %d", p.get.QueueID, p.get.Topic, t.ReadQueues-1)
	}
	return nil
}

func (c *conn) park(p pull, doubt bool) error {
	cost := parkedCost + p.cost
	here, everywhere := c.parked.cost.Add(cost), c.b.parked.Add(cost)
	refund := func() {
		c.parked.cost.Add(-cost)
		c.b.parked.Add(-cost)
	}
	if here > parkedBudget {
		refund()
		return refuse(remoting.SystemBusy, "too many pulls are waiting on this connection")
	} else if everywhere > c.b.opts.limits.parked {
		refund()
		return refuse(remoting.SystemBusy, "too many pulls are waiting on this node")
	}
	p.get.Group, p.get.Topic = strings.Clone(p.get.Group), strings.Clone(p.get.Topic)
	generation := c.b.store.QueueGeneration(p.get.Topic, p.get.QueueID)
	if p.aside {
		c.reads.inLine.Add(1)
	}
	c.parked.wg.Go(func() {
		defer refund()
		if p.aside {
			defer c.reads.inLine.Add(-1)
		}
		if resp := c.await(&p, doubt, generation); resp != nil {
			c.reply(p.to, resp)
		}
	})
	return nil
}

// await answers a parked pull, or returns the answer that refuses it.
func (c *conn) await(p *pull, doubt bool, generation string) *remoting.Command {
	ctx, cancel := context.WithTimeout(c.ctx, p.suspend)
	defer cancel()
	c.parked.add(p, cancel)
	defer c.parked.remove(p)
	resp := c.refuseAfterReset(p)
	if resp == nil && doubt {
		resp = c.checkWithLeader(p)
	}
	for answered := false; resp == nil && !answered; {
		err := c.awaitChance(ctx, p)
		if resp = c.refuseAfterReset(p); resp != nil {
			break
		}
		// A pull in doubt may be ahead of this replica, and so from after the deletion.
		if !doubt && p.get.Offset > 0 && c.b.store.QueueGeneration(p.get.Topic, p.get.QueueID) != generation {
			return c.b.offsetMoved(p, 0, store.OffsetOverflowBadly.String())
		}
		answered = c.tryInTurn(p, err == nil && ctx.Err() == nil)
	}
	return resp
}

// tryPull reads from this replica and answers, unless there is nothing to say
// and the pull may wait. A parked pull also waits past messages that do not match.
func (c *conn) tryPull(p *pull, mayWait, parked bool) (answered bool) {
	if c.out.Stopped() { // it has room for ever, so nothing else would hold these reads back
		return true
	}
	buf := pullBuffers.Get().(*[]byte)
	var hold time.Duration
	defer func() {
		if hold == 0 {
			pullBuffers.Put(buf)
		}
	}()
	res, took, err := c.readGuarded(p, *buf)
	get := p.get
	if err != nil {
		if !errors.Is(err, store.ErrClosed) && !hasCode(err, remoting.SystemError) { // a refusal is logged where it is made
			c.b.log.Error("cannot read a queue", "topic", get.Topic, "queue", get.QueueID, "offset", get.Offset, "error", err)
		}
		c.reply(p.to, failure(err))
		return true
	}
	if size := cap(res.Records); size > cap(*buf) && size <= maxPooledPull {
		*buf = res.Records
	}
	code := int32(remoting.PullRetryImmediately)
	switch res.Status {
	case store.Found:
		code = remoting.Success
		deferred.HideMarks(res.Records)
	case store.NoMatchedMessage:
		if p.get.Offset = res.NextOffset; parked && mayWait {
			return false
		}
	case store.OffsetTooSmall: // deleted just now; the next pull asks the leader
		res.NextOffset = get.Offset
	default: // at the end of the queue, at another member's message, or past the end of a replica that lags
		if mayWait {
			return false
		}
		res.NextOffset, res.MaxOffset = get.Offset, max(res.MaxOffset, get.Offset)
		if get.Offset != p.asked {
			res.Status = store.NoMatchedMessage
			break
		}
		if code = remoting.PullNotFound; res.MaxOffset > 0 {
			res.Status = store.OffsetOverflowOne
		}
	}
	resp := pullResponse(code, &res, c.b.suggest(&p.group, res.Cold))
	if hold = c.backlogHold(&res, took); hold == 0 {
		c.replyBy((*remoting.Writer).Send, p.to, resp)
	} else {
		c.replyAfter(hold, p.to, resp, buf)
	}
	return true
}

// replyAfter sends an answer that backlogHold has counted, and then frees its buffer.
func (c *conn) replyAfter(hold time.Duration, to caller, resp *remoting.Command, buf *[]byte) {
	c.parked.wg.Go(func() {
		wait.Sleep(c.ctx, hold)
		c.largeReply.Lock()
		defer c.largeReply.Unlock()
		c.out.WaitRoom()
		c.replyBy((*remoting.Writer).Send, to, resp)
		c.b.backlog.held.Add(-int64(cap(resp.Body)))
		pullBuffers.Put(buf)
	})
}

// suggest picks the broker id that a queue's next pull should go to: one that is in the route.
func (b *Broker) suggest(g *groupConfig, cold bool) int64 {
	wanted := g.BrokerID
	if cold {
		wanted = g.SlowBrokerID
	}
	if !b.opts.SlaveRead || wanted == 0 {
		return 0
	}
	route, _ := b.addresses()
	var best int64 // the replica with that id may be down, or be the leader now
	for id := range route.Addrs {
		if int64(id) == wanted {
			return wanted
		}
		best = max(best, int64(id))
	}
	return best
}

func pullResponse(code int32, res *store.GetResult, suggested int64) *remoting.Command {
	resp := &remoting.Command{Code: code, Remark: res.Status.String(), Body: res.Records, Fields: make([]remoting.Field, 0, 4)}
	resp.AddInt("nextBeginOffset", res.NextOffset)
	resp.AddInt("minOffset", res.MinOffset)
	resp.AddInt("maxOffset", res.MaxOffset)
	resp.AddInt("suggestWhichBrokerId", suggested)
	return resp
}
