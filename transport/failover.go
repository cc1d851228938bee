package transport

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/raft"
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

	ballotMu                sync.Mutex // held while a vote is decided, or a campaign begun
	grantedTerm, deniedTerm uint64
}

func (w *leaderWatch) follow(leader string, term uint64) {
	if last := w.last.Load(); last == nil || last.term < term {
		w.last.Store(&reign{leader, term})
	}
}

// suspect runs when a connection from p has ended. If p was the leader and its
// port now refuses, its process is gone and there is no timeout to wait for.
// Silence proves nothing, and is left to Raft.
func (t *Transport) suspect(p *peer) {
	lost := t.watch.last.Load()
	if lost == nil || lost.leader != p.id || !t.watch.suspecting.CompareAndSwap(false, true) {
		return
	}
	defer t.watch.suspecting.Store(false)
	if !t.refuses(p) {
		return
	}
	rank := 0
	for id := range t.peers {
		if id != p.id && id < t.opts.ID {
			rank++
		}
	}
	for since := time.Now(); !t.takeTurn(lost, rank, since) && t.pause(time.Millisecond); {
	}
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
		if !t.pause(time.Millisecond) {
			break
		}
	}
	return false
}

// takeTurn campaigns if it is this replica's turn. It reports whether the matter is settled.
func (t *Transport) takeTurn(lost *reign, rank int, since time.Time) bool {
	w := &t.watch
	w.ballotMu.Lock()
	defer w.ballotMu.Unlock()
	s := t.replica.Status()
	if w.last.Load() != lost || w.grantedTerm > lost.term || s.Term != max(lost.term, w.deniedTerm) {
		return true // an election is under way or over
	}
	if w.deniedTerm > lost.term {
		rank-- // the one before has tried, with a log that was too short
	}
	if time.Since(since) < time.Duration(rank)*rankDelay {
		return false
	}
	if t.Campaign(s.Term) == nil {
		t.opts.Logger.Info("the leader's port refuses connections; campaigning at once", "leader", lost.leader)
	}
	return true
}

// Campaign starts an election now, without a pre-vote, provided that the
// replica is still in that term. It disturbs any leader, so the caller must
// know that there is none.
func (t *Transport) Campaign(term uint64) error {
	s := t.replica.Status()
	if s.Term != term || s.Leading || !t.replica.MayVote(s.LastIndex, s.LastTerm) {
		return fmt.Errorf("%s cannot campaign from term %d", t.opts.ID, term)
	}
	_, err := t.dispatch(&raft.TimeoutNowRequest{RPCHeader: rpcHeader(t.opts.ID)})
	return err
}
