package dledger

import (
	"context"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/transport"
)

const (
	// preferAfter is how long the preferred member must have kept up before it is given the lead.
	preferAfter = 3 * time.Second
	// preferRetry follows a handover that failed, since each holds the writes.
	preferRetry = 30 * time.Second
)

// tendGroup does what a leader does unasked, after each round of probes: it
// promotes learners, and gives way to the preferred member.
func (g *Group) tendGroup() {
	var before transport.Status // this replica's, at the last round
	var preferAt time.Time
	for {
		var heard map[string]transport.Status
		select {
		case <-g.ctx.Done():
			return
		case heard = <-g.rounds:
		}
		own, r := g.replicaStatus(), g.roster.Load()
		// Under load nobody is ever level with the leader, so a round behind will do.
		keepsUp := func(id string) bool {
			s := heard[id]
			return g.leadTerm.Load() == own.Term && before.Term == own.Term && s.Term == own.Term &&
				s.Voting && s.Stall < sickAfter && s.LastTerm == own.Term && s.LastIndex >= before.CommitIndex
		}
		for _, s := range r.servers {
			if s.Suffrage != raft.Voter && r.firm && keepsUp(string(s.ID)) {
				_ = g.tend(func(ctx context.Context) error { return g.promote(ctx, r, s) }) // the next round tries again
				break
			}
		}
		// A member that prefers another would only pass the lead on.
		id := g.opts.PreferredLeader
		if s := heard[id]; !r.votes(id) || !keepsUp(id) || s.Full || s.Prefers != "" && s.Prefers != id {
			if soonest := time.Now().Add(preferAfter); soonest.After(preferAt) {
				preferAt = soonest
			}
		} else if time.Now().After(preferAt) {
			g.opts.Logger.Info("handing over to the preferred leader", "id", id)
			if err := g.tend(func(ctx context.Context) error { return g.handOver(ctx, id) }); err != nil {
				preferAt = time.Now().Add(preferRetry)
			}
		}
		before = own
	}
}

// tend does the work unless an operator's change is under way.
func (g *Group) tend(work func(context.Context) error) error {
	select {
	case g.changing <- struct{}{}:
		defer func() { <-g.changing }()
	default:
		return nil
	}
	ctx, cancel := context.WithTimeout(g.ctx, changeTime)
	defer cancel()
	return work(ctx)
}

func (g *Group) promote(ctx context.Context, r *roster, s raft.Server) error {
	if g.roster.Load().index != r.index {
		return nil
	}
	g.opts.Logger.Info("a learner has caught up, and becomes a voter", "id", s.ID)
	return g.reconfigure(ctx, r, func(lib *raft.Raft) { lib.AddVoter(s.ID, s.Address, r.index, surveyTime) })
}
