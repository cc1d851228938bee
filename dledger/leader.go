package dledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/internal/base/wait"
	"dlnode/transport"
)

const (
	// handoverTime bounds a handover, during which writes wait.
	handoverTime = 2 * time.Second
	// drainPoll is how often a handover looks whether it can go on.
	drainPoll = time.Millisecond
)

// leaderView is who leads, until changed is closed.
type leaderView struct {
	id      string
	changed chan struct{}
}

// publishLeader is called with mu held.
func (g *Group) publishLeader(id string, term uint64) {
	old := g.leader.Load()
	if old.id == id {
		return
	}
	g.leader.Store(&leaderView{id, make(chan struct{})})
	close(old.changed)
	wait.Wake(g.reprobe)
	switch {
	case id == g.opts.ID:
		g.opts.Logger.Info("leading", "term", term)
	case id != "":
		g.opts.Logger.Info("following", "leader", id, "term", term)
	case g.Err() == nil:
		g.opts.Logger.Info("no leader", "term", term)
	}
}

// Leader returns the id of the leader, or "", and what it has announced. This
// replica's own id is returned only once it takes writes.
func (g *Group) Leader() (id, announced string) {
	id = g.leader.Load().id
	return id, g.announced(id)
}

func (g *Group) announced(id string) (text string) {
	if id == g.opts.ID {
		return g.opts.Announce
	}
	if id != "" {
		text, _ = g.transport.Peer(id)
	}
	return text
}

// WaitLeader is Leader once there is one.
func (g *Group) WaitLeader(ctx context.Context) (id, announced string, err error) {
	id, err = g.awaitLeader(ctx, func(id string) bool { return id != "" })
	return id, g.announced(id), err
}

func (g *Group) awaitLeader(ctx context.Context, wanted func(id string) bool) (string, error) {
	for {
		view := g.leader.Load()
		if wanted(view.id) {
			return view.id, nil
		}
		select {
		case <-view.changed:
		case <-ctx.Done():
			return "", ctx.Err()
		case <-g.ctx.Done():
			return "", g.Err()
		}
	}
}

// ConfirmLeader returns nil if this replica led at some moment during the
// call, so that it has applied every write acknowledged before. Raft's own
// state can say Leader for a while after a successor has committed.
func (g *Group) ConfirmLeader(ctx context.Context) error {
	term := g.leadTerm.Load()
	if term == 0 || g.leader.Load().id != g.opts.ID { // a term begins just before Leader says so
		return ErrNotLeader
	}
	voters := g.roster.Load().voters
	confirmed := func(heard map[string]transport.Status) bool {
		return majority(voters, func(id string) bool { return id == g.opts.ID || heard[id].Term == term })
	}
	// Its own term is checked last: it may have voted for another meanwhile.
	if !confirmed(g.transport.Probe(ctx, confirmed)) || g.replicaStatus().Term != term {
		return errors.Join(ErrNotLeader, ctx.Err())
	}
	return nil
}

// Handover gives leadership to a follower that has the whole log. Writes wait
// meanwhile, and fail with ErrNotLeader if it succeeds. It returns nil at once
// on a replica that does not lead or is the only voter.
//
// Raft's own transfer is not used: it refuses writes, and can leave the leader
// refusing them for good if a replicator has stopped.
func (g *Group) Handover(ctx context.Context) error { return g.handOver(ctx, "") }

// handOver takes only that follower, unless to is empty.
func (g *Group) handOver(ctx context.Context, to string) error {
	if g.leadTerm.Load() == 0 || len(g.roster.Load().voters) == 1 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, handoverTime)
	defer cancel()
	g.holdWrites(1)
	defer g.holdWrites(-1)
	if !g.drain(ctx, func() bool { return g.asked == 0 && len(g.flights) == 0 }) {
		return errors.New("handover: the last writes were not committed in time")
	}
	for g.leadTerm.Load() != 0 {
		var heir string
		own := g.replicaStatus()
		// A follower with a full or slow disk is the last resort.
		findHeir := func(heard map[string]transport.Status) (fit bool) {
			for id, s := range heard {
				able := s.Voting && !s.Learner && !s.Sick && (to == "" || to == id)
				if able && s.Term == own.Term && lastOf(s) == lastOf(own) && !fit {
					heir, fit = id, to == id || !s.Full && s.Stall < sickAfter/4
				}
			}
			return fit
		}
		round, endRound := context.WithTimeout(ctx, handoverTime/8) // a silent member is not waited for
		heard := g.transport.Probe(round, findHeir)
		late := round.Err() != nil
		endRound()
		if findHeir(heard); heir != "" && g.transport.TimeoutNow(raft.ServerID(heir), "", nil, nil) == nil {
			break
		}
		if len(heard) == 0 && !late || !wait.Sleep(ctx, drainPoll) {
			return errors.New("handover: no follower is reachable and up to date")
		}
	}
	if _, err := g.awaitLeader(ctx, func(id string) bool { return id != "" && id != g.opts.ID }); err != nil {
		return fmt.Errorf("%w: handover: no new leader yet: %w", ErrUnknownOutcome, err)
	}
	return nil
}

func (g *Group) holdWrites(delta int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.handovers += delta
	g.wakeProposer()
}

// drain waits until done, called under mu, holds or this replica no longer leads.
func (g *Group) drain(ctx context.Context, done func() bool) bool {
	for {
		g.mu.Lock()
		drained := done() || g.leadTerm.Load() == 0
		g.mu.Unlock()
		if drained || !wait.Sleep(ctx, drainPoll) {
			return drained
		}
	}
}
