package transport

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/internal/wait"
)

// announceDelay gives the next entries a chance to carry the commit index for free.
const announceDelay = time.Millisecond

// progress is how far a follower's log is known to match the leader's.
type progress struct {
	calls atomic.Int32 // Raft's appends under way
	moved chan struct{}

	mu    sync.Mutex
	known raft.AppendEntriesRequest // empty: its previous entry is the match, its commit index what the follower has been told
}

func (g *progress) record(req *raft.AppendEntriesRequest) {
	index, term := lastEntry(req)
	g.mu.Lock()
	defer g.mu.Unlock()
	k := &g.known
	if req.Term < k.Term || req.Term == k.Term && index < k.PrevLogEntry {
		return
	}
	k.Term, k.PrevLogEntry, k.PrevLogTerm, k.LeaderCommitIndex = req.Term, index, term, min(index, req.LeaderCommitIndex)
	if k.LeaderCommitIndex < index {
		wait.Wake(g.moved)
	}
}

// announceCommits tells a follower of a commit that no entries follow. Raft's
// heartbeats carry no commit index, and its timer for this runs when idle too.
func (t *Transport) announceCommits(p *peer) {
	for {
		select {
		case <-t.ctx.Done():
			return
		case <-p.progress.moved:
		}
		for wait.Sleep(t.ctx, announceDelay) {
			p.progress.mu.Lock()
			req := p.progress.known
			p.progress.mu.Unlock()
			s := t.replica.Status()
			if !s.Leading || s.Term != req.Term || req.LeaderCommitIndex == req.PrevLogEntry || p.progress.calls.Load() > 0 {
				break // an append under way wakes this loop when it succeeds
			}
			if s.CommitIndex <= req.LeaderCommitIndex {
				continue
			}
			req.LeaderCommitIndex = s.CommitIndex
			var answer reply
			err := t.call(p, kindAppend, func(b []byte) ([]byte, error) { return encodeAppend(b, &req, t.replica) }, answer.read)
			if err == nil && answer.ok {
				p.progress.record(&req)
			}
			break
		}
	}
}
