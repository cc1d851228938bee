package dledger

import (
	"context"
	"slices"
	"time"

	"dlnode/internal/base/wait"
	"dlnode/transport"
)

// Peers are probed often while something waits on their answers, and otherwise
// only to know how they are.
const (
	eagerProbes      = 10 * time.Millisecond
	leaderlessProbes = 100 * time.Millisecond // well within Options.FoundingWait
	idleProbes       = 500 * time.Millisecond
)

func probePause(age time.Duration) time.Duration { return min(idleProbes, eagerProbes+age/20) }

func everyone(map[string]transport.Status) bool { return false }

// heard takes a peer's status, from a probe in either direction.
func (g *Group) heard(id string, s transport.Status) {
	if !g.who.knows(id) {
		return // its handshake was before a recovery
	}
	g.guard.hear(id, s)
	if _, _, blank := g.who.own(); !blank && s.ConfigCommitted {
		g.noteConfig(s.ConfigIndex, slices.Contains(splitIDs(s.Members), g.opts.ID))
	}
	if g.witness.note(id, s) || !g.guard.sure() {
		wait.Wake(g.news)
	}
}

// watchPeers probes the other members. It never waits for the disk.
func (g *Group) watchPeers() {
	began, elected := time.Now(), false
	for {
		leader, _ := g.Leader()
		elected = elected || leader != ""
		pause := idleProbes
		if !elected || !g.guard.sure() {
			pause = probePause(time.Since(began))
		}
		if leader == "" {
			pause = min(pause, leaderlessProbes)
		}
		ctx, cancel := context.WithTimeout(g.ctx, pause)
		heard := g.transport.Probe(ctx, everyone)
		g.judgeDisk(heard)
		if !elected && g.shouldLeadFirst(heard) {
			elected = g.transport.Campaign(g.replicaStatus().Term) == nil
		}
		select {
		case g.rounds <- heard:
		default:
		}
		select {
		case <-ctx.Done():
		case <-g.reprobe:
		}
		if cancel(); g.ctx.Err() != nil {
			return
		}
	}
}

// shouldLeadFirst spares a group that has just started its election timeout.
// When every voter answers and nobody leads, the best log campaigns.
func (g *Group) shouldLeadFirst(heard map[string]transport.Status) bool {
	own := g.replicaStatus()
	for _, id := range g.roster.Load().voters {
		s, tie := heard[id], lastOf(heard[id]) == lastOf(own)
		if id != g.opts.ID && (!s.Voting || s.Leader != "" || s.Term > own.Term || lastOf(own).before(lastOf(s)) || tie && id < g.opts.ID) {
			return false
		}
	}
	return own.Voting && own.Leader == ""
}
