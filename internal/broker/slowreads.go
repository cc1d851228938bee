package broker

import (
	"sync/atomic"
	"time"

	"dlnode/internal/server/remoting"
	"dlnode/store"
)

const (
	// A read from memory takes a twentieth of defaultSlowRead, and would be slowed by the handoff.
	defaultSlowRead = 500 * time.Microsecond
	// readsAveraged is about how many reads a connection's mean is of.
	readsAveraged = 16
	// asidePerConn bounds a connection's answers in memory, and asidePerNode the threads that wait for the disk.
	asidePerConn, asidePerNode = 8, 256
	// asideInLine bounds a connection's pulls that are set aside, begun or not. The reader serves any
	// further ones, or it would run far ahead of a client that takes no answers.
	asideInLine = 128
)

// slowReads decides where a connection's pulls are served. Its reader does that while they are
// quick. But a stock client has one connection for all its queues, sends and heartbeats, so reads
// that wait for the disk are set aside: they then hold up nothing else, and wait side by side.
type slowReads struct {
	mean   atomic.Int64  // in nanoseconds; of two updates at once, one may be lost
	inLine atomic.Int32  // only the reader raises it
	turns  chan struct{} // has an element for each pull that is being served aside
}

// setsAside reports whether a pull is to leave the connection's reader.
func (c *conn) setsAside(p *pull) bool {
	if time.Duration(c.reads.mean.Load()) < c.b.opts.limits.slowRead || c.reads.inLine.Load() >= asideInLine {
		return false
	}
	// It will count as parked. Served by the reader, it can neither be refused for that nor crowd out a long poll.
	if cost := parkedCost + p.cost; c.parked.cost.Load()+cost > parkedBudget/2 || c.b.parked.Load()+cost > c.b.opts.limits.parked/2 {
		return false
	}
	_, end := c.b.store.Offsets(p.get.Topic, p.get.QueueID)
	return p.asked < end
}

// tryInTurn is tryPull for a pull that has left the reader, once its answer will find room.
func (c *conn) tryInTurn(p *pull, mayWait bool) (answered bool) {
	if p.aside {
		c.reads.turns <- struct{}{}
		defer func() { <-c.reads.turns }()
		if c.ctx.Err() != nil { // closing must not wait for every read in line
			c.reply(p.to, failure(refuse(remoting.ServiceNotAvailable, "this connection is closing")))
			return true
		}
	} else {
		c.largeReply.Lock()
		defer c.largeReply.Unlock()
	}
	c.out.WaitRoom()
	return c.tryPull(p, mayWait, !p.aside)
}

// read is a timed Get. The wait for a place is no part of its time.
func (c *conn) read(get store.GetRequest, aside bool) (res store.GetResult, took time.Duration, err error) {
	if aside {
		c.b.readsAside <- struct{}{}
		defer func() { <-c.b.readsAside }()
	}
	began := time.Now()
	res, err = c.b.store.Get(get)
	took = time.Since(began)
	mean := c.reads.mean.Load()
	c.reads.mean.Store(mean + (int64(took)-mean)/readsAveraged)
	if res.Status == store.OffsetTooSmall {
		res, err = c.b.readElsewhere(get)
	}
	return res, took, err
}
