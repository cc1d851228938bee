package transport

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"dlnode/internal/base/wait"
)

// rankDelay separates the followers' campaigns, so that they do not split the vote.
const rankDelay = 25 * time.Millisecond

// leaderTerm is a leader and the term that it led in.
type leaderTerm struct {
	leader string
	term   uint64
}

// leaderWatch is what the transport remembers of elections. Raft forgets its
// leader as soon as anyone campaigns.
type leaderWatch struct {
	last       atomic.Pointer[leaderTerm] // the latest leader that was followed; its term never falls
	suspecting atomic.Bool                // one goroutine at a time checks whether that leader has died
	heardAt    atomic.Int64               // when a leader was last heard, since epoch

	voteMu                  sync.Mutex // held while a vote is decided, or a campaign begun
	grantedTerm, deniedTerm uint64     // the last terms in which this replica granted and denied a vote
}

func (w *leaderWatch) follow(leader string, term uint64) {
	w.hear()
	if last := w.last.Load(); last == nil || last.term < term {
		w.last.Store(&leaderTerm{leader, term})
	}
}

// takeover is this replica's part in replacing a dead leader.
type takeover struct {
	lost  *leaderTerm
	rank  int       // among the followers
	term  uint64    // of its own last campaign
	since time.Time // that campaign, or the death
}

// epoch lets a monotonic time fit an integer.
var epoch = time.Now()

// silence is how long no leader has been heard.
func (w *leaderWatch) silence() time.Duration {
	return time.Since(epoch) - time.Duration(w.heardAt.Load())
}

func (w *leaderWatch) hear() { w.heardAt.Store(int64(time.Since(epoch))) }

// failover starts an election sooner than Raft's timers would: at once if the
// leader's process has died, and after one timeout if a majority finds it silent.
type failover struct {
	ctx        context.Context
	id         string
	timeout    time.Duration
	logger     hclog.Logger
	replica    Replica
	watch      *leaderWatch
	memberList func() *memberList
	refuses    func(*peer) bool
	probe      func(ctx context.Context, enough func(map[string]Status) bool) map[string]Status
	dispatch   func(command any) (any, error)
}

// suspect runs when a connection from p has ended. If p was the leader and its
// port now refuses, its process is gone and there is no timeout to wait for.
// Silence is left to watchSilence.
func (f *failover) suspect(p *peer) {
	lost := f.watch.last.Load()
	if lost == nil || lost.leader != p.id || !f.watch.suspecting.CompareAndSwap(false, true) {
		return
	}
	defer f.watch.suspecting.Store(false)
	if !f.refuses(p) {
		return
	}
	c := takeover{lost: lost, since: time.Now()}
	for _, id := range f.memberList().voters {
		if id != p.id && id < f.id {
			c.rank++
		}
	}
	for !f.takeTurn(&c) && time.Since(c.since) < f.timeout && wait.Sleep(f.ctx, time.Millisecond) {
	}
}

// takeTurn campaigns if it is this replica's turn. It reports whether the matter is settled.
func (f *failover) takeTurn(c *takeover) bool {
	w := f.watch
	w.voteMu.Lock()
	defer w.voteMu.Unlock()
	s := f.replica.Status()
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
	term, err := f.campaign(s.Term)
	if err != nil {
		return true
	}
	f.logger.Info("the leader's port refuses connections; campaigning at once", "leader", c.lost.leader)
	c.term, c.since = term, time.Now()
	return false
}

// campaign returns the term of the election.
func (f *failover) campaign(term uint64) (uint64, error) {
	s := f.replica.Status()
	if s.Term != term || s.Leading || s.Learner || s.Sick || !f.replica.MayVote(s.LastIndex, s.LastTerm) {
		return 0, fmt.Errorf("%s cannot campaign from term %d", f.id, term)
	}
	if s.Campaigning {
		// A candidate ignores TimeoutNow. A later term with no leader makes it a follower.
		term++
		if _, err := f.dispatch(&raft.AppendEntriesRequest{RPCHeader: rpcHeader(""), Term: term}); err != nil {
			return 0, err
		}
	}
	_, err := f.dispatch(&raft.TimeoutNowRequest{RPCHeader: rpcHeader(f.id)})
	return term + 1, err
}

// watchSilence replaces a silent leader as soon as a majority has missed it for
// the election timeout. Raft's random timers would take up to three times that.
// It tries once for each leader, and not for long: Raft's timers do the rest.
func (f *failover) watchSilence() {
	w := f.watch
	var tried *leaderTerm
	for pause := f.timeout; wait.Sleep(f.ctx, pause); {
		lost, silence := w.last.Load(), w.silence()
		if pause = f.timeout - silence; pause > 0 {
			continue
		}
		own := f.replica.Status()
		if lost == nil || lost == tried || own.Term != lost.term || silence > 3*f.timeout {
			pause = f.timeout
			continue
		}
		if pause = rankDelay; !f.shouldCampaign(own) {
			continue
		}
		tried = lost
		w.voteMu.Lock()
		if w.silence() >= f.timeout {
			if _, err := f.campaign(own.Term); err == nil {
				f.logger.Info("a majority finds the leader silent; campaigning", "leader", lost.leader)
			}
		}
		w.voteMu.Unlock()
	}
}

// shouldCampaign does a pre-vote's work: nobody leads, a majority hears no leader, and
// of those this replica has the best log.
func (f *failover) shouldCampaign(own Status) bool {
	ctx, cancel := context.WithTimeout(f.ctx, f.timeout/6)
	defer cancel()
	heard, r := f.probe(ctx, func(map[string]Status) bool { return false }), f.memberList()
	for id, s := range heard {
		if !slices.Contains(r.voters, id) {
			continue
		}
		better := own.behind(s.LastIndex, s.LastTerm) || !s.behind(own.LastIndex, own.LastTerm) && id < f.id
		if s.Leading || s.Term > own.Term || s.Silent && s.Voting && !s.Sick && better {
			return false
		}
	}
	return r.majority(func(id string) bool { return id == f.id || heard[id].Silent && heard[id].Voting })
}
