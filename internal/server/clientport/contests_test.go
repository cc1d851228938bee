package clientport

import (
	"testing"
	"time"

	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

func TestLockLapsesWhileLeadersKeepChanging(t *testing.T) {
	t.Parallel()
	const life = 3 * time.Second
	g := startGroup(t, lockLife(life))
	c := dial(t, g[0])
	c.ok(topicReq("T", 1))
	c.locks("[0]", "a", 0)
	elect := func() {
		leader, _ := g.roles()
		_ = leader.store.Handover(t.Context()) // or else the next one does it
		g.roles()
	}
	rivalGets := func() bool {
		elect()
		resp := c.call(lockReq(remoting.LockQueues, "g", "b", 0))
		return resp.Code == remoting.Success && lockedIDs(t, resp) != "[]"
	}
	for began := time.Now(); time.Since(began) < life/2; {
		rivalGets()
	}
	renewed := time.Now()
	c.awaitLock("a", 0)
	if testutil.Eventually(t, "the lock lapses", rivalGets); time.Since(renewed) < life {
		t.Errorf("the lock lapsed %v after its renewal", time.Since(renewed))
	}
	if leader, _ := g.roles(); leader.store.MetaCount(contestedTable) != 0 {
		t.Error("the new holder's lock is still marked")
	}
}

func TestADelayedUnlockDoesNotFreeALockThatWasTakenAgain(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		stalled, current := dial(t, n), dial(t, writer)
		stalled.ok(topicReq("T", 1))
		stalled.locks("[0]", "a", 0)
		current.locks("[0]", "a", 0)
		stalled.ok(lockReq(remoting.UnlockQueues, "g", "a", 0))
		stalled.locks("[]", "b", 0)

		current.Close()
		testutil.Eventually(t, "an unlock counts again", func() bool {
			stalled.ok(lockReq(remoting.UnlockQueues, "g", "a", 0))
			return writer.store.MetaCount(locksTable) == 0
		})
	}, lockLife(time.Hour))
}

func TestSlaveRestartedAsMasterWaitsBeforeItGivesNewLocks(t *testing.T) {
	master, slave := startPair(t)
	c := dial(t, slave)
	c.ok(topicReq("T", 2))
	c.locks("[0]", "a", 0)
	testutil.Eventually(t, "the slave has the lock", func() bool { return slave.store.MetaCount(locksTable) == 1 })
	stopMaster(master, slave)
	slave.storeOpts.Classic = store.ClassicOptions{}
	restart := func(life time.Duration) *client {
		slave.stop()
		slave.opts.LockLife = life
		slave.start()
		return dial(t, slave)
	}
	restart(time.Hour).locks("[0]", "a", 0, 1)
	c = restart(time.Second)
	c.awaitLock("a", 1)
	c.ok(lockReq(remoting.UnlockQueues, "g", "a", 1))
	restart(time.Hour).locks("[1]", "b", 1) // the wait is over for good
}
