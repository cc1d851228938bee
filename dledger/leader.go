package dledger

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/internal/wait"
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
	return id, g.member(id).Announced
}

// WaitLeader is Leader once there is one.
func (g *Group) WaitLeader(ctx context.Context) (id, announced string, err error) {
	id, err = g.awaitLeader(ctx, func(id string) bool { return id != "" })
	return id, g.member(id).Announced, err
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
	if term == 0 {
		return ErrNotLeader
	}
	majority := func(heard map[string]transport.Status) bool {
		inTerm := 1
		for _, s := range heard {
			if s.Term == term {
				inTerm++
			}
		}
		return inTerm > len(g.opts.Peers)/2
	}
	// Its own term is checked last: it may have voted for another meanwhile.
	if !majority(g.transport.Probe(ctx, majority)) || g.replicaStatus().Term != term {
		return errors.Join(ErrNotLeader, ctx.Err())
	}
	return nil
}

// Handover gives leadership to a follower that has the whole log. Writes wait
// meanwhile, and fail with ErrNotLeader if it succeeds. It returns nil at once
// on a replica that does not lead or has no peers.
//
// Raft's own transfer is not used: it refuses writes, and can leave the leader
// refusing them for good if a replicator has stopped.
func (g *Group) Handover(ctx context.Context) error {
	if g.leadTerm.Load() == 0 || len(g.opts.Peers) == 1 {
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
		// A follower with a full disk is the last resort.
		findHeir := func(heard map[string]transport.Status) (hasRoom bool) {
			for id, s := range heard {
				if s.Voting && s.Term == own.Term && lastOf(s) == lastOf(own) && !hasRoom {
					heir, hasRoom = id, !s.Full
				}
			}
			return hasRoom
		}
		heard := g.transport.Probe(ctx, findHeir)
		if findHeir(heard); heir != "" && g.transport.TimeoutNow(raft.ServerID(heir), "", nil, nil) == nil {
			break
		}
		if len(heard) == 0 || !wait.Sleep(ctx, drainPoll) {
			return errors.New("handover: no follower is reachable and up to date")
		}
	}
	_, err := g.awaitLeader(ctx, func(id string) bool { return id != "" && id != g.opts.ID })
	return err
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
