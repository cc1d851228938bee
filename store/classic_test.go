package store

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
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

func mustOpen(t testutil.T, o Options) *Store {
	t.Helper()
	s, err := Open(o)
	testutil.Must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func classicOptions(t testutil.T, c ClassicOptions) Options {
	o := small(testutil.Disk(t).Root())
	o.Classic = c
	return o
}

func awaitState(t testutil.T, s *Store, state SlaveState, problem string) {
	t.Helper()
	testutil.Eventually(t, fmt.Sprintf("the slave is %s (%s)", state, problem), func() bool {
		st := s.Status()
		return st.SlaveState == state && strings.Contains(st.Problem, problem)
	})
}

func awaitPos(t testutil.T, s *Store, pos int64) {
	t.Helper()
	testutil.Eventually(t, fmt.Sprint("readers see the log up to pos ", pos), func() bool { return s.Status().CommittedPos == pos })
}

func wholeLog(t testutil.T, s *Store) []byte {
	t.Helper()
	data := make([]byte, s.log.End()-s.log.Start())
	_, err := s.log.ReadAt(data, s.log.Start())
	testutil.Must(t, err)
	return data
}

// stallSyncs holds every sync of a disk's log until resume is called.
func stallSyncs(t testutil.T, d *simdisk.Disk) (resume func()) {
	stall := make(chan struct{})
	d.SetHook(func(op simdisk.Op, path string) error {
		if op == simdisk.Sync && strings.Contains(path, "commitlog/"+disk.PosName(0)) {
			<-stall
		}
		return nil
	})
	resume = sync.OnceFunc(func() { close(stall) })
	t.Cleanup(resume)
	return resume
}

func expectShortfall(t *testing.T, s *Store, i int, want error) {
	t.Helper()
	r, err := s.Put(ctx, numbered(i))
	if !errors.Is(err, want) || !errors.Is(err, ErrUnknownOutcome) || r.QueueOffset != int64(i/2) || r.StoreTime.IsZero() {
		t.Fatalf("message %d: %+v, %v; want %v", i, r, err, want)
	}
}

func noWait(m *Message) *Message {
	m.Properties = m.Properties.With("WAIT", "false")
	return m
}

func TestSlaveGetsOnlyWhatItsMasterHasSynced(t *testing.T) {
	ns, disks := simulated(t, pair, WriteDefault)
	ns.opts[0].SyncFlushTimeout = 50 * time.Millisecond
	master, slave := ns.open(), ns.stores[1]
	resume := stallSyncs(t, disks[0])
	for i := range 3 { // each is appended during the first one's sync
		expectShortfall(t, master, i, ErrFlushTimeout)
	}
	_, err := master.Put(ctx, noWait(numbered(3)))
	if _, end := master.Offsets("T", 0); !errors.Is(err, ErrFlushTimeout) || end != 0 || slave.log.End() != 0 {
		t.Fatalf("WAIT=false: %v; readers see %d messages that are not synced, and the slave has %d bytes", err, end, slave.log.End())
	}
	resume()
	for _, s := range ns.stores {
		awaitPos(t, s, master.Status().MaxPos)
		expectNumbered(t, s, 0, 4)
	}
}

func TestSlaveAcknowledgesOnlyWhatItHasSynced(t *testing.T) {
	ns, disks := simulated(t, pair, WriteDefault)
	ns.opts[0].Classic.SlaveTimeout, ns.opts[0].Classic.MaxSlaveLag = 50*time.Millisecond, 1500
	master, slave := ns.open(), ns.stores[1]
	resume := stallSyncs(t, disks[1])
	for i := range 3 {
		expectShortfall(t, master, i, ErrSlaveTimeout)
	}
	expectShortfall(t, master, 3, ErrSlaveUnavailable) // four are more than MaxSlaveLag
	_, err := master.Put(ctx, noWait(numbered(4)))
	testutil.Must(t, errors.Join(err, master.UpdateMeta(ctx, MetaChange{Table: "t", Key: "k"})))
	expectNumbered(t, master, 0, 5)
	if lag, st := master.SlaveLag(), slave.Status(); lag != master.Status().MaxPos || st.CommittedPos != 0 {
		t.Fatalf("the lag is %d, and the slave shows %d bytes", lag, st.CommittedPos)
	}
	resume()
	testutil.Eventually(t, "the slave has caught up", func() bool { return master.SlaveLag() == 0 })
	testutil.Must(t, slave.Close())
	testutil.Eventually(t, "the master misses its slave", func() bool { return len(master.Status().Members) == 1 })
	expectShortfall(t, master, 5, ErrSlaveUnavailable)
}

func TestMissingSlaveOutranksASlowDisk(t *testing.T) {
	d := testutil.Disk(t)
	o := small(d.Root())
	o.Flush, o.SyncFlushTimeout, o.Classic.Role = SyncFlush, 10*time.Millisecond, SyncMaster
	s := mustOpen(t, o)
	stallSyncs(t, d)
	expectShortfall(t, s, 0, ErrSlaveUnavailable)
}

func TestAsyncMasterWaitsForNoSlaveButLetsItFinish(t *testing.T) {
	ns, disks := simulated(t, pair, WriteDefault)
	ns.opts[0].Classic.Role, ns.opts[0].Classic.TransferBatchSize = AsyncMaster, 100
	master, slave := ns.open(), ns.stores[1]
	testutil.Eventually(t, "the master has its slave", func() bool { return len(master.Status().Members) == 2 })
	resume := stallSyncs(t, disks[1])
	fill(t, master, 0, 60)
	log := wholeLog(t, master)
	resume()
	testutil.Must(t, master.Close())
	if expectNumbered(t, slave, 0, 60); !bytes.Equal(wholeLog(t, slave), log) {
		t.Error("the logs differ")
	}
}

// outrun stops the slave, and has the master delete all that the slave has and more.
func outrun(t testutil.T, ns *nodes, from, to int) (first int) {
	t.Helper()
	master := ns.stores[0]
	testutil.Must(t, ns.stores[1].Close())
	ns.stores[1] = nil
	testutil.Must(t, master.UpdateMeta(ctx, MetaChange{Table: "t", Key: "k", Value: "new"}))
	for i := from; i < to; i++ {
		r, err := master.Put(ctx, noWait(numbered(i)))
		if testutil.Must(t, err); r.Pos < 3*8192 {
			first = i + 1
		}
	}
	testutil.Must(t, master.UpdateMeta(ctx))
	testutil.Must(t, master.Trim(3*8192))
	return first
}

func TestSlaveReseedsThroughPowerCuts(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		ns, disks := simulated(t, pair, WriteDefault)
		master := ns.open()
		testutil.Must(t, master.UpdateMeta(ctx, MetaChange{Table: "t", Key: "k", Value: "old"}))
		_, err := master.Put(ctx, &Message{Topic: "Quiet"})
		testutil.Must(t, err)
		fill(t, master, 0, 4)
		first := outrun(t, ns, 4, 80)
		if rapid.Bool().Draw(t, "wiped") {
			testutil.Wipe(t, ns.opts[1].Dir)
			testutil.Must(t, disks[1].SyncDir(ns.opts[1].Dir))
		}
		for _, calls := range rapid.SliceOfN(rapid.IntRange(1, 70), 1, 3).Draw(t, "calls") {
			disks[1].CutPowerAfter(calls)
			if s, err := Open(ns.opts[1]); err == nil {
				testutil.Eventually(t, "the slave has failed or caught up", func() bool {
					st := s.Status()
					return s.ctx.Err() != nil || st.Problem != "" || st.CommittedPos == master.Status().MaxPos
				})
				disks[1].CutPowerAfter(0)
				_ = s.Close()
			}
			disks[1].Reboot(rapid.Uint64().Draw(t, "seed"))
		}
		ns.open()
		slave := ns.settled()[1]
		expectNumbered(t, slave, first, 80)
		value, _ := slave.Meta("t", "k")
		if low, high := slave.Offsets("Quiet", 0); value != "new" || low != 1 || high != 1 || !bytes.Equal(wholeLog(t, slave), wholeLog(t, master)) {
			t.Fatalf("metadata %q; the quiet queue spans %d to %d; or the logs differ", value, low, high)
		}
	})
}

// lockedBuffer is a log that a test may read while it is written.
type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) has(s string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Contains(b.text.String(), s)
}

func TestDivergedSlaveKeepsItsDataAndSaysWhatToDo(t *testing.T) {
	for problem, more := range map[string]int{"ahead of its master": 0, "their logs differ at pos": 20} {
		ns, _ := simulated(t, pair, WriteDefault)
		master := ns.open()
		rs := fill(t, master, 0, 10)
		testutil.Must(t, ns.stores[1].Close())
		testutil.Must(t, master.ResetWriteOffset(rs[6].Pos))
		testutil.Eventually(t, "the clock moves", func() bool { return time.Now().UnixMilli() > rs[9].StoreTime.UnixMilli() })
		for i := 6; i < 6+more; i++ { // the same messages at the same positions: only their times differ
			expectShortfall(t, master, i, ErrSlaveUnavailable)
		}

		var log lockedBuffer
		ns.stores[1], ns.opts[1].Logger = nil, hclog.New(&hclog.LoggerOptions{Output: &log})
		ns.open()
		awaitState(t, ns.stores[1], SlaveDiverged, problem)
		if st := ns.stores[1].Status(); st.Leader != "" || !strings.Contains(st.Problem, "dlnode promote") || !log.has("move its store away") {
			t.Errorf("status %+v, or the log gives no advice", st)
		}
		expectShortfall(t, master, 6+more, ErrSlaveUnavailable)

		// Once the master has deleted the difference, the slave must not pass for one that is behind.
		outrun(t, ns, 7+more, 80)
		ns.opts[1].Logger = hclog.New(&hclog.LoggerOptions{Output: &log})
		ns.open()
		testutil.Eventually(t, "the slave has tried", func() bool { return log.has("deleted all that it could compare") })
		expectNumbered(t, ns.stores[1], 0, 10)

		testutil.Must(t, ns.stores[1].ResetWriteOffset(0))
		awaitState(t, ns.stores[1], SlaveFollowing, "")
		awaitPos(t, ns.stores[1], master.Status().MaxPos)
	}
}

func TestPromotion(t *testing.T) {
	ns, _ := simulated(t, pair, WriteDefault)
	old, slave := ns.open(), ns.stores[1]
	fill(t, old, 0, 30)
	leader, self, _ := slave.WaitLeader(ctx)
	if _, err := slave.Put(ctx, numbered(30)); !errors.Is(err, ErrNotLeader) || errors.Is(err, ErrUnknownOutcome) || self || leader.ClientAddr != "clients of n0" {
		t.Fatalf("put on the slave: %v; its leader is %+v", err, leader)
	}
	testutil.Must(t, old.Close())
	awaitState(t, slave, SlaveConnecting, "connection")

	taken, err := net.Listen("tcp", ns.opts[1].Classic.Listen)
	testutil.Must(t, err)
	if err := slave.Promote(SyncMaster); err == nil || slave.Status().Role != RoleSlave {
		t.Fatalf("promotion without its port: %v", err)
	}
	testutil.Must(t, errors.Join(taken.Close(), slave.Promote(SyncMaster)))
	if err := slave.Promote(SyncMaster); !errors.Is(err, ErrInvalid) || slave.Status().Role != RoleMaster {
		t.Fatalf("second promotion: %v", err)
	}
	expectShortfall(t, slave, 30, ErrSlaveUnavailable)

	o := ns.opts[0]
	o.Classic.Role = Slave
	old = mustOpen(t, o)
	awaitState(t, old, SlaveConnecting, "haMasterAddress")
	testutil.Must(t, old.SetMasterAddr(ns.opts[1].Classic.Listen))
	testutil.Eventually(t, "the old master follows", func() bool { return len(slave.Status().Members) == 2 })
	fill(t, slave, 31, 50)
	expectNumbered(t, old, 0, 50)
}

func TestPromotedSlaveDeliversTheDelayedMessagesThatAreLeft(t *testing.T) {
	ns, _ := simulated(t, pair, WriteDefault)
	ns.opts[0].DelayLevels = []time.Duration{time.Millisecond, time.Hour}
	ns.opts[1].DelayLevels = []time.Duration{time.Millisecond, time.Millisecond}
	master, slave := ns.open(), ns.stores[1]
	for i := range 2 {
		m := numbered(i)
		m.Properties = m.Properties.With("DELAY", fmt.Sprint(i+1))
		_, err := master.Put(ctx, m)
		testutil.Must(t, err)
	}
	testutil.Must(t, errors.Join(slave.WaitMessage(ctx, "T", 0, 0), master.Close()))
	expectNumbered(t, slave, 0, 1)
	testutil.Must(t, slave.Promote(SyncMaster)) // which has no slave to acknowledge the delivery
	testutil.Eventually(t, "the second is delivered", func() bool {
		_, end := slave.Offsets("T", 1)
		return end > 0
	})
	testutil.Must(t, slave.Close())
	expectNumbered(t, mustOpen(t, ns.opts[1]), 0, 2)
}

func TestSlaveWithAFullDiskSaysSoAndResumes(t *testing.T) {
	ns, disks := simulated(t, pair, WriteDefault)
	ns.opts[1].Classic.HeartbeatInterval = 10 * time.Millisecond
	master, slave := ns.open(), ns.stores[1]
	disks[1].SetFree(0)
	for i := range 80 {
		_, err := master.Put(ctx, noWait(numbered(i)))
		testutil.Must(t, err)
	}
	awaitState(t, slave, SlaveConnecting, "disk is full")
	disks[1].SetFree(1 << 30)
	testutil.Must(t, master.UpdateMeta(ctx))
	awaitPos(t, slave, master.Status().MaxPos)
	expectNumbered(t, slave, 0, 80)
}

func TestSlaveWithAnotherSegmentSizeSaysSo(t *testing.T) {
	master := mustOpen(t, classicOptions(t, ClassicOptions{Listen: testutil.Addr(t)}))
	o := classicOptions(t, ClassicOptions{Role: Slave, MasterAddr: master.opts.Classic.Listen})
	o.SegmentSize *= 2
	awaitState(t, mustOpen(t, o), SlaveConnecting, "mappedFileSizeCommitLog is 8192 on the master")
}

func TestRawBytesCutAnywhereRebuildTheStore(t *testing.T) {
	master := mustOpen(t, classicOptions(t, ClassicOptions{}))
	rs := fill(t, master, 0, 60)
	ends := []int64{8192}
	for i, r := range rs {
		ends = append(ends, r.Pos, r.Pos+int64(len(wholeRecord(t, master, rs[i].Pos))))
	}
	rapid.Check(t, func(t *rapid.T) {
		o := classicOptions(t, ClassicOptions{Role: Slave})
		o.Flush = SyncFlush
		slave := mustOpen(t, o)
		for pos := int64(8192); pos < master.Status().MaxPos; {
			data, err := master.ReadLog(pos, rapid.IntRange(1, 1500).Draw(t, "bytes"))
			testutil.Must(t, errors.Join(err, slave.AppendLog(pos, data)))
			if pos += int64(len(data)); !slices.Contains(ends, slave.log.Durable()) || slave.log.Durable() != slave.log.End() {
				t.Fatalf("the log ends at %d and is durable up to %d", slave.log.End(), slave.log.Durable())
			}
		}
		expectNumbered(t, slave, slices.IndexFunc(rs, func(r Receipt) bool { return r.Pos >= 8192 }), 60)
	})
}

func wholeRecord(t testutil.T, s *Store, pos int64) []byte {
	t.Helper()
	r, err := s.Lookup(pos)
	testutil.Must(t, err)
	return bytes.Clone(r)
}

func TestSlaveStoresNoBadRecord(t *testing.T) {
	master := mustOpen(t, classicOptions(t, ClassicOptions{}))
	rs := fill(t, master, 0, 3)
	o := classicOptions(t, ClassicOptions{Role: Slave})
	slave := mustOpen(t, o)
	testutil.Must(t, slave.AppendLog(0, wholeLog(t, master)[:rs[2].Pos]))
	for want, at := range map[string]int{"bad size and magic": 4, "body crc": 100, "stamped with pos": 35, "where 1 is due": 27, "of queue T/-": 12} {
		r := wholeRecord(t, master, rs[2].Pos)
		r[at] ^= 0x80
		if err := slave.AppendLog(rs[2].Pos, r); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) || slave.log.End() != rs[2].Pos {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if gap, onMaster := slave.AppendLog(rs[2].Pos+1, nil), master.AppendLog(master.log.End(), nil); !errors.Is(gap, ErrInvalid) || !errors.Is(onMaster, ErrInvalid) {
		t.Errorf("after a gap: %v; on a master: %v", gap, onMaster)
	}
	testutil.Must(t, errors.Join(slave.AppendLog(rs[2].Pos, wholeRecord(t, master, rs[2].Pos)), slave.Close()))
	expectNumbered(t, mustOpen(t, o), 0, 3)
}

func TestDispatchStopsAtTheConfirmOffset(t *testing.T) {
	for _, flush := range []FlushMode{AsyncFlush, SyncFlush} {
		o := classicOptions(t, ClassicOptions{ManualConfirm: true})
		o.Flush = flush
		s := mustOpen(t, o)
		rs := fill(t, s, 0, 40)
		expectNumbered(t, s, 0, 0)
		testutil.Must(t, s.SetConfirmOffset(rs[25].Pos+10))
		expectNumbered(t, s, 0, 25)
		if err := s.SetConfirmOffset(rs[3].Pos); !errors.Is(err, ErrInvalid) || s.ConfirmOffset() != rs[25].Pos+10 {
			t.Errorf("going back: %v", err)
		}
		testutil.Must(t, s.Close())
		s = mustOpen(t, o)
		fill(t, s, 40, 44) // their offsets follow those that are not confirmed
		expectNumbered(t, s, 0, 25)
		testutil.Must(t, s.SetConfirmOffset(1<<40))
		fill(t, s, 44, 46)
		expectNumbered(t, s, 0, 46)
	}
}

func TestResetWriteOffset(t *testing.T) {
	o := classicOptions(t, ClassicOptions{})
	s := mustOpen(t, o)
	testutil.Must(t, s.UpdateMeta(ctx, MetaChange{Table: "t", Key: "kept"}))
	rs := fill(t, s, 0, 70)
	testutil.Must(t, s.UpdateMeta(ctx, MetaChange{Table: "t", Key: "dropped"}))
	for _, pos := range []int64{-1, rs[5].Pos + 1, s.Status().MaxPos + 1} {
		if err := s.ResetWriteOffset(pos); !errors.Is(err, ErrInvalid) {
			t.Fatalf("reset to %d: %v", pos, err)
		}
	}
	for _, keep := range []int{65, 25, 3} {
		testutil.Must(t, s.ResetWriteOffset(rs[keep].Pos))
		expectNumbered(t, s, 0, keep)
		if r := fill(t, s, keep, keep+2)[0]; r.Pos != rs[keep].Pos || !maps.Equal(s.MetaTable("t"), map[string]string{"kept": ""}) {
			t.Fatalf("the next message is at %d, want %d; metadata %v", r.Pos, rs[keep].Pos, s.MetaTable("t"))
		}
		testutil.Must(t, s.Close())
		_, err := verify(o.Dir)
		testutil.Must(t, err)
		s = mustOpen(t, o)
		expectNumbered(t, s, 0, keep+2)
	}
}

func TestClassicOperationsAreRefusedElsewhere(t *testing.T) {
	for _, size := range []int{0, 1} {
		s := newNodes(t, size, func() Options { return small(t.TempDir()) }).open()
		fill(t, s, 0, 2)
		refused := []error{s.AppendLog(0, nil), s.SetMasterAddr("127.0.0.1:1"), s.SetConfirmOffset(1 << 20), s.Promote(AsyncMaster)}
		if size > 0 {
			refused = append(refused, s.ResetWriteOffset(0))
		}
		for i, err := range refused {
			if !errors.Is(err, ErrInvalid) {
				t.Errorf("%d peers, operation %d: %v", size, i, err)
			}
		}
		if got := s.ConfirmOffset(); got != s.Status().CommittedPos {
			t.Errorf("%d peers: the confirm offset is %d", size, got)
		}
	}
}

func TestAbortFileMarksAnUncleanStop(t *testing.T) {
	ns, disks := simulated(t, 0, WriteDefault)
	present := func() bool {
		_, err := simdisk.FS.ReadFile(ns.opts[0].Dir + "/abort")
		return err == nil
	}
	fill(t, ns.open(), 0, 2)
	running := present()
	disks[0].CutPowerAfter(0)
	ns.crash()
	disks[0].RebootLosingAll()
	_, err := verify(ns.opts[0].Dir)
	testutil.Must(t, err)
	crashed := present()
	ns.open()
	if ns.mustClose(); !running || !crashed || present() {
		t.Errorf("present while running: %v; after a crash: %v; after a clean stop: %v", running, crashed, present())
	}
}

// Whichever of the two disks is left after a power cut has all that was acknowledged.
func TestEitherDiskOfASyncPairHasEveryAcknowledgedMessage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ns, disks := simulated(t, pair, rapid.SampledFrom([]WritePath{WriteMapped, WriteBuffered}).Draw(t, "write path"))
		ns.opts[0].Classic.TransferBatchSize = rapid.SampledFrom([]int{100, 1000, 32 << 10}).Draw(t, "frame")
		master, slave := ns.open(), ns.stores[1]
		for _, d := range disks {
			d.CutPowerAfter(rapid.IntRange(1, 80).Draw(t, "calls"))
		}
		l := &ledger{sent: map[string]Properties{}, known: map[int64]string{}}
		var puts sync.WaitGroup
		for _, size := range rapid.SliceOfN(rapid.IntRange(0, 1100), 5, 40).Draw(t, "sizes") {
			if l.put(master, &puts, size); size%3 == 0 {
				testutil.Eventually(t, "the slave has caught up, or the power is off", func() bool {
					return master.DispatchLag()+master.SlaveLag() == 0 && master.log.End() > 0 || master.ctx.Err() != nil || slave.ctx.Err() != nil
				})
			}
		}
		for _, d := range disks {
			d.CutPowerAfter(0)
		}
		ns.crash()
		puts.Wait()
		for i, o := range ns.opts {
			disks[i].Reboot(rapid.Uint64().Draw(t, "seed"))
			o.Classic = ClassicOptions{} // a restart as a master is a promotion
			alone := &ledger{sent: l.sent, known: maps.Clone(l.known)}
			alone.read(t, mustOpen(t, o), true)
		}
	})
}
