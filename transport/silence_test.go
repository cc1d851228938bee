package transport

import (
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/internal/base/testutil"
)

// orphans returns the two followers of "a", which is not there, as of term 2.
func orphans(t *testing.T, timeout time.Duration) (b, c *fake) {
	peers := map[string]string{"a": testutil.Addr(t), "b": testutil.Addr(t), "c": testutil.Addr(t)}
	b, c = &fake{}, &fake{}
	for id, f := range map[string]*fake{"b": b, "c": c} {
		f.status = Status{Term: 2, Voting: true, LastIndex: 5, LastTerm: 2}
		f.opts = Options{ID: id, Peers: peers, Group: "g", SegmentSize: 4096, Timeout: timeout, Replica: f}
		f.open(t)
	}
	return b, c
}

func TestHeirOfASilentLeaderNeedsAMajorityAndTheBestLog(t *testing.T) {
	b, c := orphans(t, 10*testutil.Patience)
	expect := func(when string, wantB, wantC bool) {
		t.Helper()
		if gotB, gotC := b.failover.shouldCampaign(b.Status()), c.failover.shouldCampaign(c.Status()); gotB != wantB || gotC != wantC {
			t.Errorf("%s: b %v and c %v, want %v and %v", when, gotB, gotC, wantB, wantC)
		}
	}
	b.watch.heardAt.Store(-int64(time.Hour))
	if c.watch.hear(); b.failover.shouldCampaign(b.Status()) {
		t.Error("b would depose a leader that c hears")
	}
	c.watch.heardAt.Store(-int64(time.Hour))
	expect("with equal logs", true, false)
	c.set(func() { c.status.LastIndex++ })
	expect("with c ahead", false, true)
	b.set(func() { b.status.Term++ })
	expect("with b in a later term", false, false)
}

func TestSilenceStartsACampaignWithoutRaftsTimers(t *testing.T) {
	b, _ := orphans(t, time.Second)
	for term := uint64(2); ; term++ { // a stalled machine can miss the attempt, and the next leader gets another
		b.set(func() { b.status.Term = term })
		b.watch.follow("a", term)
		select {
		case rpc := <-b.Consumer():
			if rpc.Respond(&raft.TimeoutNowResponse{}, nil); b.watch.silence() < time.Second {
				t.Errorf("it campaigned after %v", b.watch.silence())
			}
			_ = rpc.Command.(*raft.TimeoutNowRequest)
			return
		case <-time.After(4 * time.Second):
			if term > 8 {
				t.Fatal("no campaign")
			}
		}
	}
}

func TestOnlyCommittedEntriesAreAcknowledgedBeforeTheirSync(t *testing.T) {
	a, b := newPair(t)
	started := make(chan struct{}, 2)
	b.opts.StartSync = func() { started <- struct{}{} }
	a.open(t)
	b.open(t)
	called, finish := b.holdSync()
	req := entries(1, 3)
	req.LeaderCommitIndex = 4
	done := a.send(req)
	b.accept(t)
	succeeded(t, done)
	testutil.Receive(t, "a sync in the background", started)

	req = entries(4, 4)
	req.LeaderCommitIndex = 4
	done = a.send(req)
	b.accept(t)
	if index := testutil.Receive(t, "the sync", called); index != 4 || len(done) > 0 {
		t.Errorf("it synced up to %d, with %d replies sent", index, len(done))
	}
	finish <- nil
	succeeded(t, done)
}
