package dledger

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/raft"

	"dlnode/commitlog"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
	"dlnode/transport"
)

type candidate struct{ transport.Replica }

func (candidate) Status() transport.Status       { return transport.Status{} }
func (candidate) Heard(string, transport.Status) {}
func (candidate) MayVote(_, _ uint64) bool       { return true }

// scriptAs asks for votes in a stopped node's place.
func scriptAs(t *testing.T, n *node, group string) *transport.Transport {
	tr, err := transport.Open(transport.Options{
		ID: n.opts.ID, Peers: n.opts.Peers, Group: group, SegmentSize: testSegment, Timeout: testutil.Patience, Replica: candidate{},
	})
	testutil.Must(t, err)
	t.Cleanup(tr.Stop)
	return tr
}

// image returns what puts a stopped node's files back as they are now. A
// simulated file has no birth time, so this is like a volume's snapshot.
func (n *node) image(t *testing.T) (restoreTo func(*node)) {
	files := testutil.Tree(t, n.disk.Root())
	return func(n *node) {
		testutil.Wipe(t, n.disk.Root())
		for name, content := range files {
			path := n.disk.Root() + "/" + name
			testutil.Must(t, errors.Join(simdisk.FS.MkdirAll(filepath.Dir(path)), simdisk.FS.WriteFile(path, []byte(content))))
		}
	}
}

// leave stops a leader without a handover.
func (n *node) leave(t *testing.T) {
	n.fail(commitlog.ErrClosed)
	testutil.Must(t, n.stop())
}

func (n *node) awaitProblem(t *testing.T, want string) {
	t.Helper()
	testutil.Eventually(t, n.opts.ID+" says: "+want, func() bool { return strings.Contains(n.Status().Problem, want) })
}

// expectNoVote has a candidate ask with a log that would win.
func expectNoVote(t *testing.T, from, voter *node) {
	t.Helper()
	testutil.Eventually(t, "the candidate may ask", from.rollback.heardEnough)
	own := from.replica.Status()
	var vote raft.RequestVoteResponse
	req := &raft.RequestVoteRequest{Term: own.Term + 1, LastLogIndex: own.LastIndex + 100, LastLogTerm: own.LastTerm, LeadershipTransfer: true}
	testutil.Must(t, from.transport.RequestVote(raft.ServerID(voter.opts.ID), "", req, &vote))
	if vote.Granted || voter.Status().Voting {
		t.Fatalf("granted=%v, voting=%v", vote.Granted, voter.Status().Voting)
	}
}

// A acknowledges with B while C is away. B goes back to an image, and A is gone.
func TestRolledBackReplicaIsNoticedByAPeer(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"stopped", "running"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 3).with(slowElections).start()
			a := c.converge()
			_, others := c.leader()
			b, away := others[0], others[1]
			testutil.Eventually(t, "B has begun a life", func() bool { return b.replica.Status().Incarnation > 0 })
			testutil.Must(t, b.stop())
			restore, vote := b.image(t), testutil.Tree(t, b.disk.Root())["raft/vote"]
			b.start(t)
			if kind == "running" { // the image has the life in which the writes follow
				testutil.Eventually(t, "B has begun another", func() bool { return b.replica.Status().Incarnation > b.rollback.began })
				vote = testutil.Tree(t, b.disk.Root())["raft/vote"]
				c.write(a, 1, 10)
			}
			c.converge()
			testutil.Eventually(t, "C has seen B since", func() bool {
				seen, now := away.rollback.recall(b.opts.ID), b.replica.Status()
				return seen.incarnation > b.rollback.began && (kind == "stopped" || seen.durableIndex == now.LastIndex)
			})
			testutil.Must(t, away.stop())
			c.write(a, 3, 100)
			testutil.Must(t, b.stop())
			a.leave(t)
			restore(b)
			testutil.Must(t, simdisk.FS.WriteFile(b.votePath(), []byte(vote)))

			b.start(t)
			away.start(t)
			expectNoVote(t, away, b)
			b.awaitProblem(t, "waiting to hear from "+a.opts.ID)
			testutil.Must(t, errors.Join(away.stop(), b.stop())) // it does not forget that it has forgotten
			if b.start(t); b.Status().Voting {
				t.Fatal("a restart made it vote")
			}
			away.start(t)
			fastElections(&a.opts)
			a.start(t)
			c.check()
		})
	}
}

func TestRestartedMajorityDoesNotWaitForTheThird(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3).with(fastElections).start()
	c.put(2, 10)
	c.converge()
	c.nodes[2].crash()
	for round := range 4 {
		for _, n := range c.nodes[:2] {
			if round%2 == 0 {
				testutil.Must(t, n.stop())
			} else {
				n.crash()
				n.disk.RebootLosingAll()
			}
		}
		c.nodes[0].start(t)
		c.nodes[1].start(t)
		c.put(2, 10)
		testutil.Eventually(t, "they have seen each other's new lives", func() bool {
			return c.nodes[0].rollback.recall("n1").incarnation > c.nodes[1].rollback.began
		})
	}
	c.check()
}

// The emptied member's options name only founders, and both of those have missed
// the last writes, which it acknowledged with two newcomers.
func TestForgetfulMemberCountsTheVotersOfTheBestLog(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3).with(fastElections).start()
	c.grow("n3", "n4")
	c.converge()
	founders, newcomers := c.nodes[:3], c.nodes[3:]
	testutil.Must(t, errors.Join(founders[1].stop(), founders[2].stop()))
	c.put(3, 10)
	for _, n := range []*node{founders[0], newcomers[0], newcomers[1]} {
		n.leave(t)
	}
	testutil.Wipe(t, founders[0].disk.Root())
	for _, n := range founders {
		n.start(t)
	}
	founders[0].awaitProblem(t, "waiting to hear from n3, n4")
	expectNoVote(t, founders[1], founders[0])
	for _, n := range newcomers {
		n.start(t)
	}
	c.check()
}

func TestStoreOfAnotherGroupWithTheSameNamesIsRefused(t *testing.T) {
	t.Parallel()
	c, twin := newCluster(t, 3).with(slowElections).start(), newCluster(t, 3).with(slowElections).start()
	for range 3 { // its log would win an election
		leader := twin.converge()
		twin.write(leader, 3, 10)
		testutil.Must(t, leader.Handover(t.Context()))
	}
	twin.converge()
	leader := c.converge()
	_, others := c.leader()
	n, term := others[0], leader.Status().Term
	stranger := twin.nodes[n.opts.ID[1]-'0']
	testutil.Must(t, errors.Join(n.stop(), stranger.stop()))
	stranger.image(t)(n)
	n.start(t)
	testutil.Receive(t, "it stops", n.Done())
	expectError(t, n.stop(), "belongs to another group")
	if c.write(leader, 2, 10); leader.Status().Term != term {
		t.Errorf("term %d became %d", term, leader.Status().Term)
	}
	testutil.Wipe(t, n.disk.Root())
	n.start(t)
	c.check()
}

func TestRecoverFencesTheOldMembers(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 5).with(fastElections).start()
	c.put(3, 10)
	c.converge()
	survivor, behind, old := c.nodes[0], c.nodes[1], c.nodes[2:]
	_, err := survivor.PlanRecovery(t.Context())
	expectError(t, err, "needs no recovery")
	testutil.Must(t, behind.stop())
	c.put(2, 10)
	c.converge()
	testutil.Must(t, survivor.stop())
	c.put(2, 10) // these are lost
	c.acked = c.acked[:5]
	for _, n := range old {
		n.leave(t)
	}

	behind.start(t)
	survivor.start(t)
	testutil.Eventually(t, "the shorter log is refused", func() bool {
		_, err := behind.PlanRecovery(t.Context())
		return err != nil && strings.Contains(err.Error(), "n0 has more of the log")
	})
	end := survivor.log.End()
	expectError(t, survivor.Recover(t.Context(), end-1), "look at the plan again")
	testutil.Must(t, survivor.Recover(t.Context(), end))
	behind.expectGone(t, "recovered without it")
	c.put(2, 10)

	// A majority of the old group, with later terms and messages of its own.
	survivor.crash()
	survivor.disk.RebootLosingAll()
	survivor.start(t)
	for _, n := range old {
		n.start(t)
	}
	for _, n := range old {
		n.expectGone(t, "recovered without it")
	}
	for _, n := range old[:2] {
		testutil.Wipe(t, n.disk.Root())
		n.start(t)
		c.change("adding it again", func(ctx context.Context) error { return survivor.AddMember(ctx, n.opts.ID, n.addr()) })
	}
	c.expectMembers("n0,n2,n3")
	c.put(1, 10)
	c.check()
}

// stoppedGroup returns three members that have the same messages, and have all stopped.
func stoppedGroup(t *testing.T) *cluster {
	c := newCluster(t, 3).with(fastElections).start()
	c.put(3, 10)
	c.converge()
	for _, n := range c.nodes {
		n.leave(t)
	}
	return c
}

func TestRecoverWorksOnAMemberThatLostItsVote(t *testing.T) {
	t.Parallel()
	c := stoppedGroup(t)
	n := c.nodes[1]
	testutil.Must(t, simdisk.FS.Remove(n.votePath()))
	n.start(t)
	testutil.Must(t, n.Recover(t.Context(), n.log.End()))
	c.put(1, 10)
	c.check()
}

func TestRecoverVoidsTheSurvivorsUncommittedRemoval(t *testing.T) {
	t.Parallel()
	c := stoppedGroup(t)
	n := c.nodes[1]
	n.start(t)
	n.raft.mu.Lock()
	n.raft.stop()
	without := raft.Configuration{Servers: []raft.Server{{ID: "n0", Address: "n0"}, {ID: "n2", Address: "n2"}}}
	err := errors.Join(n.members.writeConfig(n.entries.last().term, n.identity.sign(raft.EncodeConfiguration(without))), n.raft.start())
	n.raft.mu.Unlock()
	testutil.Must(t, err)
	testutil.Must(t, n.Recover(t.Context(), n.log.End()))
	c.put(1, 10)
	c.check()
}
