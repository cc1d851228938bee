package dledger

import (
	"context"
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

// watchPeers probes the other members. It never waits for the disk.
func (g *Group) watchPeers() {
	began, elected := time.Now(), false
	for {
		leader, _ := g.Leader()
		elected = elected || leader != ""
		pause := idleProbes
		if !elected || !g.guard.trusted() {
			pause = probePause(time.Since(began))
		}
		if leader == "" {
			pause = min(pause, leaderlessProbes)
		}
		ctx, cancel := context.WithTimeout(g.ctx, pause)
		heard := g.transport.Probe(ctx, everyone)
		g.health.judge(heard)
		if !elected && g.shouldLeadFirst(heard) {
			elected = g.transport.Campaign(g.replica.Status().Term) == nil
		}
		select {
		case g.admin.rounds <- heard:
		default:
		}
		wait.For(ctx, g.reprobe)
		if cancel(); g.ctx.Err() != nil {
			return
		}
	}
}

// shouldLeadFirst spares a group that has just started its election timeout.
// When every voter answers and nobody leads, the best log campaigns.
func (g *Group) shouldLeadFirst(heard map[string]transport.Status) bool {
	own := g.replica.Status()
	for _, id := range g.members.current.Load().voters {
		s, tie := heard[id], lastOf(heard[id]) == lastOf(own)
		if id != g.opts.ID && (!s.Voting || s.Leader != "" || s.Term > own.Term || lastOf(own).before(lastOf(s)) || tie && id < g.opts.ID) {
			return false
		}
	}
	return own.Voting && own.Leader == ""
}
