package transport

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/internal/base/wait"
)

// rankDelay separates the followers' campaigns, so that they do not split the vote.
const rankDelay = 25 * time.Millisecond

type reign struct {
	leader string
	term   uint64
}

// leaderWatch is what the transport remembers of elections. Raft forgets its
// leader as soon as anyone campaigns.
type leaderWatch struct {
	last       atomic.Pointer[reign]
	suspecting atomic.Bool
	heardAt    atomic.Int64 // see silence

	ballotMu                sync.Mutex // held while a vote is decided, or a campaign begun
	grantedTerm, deniedTerm uint64
}

func (w *leaderWatch) follow(leader string, term uint64) {
	w.hear()
	if last := w.last.Load(); last == nil || last.term < term {
		w.last.Store(&reign{leader, term})
	}
}

// suspect runs when a connection from p has ended. If p was the leader and its
// port now refuses, its process is gone and there is no timeout to wait for.
// Silence is left to watchSilence.
func (t *Transport) suspect(p *peer) {
	lost := t.watch.last.Load()
	if lost == nil || lost.leader != p.id || !t.watch.suspecting.CompareAndSwap(false, true) {
		return
	}
	defer t.watch.suspecting.Store(false)
	if !t.refuses(p) {
		return
	}
	c := succession{lost: lost, since: time.Now()}
	for _, id := range t.roster.Load().voters {
		if id != p.id && id < t.opts.ID {
			c.rank++
		}
	}
	for !t.takeTurn(&c) && time.Since(c.since) < t.opts.Timeout && wait.Sleep(t.ctx, time.Millisecond) {
	}
}

// succession is this replica's part in replacing a dead leader.
type succession struct {
	lost  *reign
	rank  int       // among the followers
	term  uint64    // of its own last campaign
	since time.Time // that campaign, or the death
}

func (t *Transport) refuses(p *peer) bool {
	// A dying process can accept a connection and then reset it.
	for deadline := time.Now().Add(t.opts.Timeout); time.Now().Before(deadline); {
		c, err := t.dial(p)
		if err == nil {
			t.release(p, c)
			return false
		}
		if errors.Is(t.note(p, false, err), syscall.ECONNREFUSED) {
			return true
		}
		if !wait.Sleep(t.ctx, time.Millisecond) {
			break
		}
	}
	return false
}

// takeTurn campaigns if it is this replica's turn. It reports whether the matter is settled.
func (t *Transport) takeTurn(c *succession) bool {
	w := &t.watch
	w.ballotMu.Lock()
	defer w.ballotMu.Unlock()
	s := t.replica.Status()
	if s.Leading || w.last.Load() != c.lost || w.grantedTerm > c.lost.term || s.Term > max(c.lost.term, w.deniedTerm, c.term) {
		return true // another's election is under way, or one is over
	}
	turn := c.rank
	switch {
	case w.deniedTerm < c.term:
		return false // its own campaign has met no rival
	case w.deniedTerm > max(c.term, c.lost.term):
		turn-- // another has tried, with a log that was too short
	case c.term > 0:
		turn++ // the vote was split
	}
	if time.Since(c.since) < time.Duration(turn)*rankDelay {
		return false
	}
	term, err := t.campaign(s.Term)
	if err != nil {
		return true
	}
	t.opts.Logger.Info("the leader's port refuses connections; campaigning at once", "leader", c.lost.leader)
	c.term, c.since = term, time.Now()
	return false
}

// Campaign starts an election now, without a pre-vote, provided that the
// replica is still in that term. It disturbs any leader, so the caller must
// know that there is none.
func (t *Transport) Campaign(term uint64) error {
	_, err := t.campaign(term)
	return err
}

// campaign returns the term of the election.
func (t *Transport) campaign(term uint64) (uint64, error) {
	s := t.replica.Status()
	if s.Term != term || s.Leading || s.Learner || s.Sick || !t.replica.MayVote(s.LastIndex, s.LastTerm) {
		return 0, fmt.Errorf("%s cannot campaign from term %d", t.opts.ID, term)
	}
	if s.Campaigning {
		// A candidate ignores TimeoutNow. A later term with no leader makes it a follower.
		term++
		if _, err := t.dispatch(&raft.AppendEntriesRequest{RPCHeader: rpcHeader(""), Term: term}); err != nil {
			return 0, err
		}
	}
	_, err := t.dispatch(&raft.TimeoutNowRequest{RPCHeader: rpcHeader(t.opts.ID)})
	return term + 1, err
}
