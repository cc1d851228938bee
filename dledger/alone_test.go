package dledger

import (
	"errors"
	"strings"
	"testing"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

// The log of a group that grew from one begins with its founder as the only voter.
func TestRefillingFounderOfOneNeverLeadsAlone(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"running", "restarted"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 1).with(fastElections).start()
			c.put(70, 10) // more than one request holds
			c.put(20, 7000)
			c.grow("n1", "n2")
			c.converge()
			first, others := c.nodes[0], c.nodes[1:]
			testutil.Must(t, first.stop())
			testutil.Wipe(t, first.disk.Root())
			first.disk.SetFree(16 * testSegment) // the refill stops short of the newcomers
			first.opts.Join = true
			first.start(t)
			testutil.Eventually(t, "the refill has begun", func() bool { return first.entries.last().index > 1 })
			for _, n := range others {
				n.leave(t)
			}
			first.disk.SetFree(1 << 30)
			if kind == "restarted" {
				testutil.Must(t, first.stop())
				first.start(t)
			}
			testutil.Eventually(t, "it has missed its leader", func() bool {
				s := first.replica.Status()
				return s.Campaigning || s.Leading
			})
			others[0].start(t)
			if s := first.replica.Status(); s.Leading || s.Voting && s.Members == "n0" {
				t.Fatalf("it takes itself for the group: %+v", s)
			}
			if kind == "restarted" { // it has to learn its floor again
				others[1].start(t)
			}
			c.put(1, 10)
			c.check()
		})
	}
}

// Both have got as far as the configuration of the two of them.
func TestRefillingPairDoesNotForgetTheThird(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2).with(fastElections).start()
	c.put(70, 10)
	c.put(20, 7000)
	c.grow("n2")
	c.converge()
	pair, third := c.nodes[:2], c.nodes[2]
	for _, n := range pair {
		n.leave(t)
		testutil.Wipe(t, n.disk.Root())
		n.disk.SetFree(16 * testSegment)
		n.opts.Join = true
	}
	for _, n := range pair {
		n.start(t)
	}
	for _, n := range pair {
		testutil.Eventually(t, "the refill has begun", func() bool { return n.entries.last().index > 1 })
	}
	third.leave(t)
	for _, n := range pair {
		testutil.Must(t, n.stop())
		n.disk.SetFree(1 << 30)
	}
	for _, n := range pair {
		n.start(t)
	}
	for _, n := range pair {
		testutil.Eventually(t, "it has heard the other", func() bool { return n.Status().Voting || strings.HasSuffix(n.Status().Problem, "from "+laterMember) })
		if n.Status().Voting {
			t.Fatalf("%s votes with %d entries", n.opts.ID, n.entries.last().index)
		}
	}
	third.start(t)
	c.check()
}

func TestBackupOfAFounderOfOneWaitsForItsGroup(t *testing.T) {
	t.Parallel()
	for name, set := range map[string]func(*Options){
		"join": func(o *Options) { o.Join = true },
		"wait": func(o *Options) { o.FoundingWait = 2 * testutil.Patience },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 1).with(fastElections).start()
			first := c.nodes[0]
			c.put(2, 10)
			testutil.Must(t, first.stop())
			restore := first.image(t)
			first.start(t)
			c.grow("n1", "n2")
			c.put(2, 10)
			c.converge()
			for _, n := range c.nodes {
				n.leave(t)
			}
			restore(first)
			testutil.Must(t, simdisk.FS.Remove(first.votePath()))
			set(&first.opts)
			first.start(t)
			first.awaitProblem(t, "a member of the group")
			c.nodes[1].start(t)
			c.nodes[2].start(t)
			c.check()
		})
	}
}

func TestRecoverEndsTheWaitOfAnOnlyVoter(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1).with(fastElections).start()
	n := c.nodes[0]
	c.put(2, 10)
	testutil.Must(t, errors.Join(n.stop(), simdisk.FS.Remove(n.votePath())))
	n.opts.Join = true
	n.start(t)
	n.awaitProblem(t, "dlnode recover")
	testutil.Must(t, n.Recover(t.Context(), n.log.End()))
	c.put(1, 10)
	n.crash()
	n.disk.RebootLosingAll()
	c.start().check()
}

func TestOnlyVoterDoesNotWaitForALearner(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1).with(fastElections).with(func(o *Options) { o.AsyncFlush = true }).start()
	n, _ := c.leader()
	testutil.Must(t, n.AddMember(t.Context(), "n1", testutil.Addr(t)))
	testutil.Must(t, n.rejoiner.saveVoteFile(false))
	n.crash()
	n.disk.RebootLosingAll()
	c.start().put(1, 10)
}

func TestRecoverSeesAMemberThatItsLogDoesNotList(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3).with(fastElections).start()
	c.converge()
	away := c.nodes[2]
	testutil.Must(t, away.stop())
	c.grow("n3", "n4")
	c.converge()
	for _, i := range []int{0, 1, 3} {
		c.nodes[i].leave(t)
	}
	away.start(t)
	testutil.Eventually(t, "the shorter log is refused", func() bool {
		_, err := away.PlanRecovery(t.Context())
		return err != nil && strings.Contains(err.Error(), "n4 has more of the log")
	})
}

// Its probes would pass its log for shorter than it is, and its recovery would write over the damage.
func TestHeldMemberDoesNotRecover(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3).with(fastElections).with(func(o *Options) { o.Damaged = func(int64) {} }).start()
	c.put(3, 10)
	c.converge()
	n := c.nodes[0]
	last := n.log.End() - 1
	for _, n := range c.nodes {
		testutil.Must(t, n.log.Sync(n.log.End()))
		_, err := n.log.MendSyncedFile() // which syncs it
		testutil.Must(t, err)
		n.crash()
		n.disk.RebootLosingAll()
	}
	testutil.FlipBit(t, n.disk.Root()+"/raft/data/00000000000000000000", last)
	if n.start(t); !n.awaitingRepair.Load() {
		t.Fatal("it is not held")
	}
	expectError(t, n.Recover(t.Context(), n.entries.last().end), "log is damaged")
}
