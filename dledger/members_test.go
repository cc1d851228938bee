package dledger

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/internal/base/testutil"
)

// fastElections lets Raft's timers settle what a test leaves to them.
func fastElections(o *Options) { o.ElectionTimeout = testutil.Patience / 60 }

// newcomer makes a node whose peers are the present ones and itself. Theirs stay as they are.
func (c *cluster) newcomer(id string) *node {
	n := &node{disk: testutil.Disk(c.t), opts: c.nodes[0].opts}
	n.opts.ID, n.opts.Peers = id, map[string]string{id: testutil.Addr(c.t)}
	for _, other := range c.nodes {
		n.opts.Peers[other.opts.ID] = other.addr()
	}
	c.t.Cleanup(n.crash)
	c.nodes = append(c.nodes, n)
	return n
}

func (n *node) addr() string { return n.opts.Peers[n.opts.ID] }

// change repeats a request that an election has interrupted.
func (c *cluster) change(what string, adminRequest func(context.Context) error) {
	c.t.Helper()
	testutil.Eventually(c.t, what, func() bool {
		err := adminRequest(context.Background())
		if err != nil && !errors.Is(err, ErrNotLeader) && !errors.Is(err, ErrUnknownOutcome) {
			c.t.Fatalf("%s: %v", what, err)
		}
		return err == nil
	})
}

func (c *cluster) grow(ids ...string) {
	c.t.Helper()
	for _, id := range ids {
		via, _ := c.leader()
		n := c.newcomer(id)
		n.start(c.t)
		c.change("adding "+id, func(ctx context.Context) error { return via.AddMember(ctx, id, n.addr()) })
		testutil.Eventually(c.t, id+" is a voter", func() bool { return n.Status().Voting && n.members.current.Load().committed })
	}
}

// remove takes a member out through another, and waits for it to stop if it runs.
func (c *cluster) remove(n, via *node) {
	c.t.Helper()
	c.change("removing "+n.opts.ID, func(ctx context.Context) error { return via.RemoveMember(ctx, n.opts.ID) })
	if n.Group != nil {
		n.expectGone(c.t, "it was removed")
	}
	c.nodes = slices.DeleteFunc(slices.Clone(c.nodes), func(other *node) bool { return other == n })
}

// expectGone waits for a node to stop, and checks that it stays stopped.
func (n *node) expectGone(t testutil.T, why string) {
	t.Helper()
	testutil.Receive(t, n.opts.ID+" to stop", n.Done())
	for _, err := range []error{n.stop(), n.open()} {
		if !errors.Is(err, ErrRemoved) || !strings.Contains(err.Error(), why) || !strings.Contains(err.Error(), "dlnode member add") {
			t.Fatalf("%s: got %v, want %q and how to rejoin", n.opts.ID, err, why)
		}
	}
	n.Group = nil
}

// put stores messages on whoever leads.
func (c *cluster) put(count, size int) {
	c.t.Helper()
	for range count {
		body := fmt.Sprint("m", len(c.acked))
		testutil.Eventually(c.t, body+" is stored", func() bool {
			leader, _ := c.leader()
			return slices.Contains(leader.bodies(c.t), body) || (<-leader.send(body+strings.Repeat(".", size))).err == nil
		})
		c.acked = append(c.acked, body)
	}
}

func (c *cluster) expectMembers(want string) {
	c.t.Helper()
	for _, n := range c.nodes {
		testutil.Eventually(c.t, n.opts.ID+" knows that the voters are "+want, func() bool {
			return n.Group == nil || strings.Join(n.members.current.Load().voters, ",") == want && n.members.current.Load().committed
		})
	}
}

func expectError(t testutil.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want %q", err, want)
	}
}

func TestOneGrowsToFiveAndShrinksAgain(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1).with(fastElections).start()
	c.put(20, 1000)
	c.grow("n1", "n2")
	c.put(20, 1000)
	for _, n := range c.nodes { // the others start from a base state, long after the first configurations
		testutil.Must(t, n.fsm.Trim(3*testSegment, n.Trim))
	}
	c.grow("n3", "n4")
	c.put(2, 10)
	c.expectMembers("n0,n1,n2,n3,n4")

	// Each starts with the peers that it always had: n0 with itself alone.
	for _, n := range c.nodes {
		testutil.Must(t, n.stop())
	}
	c.start().put(2, 10)
	c.check()

	for len(c.nodes) > 1 {
		leader, others := c.leader()
		c.remove(leader, []*node{leader, others[0]}[len(c.nodes)%2])
		c.put(1, 10)
		c.check()
	}
	last := c.nodes[0]
	expectError(t, last.RemoveMember(t.Context(), last.opts.ID), "last voter")
	last.crash() // alone again, it syncs before it acknowledges
	last.disk.RebootLosingAll()
	c.start().check()
}

func TestNewcomerFoundsNothingAndCountsForNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1).with(fastElections).start()
	first := c.nodes[0]
	c.put(3, 10)
	a, b := c.newcomer("n1"), c.newcomer("n2")
	a.opts.Peers = b.opts.Peers
	for _, n := range []*node{a, b} {
		n.start(t)
		testutil.Eventually(t, "it says what it waits for", func() bool { return strings.Contains(n.Status().Problem, "run dlnode member add") })
	}
	if a.raft.current.Load() != nil || b.entries.last().index != 0 {
		t.Fatal("the newcomers have begun a group of their own")
	}
	testutil.Must(t, errors.Join(a.stop(), b.stop()))
	for _, n := range []*node{a, b} {
		testutil.Must(t, first.AddMember(t.Context(), n.opts.ID, n.addr()))
	}
	c.put(3, 10) // with two of three down
	members, err := first.Members(t.Context())
	if testutil.Must(t, err); len(members) != 3 || !members[1].Learner || members[1].Reachable || members[1].Voting || !members[0].Leading {
		t.Errorf("members %+v", members)
	}
	expectError(t, first.AddMember(t.Context(), "n3", a.addr()), "is the address of n1")
	expectError(t, first.AddMember(t.Context(), "n3,n4", "h:1"), "want an id")
	expectError(t, first.Transfer(t.Context(), "n1"), "is not a voter")
	expectError(t, first.RemoveMember(t.Context(), "n7"), "is not a member")

	a.start(t) // while the other learner is still away
	c.expectMembers("n0,n1")
	b.start(t)
	c.expectMembers("n0,n1,n2")
	c.check()
}

func TestJoinNeverFounds(t *testing.T) {
	t.Parallel()
	n := newCluster(t, 1).with(func(o *Options) { o.Join = true }).nodes[0]
	n.start(t)
	testutil.Eventually(t, "it says what it waits for", func() bool { return strings.Contains(n.Status().Problem, "a member of the group") })
}

func TestEmptiedFounderOfOneIsFoundByItsGroup(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1).with(fastElections).start()
	c.grow("n1", "n2")
	c.put(5, 10)
	first := c.nodes[0]
	testutil.Must(t, first.stop())
	testutil.Wipe(t, first.disk.Root())
	first.opts.FoundingWait = testutil.Patience / 3
	first.start(t)
	c.check()
}

func TestRemovalThatWouldBreakTheQuorumIsRefused(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3).with(slowElections).start()
	leader := c.converge()
	_, others := c.leader()
	up, down := others[0], others[1]
	testutil.Must(t, down.stop())
	for _, n := range []*node{up, leader} {
		expectError(t, up.RemoveMember(t.Context(), n.opts.ID), "would break the quorum")
	}
	c.remove(down, up)
	c.put(2, 10)

	// It comes back with the old members in its log, and finds out.
	term := leader.Status().Term
	down.start(t)
	down.expectGone(t, "it was removed")
	if c.put(1, 10); leader.Status().Term != term {
		t.Errorf("term %d became %d", term, leader.Status().Term)
	}

	// Emptied, it can join again under its id, though the log has it removed.
	testutil.Wipe(t, down.disk.Root())
	down.opts.Peers = maps.Clone(down.opts.Peers)
	down.opts.Peers[down.opts.ID] = testutil.Addr(t) // the others' options keep the old address
	down.start(t)
	c.nodes = append(c.nodes, down)
	testutil.Must(t, up.AddMember(t.Context(), down.opts.ID, down.addr()))
	c.expectMembers("n0,n1,n2")
	c.check()
}

func TestRemovedMemberGetsNoVote(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3).with(slowElections).start()
	leader := c.converge()
	_, others := c.leader()
	gone, voter := others[0], others[1]
	was := gone.replica.Status()
	c.remove(gone, leader)
	c.converge()
	s := scriptAs(t, gone, leader.identity.groupName())
	var vote raft.RequestVoteResponse
	req := &raft.RequestVoteRequest{Term: was.Term + 5, LastLogIndex: was.LastIndex, LastLogTerm: was.LastTerm, LeadershipTransfer: true}
	testutil.Must(t, s.RequestVote(raft.ServerID(voter.opts.ID), "", req, &vote))
	if vote.Granted || vote.Term != was.Term || voter.Status().Term != was.Term {
		t.Errorf("granted=%v, and term %d became %d", vote.Granted, was.Term, voter.Status().Term)
	}
}

// The only log that can win belongs to a member that the other voter has never heard of.
func TestMemberThatWasAwayVotesForANewcomer(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3).with(fastElections).start()
	c.converge()
	away := c.nodes[2]
	testutil.Must(t, away.stop())
	c.grow("n3", "n4")
	c.remove(c.nodes[0], c.nodes[3])
	c.remove(c.nodes[0], c.nodes[2])
	c.put(3, 10)
	c.converge()
	for _, n := range c.nodes[1:] {
		n.crash()
		n.disk.RebootLosingAll()
	}
	away.start(t)
	c.nodes[1].start(t)
	c.put(1, 10)
	c.check()
}

func TestTransferAndPreferredLeader(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3).with(slowElections).start()
	for _, to := range []int{2, 2, 1, 0} {
		testutil.Must(t, c.nodes[(to+1)%3].Transfer(t.Context(), c.nodes[to].opts.ID))
		if leader := c.converge(); leader != c.nodes[to] {
			t.Fatalf("%s leads, want n%d", leader.opts.ID, to)
		}
	}
	testutil.Must(t, c.nodes[2].stop())
	expectError(t, c.nodes[1].Transfer(t.Context(), "n2"), "n2 is down")

	testutil.Must(t, errors.Join(c.nodes[1].stop(), c.nodes[0].stop()))
	c.with(fastElections).with(func(o *Options) { o.PreferredLeader = "n2" })
	c.nodes[0].start(t)
	c.nodes[1].start(t)
	c.put(3, 10)
	back := time.Now()
	c.nodes[2].start(t)
	c.leader(c.nodes[2])
	t.Logf("the preferred member led after %v", time.Since(back))
	c.check()
}
