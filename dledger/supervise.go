package dledger

import (
	"errors"
	"math"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

// outcomeWait is how long a deposed leader waits to learn whether its last
// entries were committed, before it reports their outcome as unknown.
const outcomeWait = time.Second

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
		// Raft neither takes snapshots nor compacts. Retention deletes segments, through Trim.
		SnapshotInterval:         24 * time.Hour,
		SnapshotThreshold:        math.MaxUint64,
		TrailingLogs:             math.MaxUint64,
		NoSnapshotRestoreOnStart: true,
	}
}

// supervise follows Raft's changes of state, and takes the replica down when it fails or closes.
func (g *Group) supervise() {
	var announcedTerm uint64
	var doubt <-chan time.Time
	tick := time.NewTicker(g.opts.WriteTimeout / stallTicks)
	defer tick.Stop()
	for {
		select {
		case <-g.raft.changed:
		case <-doubt:
			g.proposer.abandonFlights(errors.New("leadership was lost"), func(f flight) bool { return f.term != g.proposer.leadTerm.Load() })
		case <-tick.C:
			g.proposer.checkStall()
		case <-g.log.Done():
			g.fail(g.log.Err())
		case <-g.ctx.Done():
		}
		if g.Err() != nil {
			g.shutDown()
			return
		}
		if g.raft.stale.Load() {
			g.raft.restart()
		}
		term, leading, deposed := g.leadership.observe()
		if deposed {
			g.proposer.refuseWaiting(ErrNotLeader, func() bool { return g.proposer.leadTerm.Load() == 0 })
			doubt = time.After(outcomeWait)
		}
		if r := g.raft.current.Load(); leading && term != announcedTerm && r != nil {
			// Once this entry is applied, so are all of earlier terms, and beginTerm can take writes.
			announcedTerm = term
			g.announceTerm(r)
		}
	}
}

// announceTerm asks for a term's first entry. In a group that has no uid yet that
// is its configuration over again, which is signed with one as it is stored.
func (g *Group) announceTerm(lib *raft.Raft) {
	r := g.members.current.Load()
	if self, listed := r.find(g.opts.ID); r.uid == "" && listed {
		g.wg.Go(func() { lib.AddVoter(self.ID, self.Address, r.index, 0) }) // it waits for Raft's own first entry
		return
	}
	lib.Apply(nil, 0)
}

func (g *Group) shutDown() {
	cause := g.Err()
	g.proposer.refuseNew(cause)
	g.leadership.stepDown()
	g.proposer.refuseWaiting(cause, func() bool { return true })
	g.transport.Stop() // before Raft, which a bad disk may hold up: the followers elect at once
	g.raft.halt()
	g.proposer.abandonFlights(cause, func(flight) bool { return true })
}

// newRaft makes an instance of the library over the log as it is now.
func (g *Group) newRaft() (*raft.Raft, error) {
	snapshots := &snapshotStore{base: g.applier.base}
	applied := g.applier.applied
	applied.config = g.guard.showConfig(applied.config)
	snapshots.starting.Store(&applied)
	defer snapshots.starting.Store(nil)
	return raft.NewRaft(g.raftConfig(), &g.applier, &g.logStore, g.votes, snapshots, g.transport.Transport)
}
