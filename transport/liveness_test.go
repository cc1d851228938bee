package transport

import (
	"errors"
	"testing"

	"github.com/hashicorp/raft"

	"dlnode/internal/base/testutil"
)

func TestPipelineIsDeclined(t *testing.T) {
	a, _ := openPair(t)
	if _, err := a.AppendEntriesPipeline("b", ""); !errors.Is(err, raft.ErrPipelineReplicationNotSupported) {
		t.Errorf("got %v", err)
	}
}

// An error would send Raft into its back-off.
func TestLeaderKeepsDiallingInsideOneCall(t *testing.T) {
	a, b := newPair(t)
	a.open(t)
	done := a.send(entries(1, 1))
	testutil.Eventually(t, "a dial has failed", func() bool {
		p := a.peers["b"]
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.problem != ""
	})
	b.open(t)
	select {
	case o := <-done:
		t.Fatalf("the call gave up: %+v", o)
	case rpc := <-b.Consumer():
		rpc.Respond(&raft.AppendEntriesResponse{Term: 2, Success: true}, nil)
	}
	succeeded(t, done)
	if announced, reachable := a.Peer("b"); announced != "clients of b" || !reachable {
		t.Errorf("peer announced %q, reachable=%v", announced, reachable)
	}

	b.Stop()
	done = a.send(entries(2, 2))
	a.set(func() { a.status.Leading = false })
	if o := testutil.Receive(t, "the call to end with the leadership", done); o.err == nil {
		t.Errorf("reply %+v", o)
	}
}

func TestRequestsAreLimitedInBytes(t *testing.T) {
	a, b := openPair(t)
	req, body := entries(1, 64), make([]byte, 1<<20)
	for _, e := range req.Entries {
		e.Data = body
	}
	done := a.send(req)
	got := len(b.accept(t).Entries)
	if succeeded(t, done); got != 2 || len(req.Entries) != 2 {
		t.Errorf("%d entries arrived and Raft counts %d, want 2", got, len(req.Entries))
	}
}

func TestCommitIsAnnouncedWithoutRaft(t *testing.T) {
	a, b := openPair(t)
	done := a.send(entries(1, 3))
	b.accept(t)
	succeeded(t, done)
	a.set(func() { a.status.CommitIndex = 3 })
	if req := b.accept(t); req.LeaderCommitIndex != 3 || req.PrevLogEntry != 3 || req.PrevLogTerm != 2 {
		t.Errorf("Raft got %+v", req)
	}
}

func TestTrimmedEntrySendsRaftFurtherBack(t *testing.T) {
	a, _ := openPair(t)
	a.onEncode = func(*raft.Log) error { return raft.ErrLogNotFound }
	if o := testutil.Receive(t, "the reply", a.send(entries(5, 6))); o.err != nil || o.Success || !o.NoRetryBackoff || o.LastLog != 4 {
		t.Errorf("reply %+v", o)
	}
}

func TestOnlyARefusedConnectionStartsAnElection(t *testing.T) {
	a, b := openPair(t)
	done := a.send(entries(1, 0))
	b.accept(t) // relayed: it is a heartbeat
	succeeded(t, done)
	testutil.Eventually(t, "b knows its leader", func() bool { return b.watch.last.Load() != nil })

	a.Interrupt() // the connection ends, but the leader lives
	testutil.Eventually(t, "b has dialled back and let the matter rest", func() bool {
		select {
		case rpc := <-b.Consumer():
			rpc.Respond(nil, errors.New("unwanted"))
			t.Fatalf("Raft got %T", rpc.Command)
		default:
		}
		p := b.peers["a"]
		p.mu.Lock()
		defer p.mu.Unlock()
		return len(p.idle) > 0 && !b.watch.suspecting.Load()
	})

	done = a.send(entries(1, 1))
	b.accept(t)
	succeeded(t, done)
	a.Stop()
	rpc := testutil.Receive(t, "the campaign", b.Consumer())
	rpc.Respond(&raft.TimeoutNowResponse{}, nil)
	if _, ok := rpc.Command.(*raft.TimeoutNowRequest); !ok {
		t.Errorf("Raft got %T", rpc.Command)
	}
}
