package store

import (
	"errors"
	"testing"
	"time"

	"dlnode/internal/testutil"
)

// trimmedMaster has deleted its first three segments.
func trimmedMaster(t *testing.T, name string) *Store {
	s := mustOpen(t, classicOptions(t, ClassicOptions{Name: name, Listen: testutil.Addr(t)}))
	newest := fill(t, s, 0, 80)[79].StoreTime
	testutil.Must(t, s.Trim(3*8192))
	testutil.Eventually(t, "the clock moves", func() bool { return time.Now().UnixMilli() > newest.UnixMilli() })
	return s
}

func TestSlaveKeepsItsLogFromAnotherPairsMaster(t *testing.T) {
	older := trimmedMaster(t, "")
	ns, _ := simulated(t, pair, WriteDefault)
	master, slave := ns.open(), ns.stores[1]
	fill(t, master, 0, 10)
	for problem, other := range map[string]*Store{"before the newest": older, `brokerName is "c/other"`: trimmedMaster(t, "c/other")} {
		testutil.Must(t, slave.SetMasterAddr(other.opts.Classic.Listen))
		awaitState(t, slave, SlaveConnecting, problem)
		if expectNumbered(t, slave, 0, 10); len(slave.Status().Members) != 1 {
			t.Errorf("%s: it takes the stranger for its master", problem)
		}
	}
	testutil.Must(t, slave.SetMasterAddr(master.opts.Classic.Listen))
	awaitState(t, slave, SlaveFollowing, "")
}

func TestOldMasterReseedsOnlyOnceItHasCompared(t *testing.T) {
	for _, compared := range []bool{false, true} {
		ns, _ := simulated(t, pair, WriteDefault)
		first, second := ns.open(), ns.stores[1]
		fill(t, first, 0, 4)
		testutil.Must(t, errors.Join(first.Close(), second.Promote(AsyncMaster)))
		// The second was a slave before it was a master, and that must not count.
		ns.opts[0].Classic.Role, ns.opts[0].Classic.MasterAddr = Slave, ns.opts[1].Classic.Listen
		first = mustOpen(t, ns.opts[0])
		awaitState(t, first, SlaveFollowing, "")
		testutil.Must(t, first.SetMasterAddr(""))
		if !compared {
			fill(t, second, 4, 6) // which the first never gets
		}
		testutil.Must(t, errors.Join(second.Close(), first.Promote(AsyncMaster)))
		if compared {
			second = mustOpen(t, ns.opts[1])
			awaitState(t, second, SlaveFollowing, "")
			testutil.Must(t, second.Close())
		}
		rs := fill(t, first, 4, 60)
		testutil.Must(t, first.Trim(8192))

		if second = mustOpen(t, ns.opts[1]); compared {
			awaitPos(t, second, first.Status().MaxPos)
			expectNumbered(t, second, 4+firstAt(rs, 8192), 60)
		} else {
			awaitState(t, second, SlaveDiverged, "took as a master")
			expectNumbered(t, second, 0, 6)
		}
	}
}
