package transport

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/raft"

	"dlnode/internal/base/testutil"
)

// If the leader saw success before its own sync, an entry would count as on a
// majority's disks while it is on one. If the follower gave it before its own,
// likewise; and Raft answers at once for entries that it has already.
func TestSuccessWaitsForBothSyncs(t *testing.T) {
	for _, side := range []string{"leader", "follower"} {
		t.Run(side, func(t *testing.T) {
			a, b := openPair(t)
			called, finish := map[string]*fake{"leader": a, "follower": b}[side].holdSync()
			done := a.send(entries(5, 7))
			b.accept(t)
			select {
			case o := <-done:
				t.Fatalf("reply %+v came before the sync", o)
			case index := <-called:
				if index != 7 {
					t.Errorf("synced up to %d, want 7", index)
				}
			}
			a.set(func() { a.status.Leading = false }) // so that it does not try again
			finish <- errors.New("bad disk")
			if o := testutil.Receive(t, "the reply", done); o.err == nil || !strings.Contains(o.err.Error(), "bad disk") {
				t.Errorf("reply %+v after a failed sync", o)
			}
		})
	}
}

func TestHeartbeatsChangeRaftOnlyThroughItsMainLoop(t *testing.T) {
	a, b := openPair(t)
	b.SetHeartbeatHandler(func(rpc raft.RPC) {
		t.Error("the fast path was used")
		rpc.Respond(&raft.AppendEntriesResponse{}, nil)
	})
	// In the current term one is answered while the main loop is busy, and still reaches it.
	succeeded(t, a.send(&raft.AppendEntriesRequest{Term: 2}))
	if req := b.accept(t); !isHeartbeat(req) || string(req.ID) != "a" {
		t.Errorf("Raft got %+v", req)
	}
	// In another term only the main loop can answer.
	a.set(func() { a.status.Term = 3 })
	done := a.send(&raft.AppendEntriesRequest{Term: 3})
	rpc := testutil.Receive(t, "the heartbeat", b.Consumer())
	rpc.Respond(&raft.AppendEntriesResponse{Term: 9}, nil)
	if o := testutil.Receive(t, "the reply", done); o.Term != 9 || o.Success {
		t.Errorf("reply %+v, want Raft's", o)
	}
}

func TestCommitStopsAtWhatTheRequestVerified(t *testing.T) {
	a, b := openPair(t)
	req := entries(5, 6)
	req.LeaderCommitIndex = 100
	done := a.send(req)
	if got := b.accept(t).LeaderCommitIndex; got != 6 {
		t.Errorf("Raft was told to commit %d, want 6", got)
	}
	succeeded(t, done)
}

func TestEntriesReadAfterStepDownAreNotSent(t *testing.T) {
	a, b := openPair(t)
	a.onEncode = func(*raft.Log) error {
		a.set(func() { a.status = Status{Term: 3} })
		return nil
	}
	select {
	case o := <-a.send(entries(5, 5)):
		if !errors.Is(o.err, raft.ErrLeadershipLost) {
			t.Errorf("reply %+v", o)
		}
	case rpc := <-b.Consumer():
		rpc.Respond(nil, errors.New("unwanted"))
		t.Error("the request was sent")
	}
}

func TestOnlyANeededSnapshotIsInstalled(t *testing.T) {
	a, b := openPair(t)
	b.set(func() { b.status = Status{Term: 2, FirstIndex: 401, LastIndex: 1001, LastTerm: 2} })
	for name, at := range map[string][2]uint64{"held": {500, 2}, "before the log": {300, 1}, "conflicting": {600, 1}, "ahead": {2000, 2}} {
		done := make(chan error, 1)
		var resp raft.InstallSnapshotResponse
		go func() {
			done <- a.InstallSnapshot("b", "", &raft.InstallSnapshotRequest{Term: 2, LastLogIndex: at[0], LastLogTerm: at[1]}, &resp, strings.NewReader(name))
		}()
		b.accept(t) // the check of the term
		if err := testutil.Receive(t, "the reply", done); err != nil || !resp.Success {
			t.Errorf("%s: %+v, %v", name, resp, err)
		}
	}
	b.set(func() {
		if slices.Sort(b.installs); !slices.Equal(b.installs, []string{"ahead", "conflicting"}) {
			t.Errorf("installed %q", b.installs)
		}
	})
}

func TestEntriesBeforeTheLogsStartAreAcknowledged(t *testing.T) {
	a, b := openPair(t)
	b.set(func() { b.status.FirstIndex = 10 })
	done := a.send(entries(8, 11))
	if req := b.accept(t); req.PrevLogEntry != 9 || len(req.Entries) != 2 || req.Entries[0].Index != 10 {
		t.Errorf("Raft got %d entries after %d", len(req.Entries), req.PrevLogEntry)
	}
	succeeded(t, done)
	done = a.send(entries(3, 9))
	if req := b.accept(t); !isHeartbeat(req) {
		t.Errorf("Raft got %+v", req)
	}
	succeeded(t, done)
}

func TestUnsureReplicaNeitherVotesNorAsks(t *testing.T) {
	for _, side := range []string{"candidate", "voter"} {
		a, b := openPair(t)
		unsure := map[string]*fake{"candidate": a, "voter": b}[side]
		unsure.set(func() { unsure.unsure, unsure.status.Leading = true, false })
		done := make(chan bool, 1)
		go func() {
			var vote raft.RequestVoteResponse
			var preVote raft.RequestPreVoteResponse
			_ = a.RequestPreVote("b", "", &raft.RequestPreVoteRequest{Term: 3}, &preVote)
			_ = a.RequestVote("b", "", &raft.RequestVoteRequest{Term: 3}, &vote)
			done <- vote.Granted || preVote.Granted || unsure.Campaign(2) == nil
		}()
		select {
		case granted := <-done:
			if granted {
				t.Errorf("unsure %s: an election went ahead", side)
			}
		case rpc := <-b.Consumer():
			rpc.Respond(nil, errors.New("unwanted"))
			t.Fatalf("unsure %s: Raft got %T", side, rpc.Command)
		}
	}
}
