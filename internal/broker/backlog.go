package broker

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"dlnode/internal/base/record"
	"dlnode/store"
)

const (
	// defaultBacklogFrom is how far behind the log's end a read is a backlog's.
	defaultBacklogFrom = 256 << 20
	// Backlog reads get one part in backlogShare of the cores' time, waits for the disk included.
	backlogShare = 8
	// catchUp is how many times the rate of sends any one connection may read at.
	catchUp = 2

	sendsSampled     = 100 * time.Millisecond
	minHold, maxHold = time.Millisecond, 100 * time.Millisecond
	// heldBudget bounds the answers that are being held, in bytes. Past it they go at once.
	heldBudget = 64 << 20
)

// backlogPace keeps consumers that are far behind from taking the disk and the cores
// away from producers. A consumer asks again when it has its answer, so answers are
// held back, and only while messages are being sent to this node.
type backlogPace struct {
	sent  func() (bytes int64)
	cores int
	held  atomic.Int64

	mu       sync.Mutex
	sampled  time.Time
	lastSent int64
	sendRate float64   // bytes a second
	paid     time.Time // when the reads so far have had their share
}

func (b *Broker) initBacklogPace() {
	meter := b.store.Meter()
	b.backlog.sent, b.backlog.cores = func() int64 { return meter.Traffic().BytesIn }, runtime.GOMAXPROCS(0)
}

// hold returns how long to keep the answer of a read that has spent that long, up to now.
// turn, which mu guards, is when the connection's last such answer was due. The least rate
// counts from then, so that the consumer's own time does not come on top.
func (p *backlogPace) hold(spent time.Duration, now time.Time, bytes int, turn *time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if since := now.Sub(p.sampled); since >= sendsSampled {
		sent := p.sent()
		p.sampled, p.lastSent, p.sendRate = now, sent, float64(sent-p.lastSent)/since.Seconds()
	}
	if p.sendRate == 0 {
		return 0
	}
	owed := min(max(p.paid.Sub(now), -spent)+spent*backlogShare/time.Duration(p.cores), maxHold)
	atLeastRate := min(float64(bytes)/(catchUp*p.sendRate), maxHold.Seconds())
	hold := min(owed, max(turn.Sub(now), -maxHold)+time.Duration(atLeastRate*float64(time.Second)))
	p.paid, *turn = now.Add(owed), now.Add(hold)
	return hold
}

// backlogHold returns how long to keep the answer of a Get. If that is not zero, the
// caller takes the capacity of its Records off held afterwards.
func (c *conn) backlogHold(res *store.GetResult, took time.Duration) time.Duration {
	b := c.b
	if res.Count == 0 || b.opts.DisableBacklogPace || b.store.Applied()-record.Record(res.Records).Pos() < b.opts.backlogFrom {
		return 0
	}
	hold := b.backlog.hold(took, time.Now(), len(res.Records), &c.backlogTurn)
	if hold < minHold { // it stays owed
		return 0
	}
	if size := int64(cap(res.Records)); b.backlog.held.Add(size) > heldBudget {
		b.backlog.held.Add(-size)
		return 0
	}
	return hold
}
