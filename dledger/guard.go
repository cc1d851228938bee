package dledger

import (
	"context"
	"maps"
	"sync"
	"time"

	"dlnode/transport"
)

const (
	// Peers are probed often while something waits on their answers, and
	// otherwise only to know who is reachable.
	eagerProbes = 10 * time.Millisecond
	idleProbes  = 500 * time.Millisecond

	// nobody is no valid id. A vote for it uses up a term.
	nobody = "-"
)

// guard keeps a replica that may have forgotten something from acting on it.
//
// Such a replica is new, or has lost its vote file or its log, or stopped
// uncleanly while it acknowledged unsynced entries. Whatever it acknowledged,
// a leader had first. So the best log among the other members, or the log of a
// current leader, is a floor: it votes only for logs that reach the floor, and
// is sure of itself again when its own does.
//
// Without its vote file it could also follow a deposed leader or vote twice in
// a term. So it runs no Raft until every other member has told it their term.
// A new group starts the same way.
type guard struct {
	mu     sync.Mutex
	unsure bool
	floor  *point
	heard  map[string]transport.Status // since this process started
}

func lastOf(s transport.Status) point { return point{index: s.LastIndex, term: s.LastTerm} }

func (d *guard) sure() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.unsure
}

func (d *guard) allows(last point) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.unsure || d.floor != nil && !last.before(*d.floor)
}

func (d *guard) hear(id string, s transport.Status) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.heard[id] = s
}

// watchPeers probes the other members, and acts on what they say.
func (g *Group) watchPeers() {
	began, warned, elected := time.Now(), false, false
	for {
		if err := g.advanceGuard(); err != nil {
			g.fail(err)
			return
		}
		leader, _ := g.Leader()
		elected = elected || leader != ""
		interval := idleProbes
		if !elected || !g.guard.sure() {
			interval = min(idleProbes, eagerProbes+time.Since(began)/20)
		}
		if !warned && !g.guard.sure() && time.Since(began) > 3*time.Second {
			warned = true
			g.opts.Logger.Warn("not voting yet: this store is new or may have lost writes, so it must hear from the other members and catch up first")
		}
		ctx, cancel := context.WithTimeout(g.ctx, interval)
		heard := g.transport.Probe(ctx, func(map[string]transport.Status) bool { return false })
		if !elected && g.shouldLeadFirst(heard) {
			elected = g.transport.Campaign(g.replicaStatus().Term) == nil
		}
		<-ctx.Done()
		if cancel(); g.ctx.Err() != nil {
			return
		}
	}
}

// shouldLeadFirst spares a group that has just started its election timeout.
// When everyone answers and nobody leads, the best log campaigns.
func (g *Group) shouldLeadFirst(heard map[string]transport.Status) bool {
	own := g.replicaStatus()
	for id, s := range heard {
		tie := lastOf(s) == lastOf(own)
		if !s.Voting || s.Leader != "" || s.Term > own.Term || lastOf(own).before(lastOf(s)) || tie && id < g.opts.ID {
			return false
		}
	}
	return own.Voting && own.Leader == "" && len(heard) == len(g.opts.Peers)-1
}

// advanceGuard takes the steps that what has been heard allows.
func (g *Group) advanceGuard() error {
	d := &g.guard
	d.mu.Lock()
	unsure, floor, heard := d.unsure, d.floor, maps.Clone(d.heard)
	d.mu.Unlock()
	if !unsure {
		return nil
	}
	// Every floor that can be found is safe, so the lowest counts: a busy leader's
	// keeps rising, and the best log may lose its tail before anyone has copied it.
	found, err := g.findFloor(heard)
	if err != nil || found == nil && floor == nil {
		return err
	}
	if found != nil && floor != nil && found.before(*floor) {
		g.opts.Logger.Warn("the best log in the group is shorter than it was: entries that were not synced anywhere may be lost",
			"was", floor.index, "now", found.index)
	}
	if floor == nil || found != nil && found.before(*floor) {
		floor = found
	}
	caughtUp := !g.ledger.last().before(*floor)
	if caughtUp {
		if err := g.log.Sync(g.log.End()); err != nil {
			return err
		}
		// With AsyncFlush only a clean stop clears it.
		if err := g.votes.update(func(v *vote) { v.unsure = g.opts.AsyncFlush }); err != nil {
			return err
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.floor, d.unsure = floor, !caughtUp
	return nil
}

// findFloor returns nil until enough has been heard. It starts Raft if that had to wait.
func (g *Group) findFloor(heard map[string]transport.Status) (*point, error) {
	own, known := g.votes.get()
	floor, term := point{}, g.ledger.last().term
	var leader *transport.Status
	for _, s := range heard {
		if floor.before(lastOf(s)) {
			floor = lastOf(s)
		}
		if term = max(term, s.Term); s.Leading && (leader == nil || s.Term > leader.Term) {
			leader = &s
		}
	}
	if known && leader != nil && leader.Term >= own.term && len(heard) < len(g.opts.Peers)-1 {
		return new(lastOf(*leader)), nil
	}
	if len(heard) < len(g.opts.Peers)-1 {
		return nil, nil
	}
	if known {
		return &floor, nil
	}
	err := g.votes.update(func(v *vote) { *v = vote{term: term, votedTerm: term, votedFor: nobody, unsure: true} })
	if err != nil {
		return nil, err
	}
	g.lifeMu.Lock()
	defer g.lifeMu.Unlock()
	return &floor, g.startRaft()
}
