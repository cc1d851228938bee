package dledger

import (
	"errors"
	"math"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"dlnode/internal/base/wait"
)

// doubtTime is how long a deposed leader waits to learn whether its last
// entries were committed, before it reports their outcome as unknown.
const doubtTime = time.Second

func (g *Group) raftConfig() *raft.Config {
	// The library logs every retry. What an operator needs is logged here, once.
	logger := hclog.NewNullLogger()
	if g.opts.Logger.IsDebug() {
		logger = g.opts.Logger.Named("raft")
	}
	timeout := g.opts.ElectionTimeout
	return &raft.Config{
		ProtocolVersion:    raft.ProtocolVersionMax,
		LocalID:            raft.ServerID(g.opts.ID),
		Logger:             logger,
		HeartbeatTimeout:   timeout,
		ElectionTimeout:    timeout,
		LeaderLeaseTimeout: timeout,
		CommitTimeout:      100 * time.Millisecond, // a fallback: the transport announces commits
		MaxAppendEntries:   64,
		BatchApplyCh:       true,
		NoLegacyTelemetry:  true,
		// Raft neither takes snapshots nor compacts: see Trim.
		SnapshotInterval:         24 * time.Hour,
		SnapshotThreshold:        math.MaxUint64,
		TrailingLogs:             math.MaxUint64,
		NoSnapshotRestoreOnStart: true,
	}
}

// startRaft runs a new Raft instance over the log as it is. The caller holds
// lifeMu. An error stops the replica.
func (g *Group) startRaft() error {
	if g.Err() != nil {
		return nil // supervise has stopped Raft for the last time, or is about to
	}
	snapshots := &snapshotStore{g: g}
	applied := g.applied
	applied.config = g.showConfig(applied.config)
	snapshots.starting.Store(&applied)
	r, err := raft.NewRaft(g.raftConfig(), &applier{g: g}, &logStore{g: g}, g.votes, snapshots, g.transport)
	if err != nil {
		g.fail(err)
		return err
	}
	snapshots.starting.Store(nil)
	r.RegisterObserver(raft.NewObserver(nil, false, func(*raft.Observation) bool {
		wait.Wake(g.changes)
		return false
	}))
	g.raft.Store(r)
	g.stale.Store(false)
	wait.Wake(g.changes)
	return nil
}

// stopRaft returns once the instance's goroutines have ended. The caller holds lifeMu.
func (g *Group) stopRaft() {
	if r := g.raft.Load(); r != nil {
		stopped := r.Shutdown()
		g.transport.Interrupt()
		_ = stopped.Error() // always nil
		g.raft.Store(nil)
		wait.Wake(g.changes)
	}
}

// requestRestart is for a StoreLogs that failed after the log had changed. Raft
// has cached its last index, and never reloads it.
func (g *Group) requestRestart(cause error) {
	g.opts.Logger.Warn("could not store entries", "error", cause)
	g.stale.Store(true)
	wait.Wake(g.changes)
}

// supervise follows Raft's changes of state, and takes the replica down when it fails or closes.
func (g *Group) supervise() {
	var announcedTerm uint64
	var doubt <-chan time.Time
	var stall stallWatch
	tick := time.NewTicker(g.opts.WriteTimeout / stallTicks)
	defer tick.Stop()
	for {
		select {
		case <-g.changes:
		case <-doubt:
			g.abandonFlights(errors.New("leadership was lost"), func(f flight) bool { return f.term != g.leadTerm.Load() })
		case <-tick.C:
			g.checkStall(&stall)
		case <-g.log.Done():
			g.fail(g.log.Err())
		case <-g.ctx.Done():
		}
		if g.Err() != nil {
			g.shutDown()
			return
		}
		if g.stale.Load() {
			g.lifeMu.Lock()
			g.stopRaft()
			_ = g.startRaft() // if it fails, so has ctx
			g.lifeMu.Unlock()
		}
		term, leading, deposed := g.observe()
		if deposed {
			g.refuseWaiting(ErrNotLeader, func() bool { return g.leadTerm.Load() == 0 })
			doubt = time.After(doubtTime)
		}
		if r := g.raft.Load(); leading && term != announcedTerm && r != nil {
			// The applier sees this entry only after all of the earlier terms': see beginTerm.
			announcedTerm = term
			g.announceTerm(r)
		}
	}
}

// announceTerm asks for a term's first entry. In a group that has no uid yet that
// is its configuration over again, which is signed with one as it is stored.
func (g *Group) announceTerm(lib *raft.Raft) {
	r := g.roster.Load()
	if self, listed := r.find(g.opts.ID); r.uid == "" && listed {
		g.wg.Go(func() { lib.AddVoter(self.ID, self.Address, r.index, 0) }) // it waits for Raft's own first entry
		return
	}
	lib.Apply(nil, 0)
}

func (g *Group) shutDown() {
	cause := g.Err()
	g.mu.Lock()
	g.refusal = cause
	g.leadTerm.Store(0)
	g.publishLeader("", 0)
	g.mu.Unlock()
	g.refuseWaiting(cause, func() bool { return true })
	g.transport.Stop() // before Raft, which a bad disk may hold up: the followers elect at once
	g.lifeMu.Lock()
	g.stopRaft()
	g.lifeMu.Unlock()
	g.abandonFlights(cause, func(flight) bool { return true })
}

// observe brings the leader view and the right to write in line with Raft's state.
func (g *Group) observe() (term uint64, leading, deposed bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var leader string
	if r := g.raft.Load(); r != nil {
		var state raft.RaftState
		term, state, leader = g.raftState(r)
		leading = state == raft.Leader
	}
	if led := g.leadTerm.Load(); led != 0 && (!leading || term != led) {
		g.leadTerm.Store(0)
		deposed = true
	}
	if said := g.health.leader.Load(); g.health.sick.Load() && said != nil {
		leader = *said // Raft's loop may be stuck, and the node's clients need to know
	}
	if leader == g.opts.ID && g.leadTerm.Load() == 0 {
		leader = "" // not until it takes writes
	}
	g.publishLeader(leader, term)
	return term, leading, deposed
}

// beginTerm starts taking writes if this replica leads in the term of the
// entry that was just applied. Nothing from an earlier term is left to apply
// then, so the state machine's queue offsets are those to stamp from.
func (g *Group) beginTerm(appliedTerm uint64) {
	r := g.raft.Load()
	if r == nil || r.State() != raft.Leader {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if term, state, _ := g.raftState(r); state == raft.Leader && term == appliedTerm && g.Err() == nil {
		g.sm.Lead()
		g.asked = 0
		g.leadTerm.Store(term)
		g.publishLeader(g.opts.ID, term)
		g.wakeProposer()
	}
}
