package dledger

import (
	"sync/atomic"
	"time"

	"dlnode/internal/base/wait"
	"dlnode/transport"
)

const (
	healthTick = 100 * time.Millisecond
	// sickAfter is how long the disk may leave a call unanswered.
	sickAfter = 2 * time.Second
	// stallMemory is how long a slow call is reported if no quicker one follows.
	stallMemory = 5 * time.Second
	// An election takes a candidate and a voter a few writes of the vote file, one after another.
	writesPerElection = 6
	maxStretch        = 30 * time.Second
)

// meter counts calls that may wait for the disk, without reading a clock.
type meter struct{ begun, ended atomic.Uint64 }

func (m *meter) begin() { m.begun.Add(1) }
func (m *meter) end()   { m.ended.Add(1) }

func (m *meter) read() (busy bool, progress uint64) {
	progress = m.ended.Load()
	return m.begun.Load() > progress, progress
}

// gauge times one kind of call in ticks, so that a pause of the whole process is no stall.
type gauge struct {
	read               func() (busy bool, progress uint64)
	progress           uint64
	stalled, last, age time.Duration
}

func (w *gauge) tick() {
	busy, progress := w.read()
	if w.age += healthTick; w.age > stallMemory {
		w.last = 0
	}
	switch {
	case progress != w.progress:
		w.progress, w.last, w.stalled, w.age = progress, w.stalled, 0, 0
	case busy:
		w.stalled += healthTick
	default:
		w.stalled = 0
	}
}

// health is how this replica's disk does. Raft's heartbeats need no disk, so a
// leader whose disk hangs would lead for ever.
//
// A replica is sick while a call has stalled and a majority's disks are far
// quicker. It then gives up leading and does not campaign. Where all disks are
// slow nobody is sick: another leader would be no better. A page fault that
// hangs either shows as a stalled call, or stops the whole runtime at its next
// collection, which the others take for silence.
type health struct {
	reserving, storing, applying meter

	stalled, lately atomic.Int64 // durations: of the longest call under way, and of recent ones too
	sick            atomic.Bool
	resigned        atomic.Uint64          // the term in which it gave up leading
	leader          atomic.Pointer[string] // as the peers say, for a replica whose Raft is stuck
}

// reserveRoom is Log.Reserve, which may allocate a segment.
func (g *Group) reserveRoom(end int64) error {
	g.health.reserving.begin()
	defer g.health.reserving.end()
	return g.log.Reserve(end)
}

// watchDisk takes no lock that is held during a call to the disk.
func (g *Group) watchDisk() {
	h := &g.health
	gauges := []gauge{
		{read: h.reserving.read}, {read: h.storing.read}, {read: h.applying.read}, {read: g.votes.writing.read},
		{read: func() (bool, uint64) { return g.log.Syncing(), uint64(g.log.Durable()) }},
	}
	for wait.Sleep(g.ctx, healthTick) {
		var stalled, lately time.Duration
		for i := range gauges {
			gauges[i].tick()
			stalled, lately = max(stalled, gauges[i].stalled), max(lately, gauges[i].stalled, gauges[i].last)
		}
		h.stalled.Store(int64(stalled))
		h.lately.Store(int64(lately))
		g.stretchElections()
	}
}

// stretchElections gives a candidate the time that slow disks need to vote.
func (g *Group) stretchElections() {
	r := g.raft.Load()
	if r == nil {
		return
	}
	want := max(g.opts.ElectionTimeout, min(writesPerElection*g.votes.pace(), maxStretch))
	if c := r.ReloadableConfig(); c.ElectionTimeout != want {
		c.ElectionTimeout = want
		_ = r.ReloadConfig(c) // valid, since it is no shorter than the heartbeat timeout
	}
}

// judgeDisk compares this replica's disk with the others', after a round of probes.
func (g *Group) judgeDisk(heard map[string]transport.Status) {
	h := &g.health
	stalled := time.Duration(h.stalled.Load())
	sick := stalled >= sickAfter && majority(g.roster.Load().voters, func(id string) bool {
		return heard[id].Voting && heard[id].Stall < stalled/2
	})
	leader, term := "", uint64(0)
	for id, s := range heard {
		if s.Leading && s.Term > term {
			leader, term = id, s.Term
		}
	}
	h.leader.Store(&leader)
	was := h.sick.Swap(sick)
	if sick && !was {
		g.opts.Logger.Warn("the disk does not answer: this node will not lead until it does", "stalled", stalled)
	} else if was && stalled < sickAfter {
		g.opts.Logger.Info("the disk answers again")
	}
	// Its transport falls silent, so the others elect; Raft's loop may be stuck, and steps down later.
	if own := g.replicaStatus(); sick && own.Leading {
		h.resigned.Store(own.Term)
	}
	if sick || was {
		wait.Wake(g.changes)
	}
}
