package store

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"pgregory.net/rapid"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

// unsyncedPair syncs only at checkpoints.
func unsyncedPair(t testutil.T, role ClassicRole) (*nodes, []*simdisk.Disk) {
	ns, disks := simulated(t, pair, WriteMapped)
	ns.configure(func(o *Options) {
		o.Flush, o.FlushInterval, o.Classic.HeartbeatInterval = AsyncFlush, time.Hour, 50*time.Millisecond
	})
	ns.opts[0].Classic.Role = role
	return ns, disks
}

// loseTail leaves both stopped: the slave with 30 messages, and the master with 10.
func loseTail(t *testing.T, role ClassicRole) *nodes {
	t.Parallel()
	ns, disks := unsyncedPair(t, role)
	master := ns.open()
	awaitSlaves(t, master, 1)
	fill(t, master, 0, 10)
	testutil.Must(t, master.fsm.Checkpoint())
	disks[0].SetHook(func(op simdisk.Op, path string) error {
		if op == simdisk.Sync && strings.HasSuffix(path, "commitlog/"+disk.PosName(0)) {
			disks[0].CutPowerAfter(0) // a timed checkpoint must not save the tail
		}
		return nil
	})
	fill(t, master, 10, 30)
	ns.settled()
	disks[0].CutPowerAfter(0)
	_ = master.Close()
	disks[0].SetHook(nil)
	disks[0].RebootLosingAll()
	testutil.Must(t, ns.stores[1].Close())
	clear(ns.stores)
	return ns
}

func expectLevel(t testutil.T, ns *nodes, from, to int) {
	t.Helper()
	awaitState(t, ns.stores[1], SlaveFollowing, "")
	for _, s := range ns.settled() {
		expectNumbered(t, s, from, to)
	}
	if !bytes.Equal(wholeLog(t, ns.stores[0]), wholeLog(t, ns.stores[1])) {
		t.Fatalf("the logs differ")
	}
}

func TestMasterTakesItsLostTailFromItsSlave(t *testing.T) {
	for name, role := range map[string]ClassicRole{"sync": SyncMaster, "async": AsyncMaster} {
		t.Run(name, func(t *testing.T) {
			ns := loseTail(t, role)
			ns.opts[0].Classic.HeartbeatInterval = 5 * time.Second
			fill(t, ns.open(), 30, 34)
			expectLevel(t, ns, 0, 34)
		})
	}
}

func TestSyncMasterThatMayLackItsTailWaitsForItsSlave(t *testing.T) {
	ns := loseTail(t, SyncMaster)
	for range 2 { // a clean stop does not make it forget
		master := mustOpen(t, ns.opts[0])
		_, err := master.Put(ctx, numbered(10))
		if st := master.Status(); !errors.Is(err, ErrNotLeader) || errors.Is(err, ErrUnknownOutcome) || st.Leader != "" || !strings.Contains(st.Problem, "promote --force") {
			t.Fatalf("put: %v; status %+v", err, st)
		}
		expectNumbered(t, master, 0, 10)
		testutil.Must(t, master.Close())
	}
	fill(t, ns.open(), 30, 34)
	expectLevel(t, ns, 0, 34)
}

func TestSlaveKeepsPromisedMessagesFromAMasterThatWasToldToGoOn(t *testing.T) {
	for name, role := range map[string]ClassicRole{"by promote": SyncMaster, "by its role": AsyncMaster} {
		t.Run(name, func(t *testing.T) {
			ns := loseTail(t, SyncMaster)
			ns.opts[0].Classic.Role = role
			if ns.stores[0] = mustOpen(t, ns.opts[0]); role == SyncMaster {
				testutil.Must(t, ns.stores[0].Promote(role))
			}
			_, err := ns.stores[0].Put(ctx, noWait(&Message{Topic: "Other"}))
			testutil.Must(t, err)
			ns.open()
			awaitState(t, ns.stores[1], SlaveDiverged, "ahead of its master")
			expectNumbered(t, ns.stores[1], 0, 30)
		})
	}
}

func TestSlaveSetsAsideATailThatWasNeverPromised(t *testing.T) {
	for name, end := range map[string]int{"master is shorter": 14, "master is longer": 50} {
		t.Run(name, func(t *testing.T) {
			ns := loseTail(t, AsyncMaster)
			var log lockedBuffer
			ns.opts[1].Logger = hclog.New(&hclog.LoggerOptions{Output: &log})
			ns.stores[0] = mustOpen(t, ns.opts[0])
			fill(t, ns.stores[0], 10, end)
			ns.open()
			expectLevel(t, ns, 0, end)
			dir := filepath.Join(ns.opts[1].Dir, "state", "cut")
			files, err := simdisk.FS.List(dir)
			if err != nil || len(files) != 1 || !log.has("messages=20") {
				t.Fatalf("set aside: %v, %v; or the loss is not logged", files, err)
			}
			tail, err := simdisk.FS.ReadFile(filepath.Join(dir, files[0].Name))
			if got := numbers(t, tail); err != nil || len(got) != 20 || got[0] != 10 {
				t.Errorf("the file holds %v, %v", got, err)
			}
		})
	}
}

func TestWipedOrRolledBackMasterRefillsFromItsSlave(t *testing.T) {
	t.Parallel()
	for _, wiped := range []bool{true, false} {
		ns := newNodes(t, pair, func() Options { return small(t.TempDir()) })
		fill(t, ns.open(), 0, 30)
		ns.mustClose()
		backup := t.TempDir()
		if !wiped {
			testutil.Must(t, os.CopyFS(backup, os.DirFS(ns.opts[0].Dir)))
		}
		master := ns.open()
		rs := fill(t, master, 30, 80)
		testutil.Must(t, master.UpdateMeta(ctx, MetaChange{Table: "t", Key: "k", Value: "v"}))
		first := 0
		if wiped {
			first = 30 + firstAt(rs, 2*8192)
			testutil.Must(t, ns.stores[1].Trim(2*8192))
		}
		ns.mustClose()
		ns.opts[0].Dir = backup
		ns.stores[0] = mustOpen(t, ns.opts[0])
		ns.stores[1] = mustOpen(t, ns.opts[1])
		awaitSlaves(t, ns.stores[0], 1)
		fill(t, ns.leader(), 80, 84)
		if value, _ := ns.stores[0].Meta("t", "k"); value != "v" {
			t.Errorf("wiped %v: the metadata is %q", wiped, value)
		}
		expectLevel(t, ns, first, 84)
	}
}

func TestSlaveKeepsItsLogFromAWipedMasterThatHasWrittenOn(t *testing.T) {
	t.Parallel()
	for problem, trim := range map[string]int64{"logs differ": 0, "was its store wiped": 3 * 8192} {
		ns := newNodes(t, pair, func() Options { return small(t.TempDir()) })
		last := fill(t, ns.open(), 0, 10)[9]
		ns.mustClose()
		testutil.Eventually(t, "the clock moves", func() bool { return time.Now().UnixMilli() > last.StoreTime.UnixMilli() })
		ns.opts[0].Dir, ns.opts[0].Classic.Role = t.TempDir(), AsyncMaster
		master := mustOpen(t, ns.opts[0])
		fill(t, master, 0, 80)
		testutil.Must(t, master.Trim(trim))
		slave := mustOpen(t, ns.opts[1])
		testutil.Eventually(t, problem, func() bool { return strings.Contains(slave.Status().Problem, problem) })
		expectNumbered(t, slave, 0, 10)
	}
}

// The slave has its power throughout, and so every acknowledged message.
func TestSyncPairHealsThroughPowerCutsOfItsMaster(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		ns, disks := unsyncedPair(t, SyncMaster)
		ns.configure(func(o *Options) { o.Classic.HeartbeatInterval = 5 * time.Second })
		l := &ledger{sent: map[string]Properties{}, known: map[int64]string{}}
		master := ns.open()
		var puts sync.WaitGroup
		for _, size := range rapid.SliceOfN(rapid.IntRange(0, 1100), 5, 30).Draw(t, "sizes") {
			if l.put(master, &puts, size); size%7 == 0 {
				testutil.Must(t, master.fsm.Checkpoint())
			} else if size%2 == 0 {
				puts.Wait()
			}
		}
		disks[0].CutPowerAfter(0)
		_ = master.log.Close()
		_ = master.Close()
		puts.Wait()
		disks[0].Reboot(rapid.Uint64().Draw(t, "seed"))
		// Once more, perhaps while it takes the tail.
		disks[0].CutPowerAfter(rapid.IntRange(1, 70).Draw(t, "calls"))
		if s, err := Open(ns.opts[0]); err == nil {
			testutil.Must(t, ns.stores[1].SetMasterAddr("")) // which spares the pause between dials
			testutil.Must(t, ns.stores[1].SetMasterAddr(ns.opts[0].Classic.Listen))
			testutil.Eventually(t, "the master has failed or healed", func() bool { return s.ctx.Err() != nil || len(s.Status().Members) == 2 || powerIsOff(ns.opts[0].Dir) })
			disks[0].CutPowerAfter(0)
			_ = s.log.Close()
			_ = s.Close()
		}
		disks[0].Reboot(rapid.Uint64().Draw(t, "seed"))
		ns.stores[0] = mustOpen(t, ns.opts[0])
		testutil.Must(t, ns.stores[1].SetMasterAddr(""))
		testutil.Must(t, ns.stores[1].SetMasterAddr(ns.opts[0].Classic.Listen))
		l.put(ns.open(), &puts, 1)
		puts.Wait()
		awaitState(t, ns.stores[1], SlaveFollowing, "")
		for _, s := range ns.settled() {
			l.read(t, s, true)
		}
	})
}

func powerIsOff(dir string) bool {
	_, err := simdisk.FS.List(dir)
	return err != nil
}
