package dledger

import (
	"sync/atomic"
	"time"

	"dlnode/commitlog"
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

// health notices a disk that hangs. Raft's heartbeats need no disk, so a leader
// whose disk hangs would otherwise lead for ever.
//
// A member is sick while a call has stalled and a majority's disks are far
// quicker. It then gives up leading and does not campaign. Where all disks are
// slow nobody is sick: another leader would be no better. A page fault that
// hangs either shows as a stalled call, or stops the whole runtime at its next
// collection, which the others take for silence.
type health struct {
	local
	log             *commitlog.Log
	votes           *voteFile
	raft            *runner
	config          func() *memberView
	status          func() transport.Status
	electionTimeout time.Duration

	reserving, storing, applying meter

	stalled atomic.Int64 // how long the slowest call under way has taken
	lately  atomic.Int64 // the same, counting calls that ended within stallMemory
	sick    atomic.Bool
	leader  atomic.Pointer[string] // who leads according to the peers, for a member whose Raft is stuck
}

// reserve is Log.Reserve, which may allocate a segment.
func (h *health) reserve(end int64) error {
	h.reserving.begin()
	defer h.reserving.end()
	return h.log.Reserve(end)
}

// watch takes no lock that is held during a call to the disk.
func (h *health) watch() {
	gauges := []gauge{
		{read: h.reserving.read}, {read: h.storing.read}, {read: h.applying.read}, {read: h.votes.writing.read},
		{read: func() (bool, uint64) { return h.log.Syncing(), uint64(h.log.Durable()) }},
	}
	for wait.Sleep(h.ctx, healthTick) {
		var stalled, lately time.Duration
		for i := range gauges {
			gauges[i].tick()
			stalled, lately = max(stalled, gauges[i].stalled), max(lately, gauges[i].stalled, gauges[i].last)
		}
		h.stalled.Store(int64(stalled))
		h.lately.Store(int64(lately))
		h.stretchElections()
	}
}

// stretchElections gives a candidate the time that slow disks need to vote.
func (h *health) stretchElections() {
	r := h.raft.current.Load()
	if r == nil {
		return
	}
	want := max(h.electionTimeout, min(writesPerElection*h.votes.pace(), maxStretch))
	if c := r.ReloadableConfig(); c.ElectionTimeout != want {
		c.ElectionTimeout = want
		_ = r.ReloadConfig(c) // valid, since it is no shorter than the heartbeat timeout
	}
}

// judge compares this replica's disk with the others', after a round of probes.
func (h *health) judge(heard map[string]transport.Status) {
	stalled := time.Duration(h.stalled.Load())
	sick := stalled >= sickAfter && majority(h.config().voters, func(id string) bool {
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
		h.logger.Warn("the disk does not answer: this node will not lead until it does", "stalled", stalled)
	} else if was && stalled < sickAfter {
		h.logger.Info("the disk answers again")
	}
	// Its transport falls silent, so the others elect; Raft's loop may be stuck, and steps down later.
	if own := h.status(); sick && own.Leading {
		h.raft.resigned.Store(own.Term)
	}
	if sick || was {
		wait.Wake(h.raft.changed)
	}
}
