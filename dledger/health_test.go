package dledger

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

// hang blocks the calls that match until the result is called, or the test ends.
func (n *node) hang(t *testing.T, match func(op simdisk.Op, path string) bool) (release func()) {
	gate := make(chan struct{})
	n.disk.SetHook(func(op simdisk.Op, path string) error {
		if match(op, path) {
			<-gate
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(gate) })
	t.Cleanup(release)
	return release
}

func inLog(want simdisk.Op) func(simdisk.Op, string) bool {
	return func(op simdisk.Op, path string) bool { return op == want && strings.Contains(path, "/data/") }
}

func TestLeaderWithAHungDiskResigns(t *testing.T) {
	t.Parallel()
	for name, match := range map[string]func(simdisk.Op, string) bool{
		"log writes":              inLog(simdisk.Write),
		"log syncs":               inLog(simdisk.Sync),
		"the volume of the state": func(op simdisk.Op, path string) bool { return op == simdisk.Sync && !strings.Contains(path, "/data") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 3).with(fastElections).start()
			old := c.converge()
			_, others := c.leader()
			release := old.hang(t, match)
			r := testutil.Receive(t, "an outcome while the disk hangs", old.send("m0"))
			if r.err != nil && !errors.Is(r.err, ErrUnknownOutcome) && !errors.Is(r.err, ErrNotLeader) {
				t.Errorf("got %v", r.err)
			}
			next, _ := c.leader(others...)
			c.put(3, 10)
			testutil.Eventually(t, "the old leader names the new one", func() bool { return old.Status().Leader == next.opts.ID })
			old.awaitProblem(t, "disk does not answer")
			release()
			c.check()
		})
	}
}

func TestFollowerWithAHungDiskDoesNotLead(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3).with(slowElections).start()
	leader := c.converge()
	_, others := c.leader()
	n := others[0]
	release := n.hang(t, inLog(simdisk.Sync))
	c.write(leader, 1, 10) // it has the whole log, unsynced, and its vote file works
	n.awaitProblem(t, "disk does not answer")
	expectError(t, leader.Transfer(t.Context(), n.opts.ID), "disk does not answer")
	expectError(t, n.transport.Campaign(n.Status().Term), "cannot campaign")
	expectError(t, leader.RemoveMember(t.Context(), others[1].opts.ID), "would break the quorum")
	testutil.Must(t, leader.Handover(t.Context()))
	next, _ := c.leader(others[1])
	c.write(next, 20, 1000)
	release()
	c.check()
}

// Every sync takes longer than the election timeout, and the log's longer than a leader's may.
func TestSlowDisksEverywhereCauseNoEndlessElections(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3).with(fastElections).with(func(o *Options) { o.WriteTimeout = testutil.Patience }).start()
	leader := c.converge()
	slow := func(match func(simdisk.Op, string) bool, by time.Duration) {
		for _, n := range c.nodes {
			n.disk.SetHook(func(op simdisk.Op, path string) error {
				if match(op, path) {
					time.Sleep(by)
				}
				return nil
			})
		}
	}
	slow(inLog(simdisk.Sync), sickAfter+time.Second)
	c.put(2, 10)
	for _, n := range c.nodes {
		if n.raft.resigned.Load() != 0 {
			t.Errorf("%s resigned, though no disk is quicker", n.opts.ID)
		}
	}
	slow(func(op simdisk.Op, path string) bool { return op == simdisk.Sync && strings.HasSuffix(path, "/vote") }, leader.opts.ElectionTimeout)
	c.leader()
	leader.crash()
	c.put(1, 10)
}
