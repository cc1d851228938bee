package store

import (
	"errors"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/testutil"
)

// anotherSlave returns the options of a second slave of a pair's master.
func anotherSlave(t *testing.T, ns *nodes) Options {
	o := ns.opts[1]
	o.Dir, o.ID, o.Advertise, o.Classic.Listen = testutil.Disk(t).Root(), "n2", "clients of n2", ""
	return o
}

func TestHeldMasterTakesNoOtherSlaveForTheOneThatHasItsTail(t *testing.T) {
	ns := loseTail(t, SyncMaster)
	ns.stores[0] = mustOpen(t, ns.opts[0])
	master, other := ns.stores[0], mustOpen(t, anotherSlave(t, ns))
	awaitSlaves(t, master, 1)
	awaitPos(t, other, master.Status().MaxPos)
	if _, err := master.Put(ctx, numbered(10)); !errors.Is(err, ErrNotLeader) || !strings.Contains(master.Status().Problem, `"n1"`) {
		t.Fatalf("put: %v; problem %q", err, master.Status().Problem)
	}
	ns.stores[1] = mustOpen(t, ns.opts[1])
	fill(t, ns.leader(), 30, 34)
	expectLevel(t, ns, 0, 34)
	awaitPos(t, other, master.Status().MaxPos)
	expectNumbered(t, other, 0, 34)
}

func TestWipedMasterGivesEverySlaveTimeToOfferMore(t *testing.T) {
	t.Parallel()
	ns := newNodes(t, pair, func() Options { return small(t.TempDir()) })
	master, o := ns.open(), anotherSlave(t, ns)
	behind := mustOpen(t, o)
	fill(t, master, 0, 10)
	awaitPos(t, behind, master.Status().MaxPos)
	testutil.Must(t, behind.SetMasterAddr(""))
	fill(t, master, 10, 20)
	ns.mustClose()

	ns.opts[0].Dir = t.TempDir()
	ns.stores[0] = mustOpen(t, ns.opts[0])
	began := time.Now()
	testutil.Must(t, behind.SetMasterAddr(o.Classic.MasterAddr))
	awaitSlaves(t, ns.stores[0], 1)
	if ns.leader(); time.Since(began) < 500*time.Millisecond {
		t.Errorf("it takes writes %v after the first slave came", time.Since(began))
	}
	ns.stores[1] = mustOpen(t, ns.opts[1])
	awaitSlaves(t, ns.stores[0], 2)
	fill(t, ns.leader(), 20, 24)
	expectLevel(t, ns, 0, 24)
}

func TestSlaveKeepsWhatItAcknowledgedAsAMaster(t *testing.T) {
	ns := loseTail(t, AsyncMaster)
	promoted := ns.opts[1]
	promoted.Flush, promoted.Classic.Role, promoted.Classic.MasterAddr = SyncFlush, AsyncMaster, ""
	s := mustOpen(t, promoted)
	fill(t, s, 30, 34)
	testutil.Must(t, s.Close())
	fill(t, mustOpen(t, ns.opts[0]), 10, 50)
	s = mustOpen(t, ns.opts[1])
	testutil.Eventually(t, "the slave has compared its log", func() bool { return s.Status().SlaveState != SlaveConnecting })
	expectNumbered(t, s, 0, 34)
	awaitState(t, s, SlaveDiverged, "logs differ")
}
