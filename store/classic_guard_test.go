package store

import (
	"errors"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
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
	t.Parallel()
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

func TestSlaveStoresNoMetadataThatItCannotRead(t *testing.T) {
	o := classicOptions(t, ClassicOptions{Role: Slave})
	slave := mustOpen(t, o)
	for want, body := range map[string][]byte{"metadata version 2": {2, 0, 0}, "metadata: ": {1, 0, 1}} {
		r := record.Record(record.Append(nil, &record.Fields{Topic: metaTopic, SysFlag: record.RolledBack, Body: body}))
		r.Stamp(0, 0, 1)
		if err := slave.AppendLog(0, r); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) || slave.log.End() != 0 {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	testutil.Must(t, slave.Close())
	mustOpen(t, o)
}
