package dledger

import "time"

const (
	// maxLinger bounds the wait for returning writers, which is otherwise half
	// of what their last entry took to commit.
	maxLinger = 2 * time.Millisecond
	// restAfterMiss is how many entries go without a wait after one was in vain.
	restAfterMiss = 16
	// earlyBytes are worth an entry of their own where no sync is shared: the followers then work while the rest are encoded.
	earlyBytes = 64 << 10
)

// gathering keeps writers that wait for their acknowledgements in one entry.
//
// A sync costs nearly the same for one record as for hundreds. Such writers
// come straight back, and if the first of them took an entry at once, the rest
// would sit out its sync before they got their own. So after a commit the next
// entry waits briefly until most are back. Where they do not come back, the load
// is not of that kind, and the wait is seldom tried. Group.mu guards it.
type gathering struct {
	target int // writes that the next entry waits for
	rest   int
	timer  *time.Timer
}

// expectWriters is called with mu held, before the writers of f are answered.
func (g *Group) expectWriters(f flight) {
	w := &g.gathering
	if w.rest > 0 {
		w.rest--
		return
	}
	n := f.batch.Writes()
	if w.target = g.queue.Writes() + n - n/8; w.target > 1 {
		w.timer.Reset(min(time.Since(f.began)/2, maxLinger))
	}
}

func (g *Group) stopExpecting() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if w := &g.gathering; g.queue.Writes() < w.target && w.target > 1 {
		w.target, w.rest = 0, restAfterMiss
		g.wakeProposer()
	}
}

// wantsEntry reports whether Raft should be asked for another entry. The caller holds mu.
func (g *Group) wantsEntry() bool {
	if g.handovers > 0 || g.leadTerm.Load() == 0 {
		return false
	}
	// A follower takes one request at a time, so only a full batch gains by not waiting its turn.
	underWay, full := g.asked+len(g.flights), g.queue.Len()-1
	if g.opts.AsyncFlush && g.asked == 0 && g.queue.Next() >= earlyBytes {
		full = max(full, 1)
	}
	return g.asked < full && underWay < maxFlights || underWay == 0 && g.queue.Writes() >= max(g.gathering.target, 1)
}
