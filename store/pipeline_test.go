package store

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func isSegment(path string) bool {
	_, ok := disk.ParsePosName(filepath.Base(path))
	return ok && !strings.Contains(path, "consumequeue")
}

// stallSegments holds up one kind of call on segments that hold data, until release is called.
func stallSegments(t *testing.T, d *simdisk.Disk, stalled simdisk.Op, below int64) (entered *atomic.Bool, release func()) {
	gate := make(chan struct{})
	entered, release = new(atomic.Bool), sync.OnceFunc(func() { close(gate) })
	t.Cleanup(release)
	d.SetHook(func(op simdisk.Op, path string) error {
		if pos, _ := disk.ParsePosName(filepath.Base(path)); op == stalled && isSegment(path) && pos < below {
			entered.Store(true)
			<-gate
		}
		return nil
	})
	return entered, release
}

func TestPoolAndWarmUpInEveryMode(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		for i := range ns.opts {
			o := &ns.opts[i]
			o.Flush, o.WritePath, o.FlushInterval = AsyncFlush, WriteBuffered, time.Hour
			o.Pipeline = PipelineOptions{PoolSize: 2, CommitInterval: time.Hour, CommitThoroughInterval: time.Hour, Warm: true, WarmFlushPages: 1}
		}
		fill(t, ns.open(), 0, 70)
		for _, s := range ns.settled() {
			expectNumbered(t, s, 0, 70)
		}
		ns.mustClose()
		for _, o := range ns.opts {
			if report, err := verify(o.Dir); err != nil || report.Messages != 70 {
				t.Errorf("%+v, %v", report, err)
			}
		}
	})
}

func TestFlushOnPutDoesNotWaitForTheInterval(t *testing.T) {
	for _, size := range []int{0, 1} {
		ns, _ := simulated(t, size, WriteDefault)
		o := &ns.opts[0]
		o.Flush, o.FlushInterval, o.Dispatch.CheckpointInterval = AsyncFlush, time.Hour, time.Hour
		o.Pipeline = PipelineOptions{FlushOnPut: true, FlushLeastPages: 1, FlushThoroughInterval: time.Hour}
		s := ns.open()
		fill(t, s, 0, 14)
		testutil.Eventually(t, "a page is synced", func() bool { return s.log.Durable() >= pageSize })
	}
}

func TestEmptyPoolFailsFastBeforeStamping(t *testing.T) {
	for _, size := range []int{0, 1} {
		ns, disks := simulated(t, size, WriteBuffered)
		o := &ns.opts[0]
		o.Flush, o.BusyTimeout, o.Pipeline = AsyncFlush, time.Hour, PipelineOptions{PoolSize: 1, FastFailIfNoBuffer: true}
		s := ns.open()
		_, release := stallSegments(t, disks[0], simdisk.Write, 1)
		var puts sync.WaitGroup
		sent := 0
		testutil.Eventually(t, "a put is refused", func() bool {
			puts.Add(1)
			err := s.PutAsync(numbered(sent), func(Receipt, error) { puts.Done() })
			if err == nil {
				sent++
			} else if puts.Done(); !errors.Is(err, ErrBusy) || !s.PoolDeficient() {
				t.Errorf("refused with %v", err)
			}
			return err != nil
		})
		release()
		puts.Wait()
		expectNumbered(t, s, 0, sent)
		fill(t, s, sent, sent+1) // at the next offset
	}
}

// Known failure: read before durable.
func TestNothingIsReadBeforeItIsSynced(t *testing.T) {
	for _, size := range []int{0, 1} {
		ns, disks := simulated(t, size, WriteDefault)
		s := ns.open()
		fill(t, s, 0, 2)
		entered, release := stallSegments(t, disks[0], simdisk.Sync, 1)
		outcome := make(chan error, 1)
		testutil.Must(t, s.PutAsync(numbered(2), func(_ Receipt, err error) { outcome <- err }))
		testutil.Eventually(t, "the message is written, and its sync has begun", entered.Load)
		expectNumbered(t, s, 0, 2)
		disks[0].CutPowerAfter(0)
		release()
		if err := testutil.Receive(t, "the outcome", outcome); !errors.Is(err, ErrUnknownOutcome) {
			t.Errorf("%d peers: %v", size, err)
		}
		ns.crash()
		disks[0].RebootLosingAll()
		s = ns.open()
		fill(t, s, 2, 6) // where a consumer is waiting
		expectNumbered(t, s, 0, 6)
	}
}

// Known failure: I/O error swallowed.
func TestGroupGoesOnWithoutAMemberWhoseSyncFails(t *testing.T) {
	for _, leads := range []bool{true, false} {
		ns, disks := simulated(t, 3, WriteDefault)
		leader := ns.open()
		fill(t, leader, 0, 10)
		victim := slices.IndexFunc(ns.settled(), func(s *Store) bool { return leads == (s == leader) })
		disks[victim].SetHook(func(op simdisk.Op, _ string) error {
			if op == simdisk.Sync {
				return syscall.EIO
			}
			return nil
		})
		if _, err := leader.Put(ctx, &Message{Topic: "U", Body: []byte("x")}); leads != (err != nil) {
			t.Errorf("the leader's disk failed: %v; the put: %v", leads, err)
		}
		if err := ns.stores[victim].Wait(ctx); !errors.Is(err, syscall.EIO) {
			t.Errorf("the member stopped with %v", err)
		}
		_ = ns.stores[victim].Close()
		ns.stores[victim] = nil
		fill(t, ns.leader(), 10, 40)
		disks[victim].SetHook(nil)
		disks[victim].RebootLosingAll()
		ns.open()
		expectNumbered(t, ns.settled()[victim], 0, 40)
	}
}

func TestLogInSeveralDirectories(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		for i := range ns.opts {
			ns.opts[i].LogDirs = []string{t.TempDir() + "/a", ns.opts[i].Dir + "/b/"}
		}
		fill(t, ns.open(), 0, 70)
		ns.mustClose()

		o := ns.opts[0]
		old := o.LogDirs[0]
		trees := func() []map[string]string { return []map[string]string{testutil.Tree(t, o.Dir), testutil.Tree(t, old)} }
		before := trees()
		if _, marked := before[1][versionFile]; marked != (len(o.Peers) > 0) || len(before[1]) < 2 {
			t.Errorf("the first directory has %q", slices.Sorted(maps.Keys(before[1])))
		}
		otherMode := func(o *Options) {
			if o.ID = "x"; len(o.Peers) > 0 {
				o.Peers = nil
			} else {
				o.Peers, o.Classic = []Peer{{ID: "x", Addr: testutil.Addr(t)}}, ClassicOptions{}
			}
		}
		for i, c := range []struct {
			change func(*Options)
			want   string
		}{
			{otherMode, "the peers and id that wrote it"},
			{func(o *Options) { otherMode(o); o.LogDirs = nil }, "the peers and id that wrote it"},
			{func(o *Options) { o.LogDirs = nil }, "which these settings leave out"},
			{func(o *Options) { o.LogDirs = o.LogDirs[1:] }, "has segments in " + old},
			{func(o *Options) { o.SegmentSize *= 2 }, "mappedFileSizeCommitLog"},
			{func(o *Options) { o.ReadOnlyLogDirs = []string{old + "/."} }, "listed twice"},
			{func(o *Options) { o.ReadOnlyLogDirs = []string{o.Dir + "/index/log"} }, "outside the store's index"},
		} {
			wrong := o
			c.change(&wrong)
			if _, err := Open(wrong); !strings.Contains(fmt.Sprint(err), c.want) || !slices.EqualFunc(before, trees(), maps.Equal) {
				t.Fatalf("case %d: %v; want %q, and no file changed", i, err, c.want)
			}
		}

		// The root moves with the directory that is under it, and the other is retired.
		moved := t.TempDir() + "/moved"
		testutil.Must(t, os.Rename(o.Dir, moved))
		if report, err := verify(moved); err != nil || report.Messages != 70 {
			t.Fatalf("%+v, %v", report, err)
		}
		ns.opts[0].Dir, ns.opts[0].LogDirs, ns.opts[0].ReadOnlyLogDirs = moved, []string{moved + "/b", t.TempDir()}, []string{old}
		fill(t, ns.open(), 70, 140)
		s := ns.settled()[0]
		expectNumbered(t, s, 0, 140)
		if now := testutil.Tree(t, old); len(now) > len(before[1]) {
			t.Errorf("the read-only directory now has %q", slices.Sorted(maps.Keys(now)))
		}
		twin := ns.opts[0]
		twin.Dir = t.TempDir()
		if _, err := Open(twin); !errors.Is(err, disk.ErrLocked) {
			t.Errorf("a second node on the same log directories: %v", err)
		}
		testutil.Must(t, s.Trim(s.Status().MaxPos))
		if left, _ := filepath.Glob(old + "/0*"); len(left) > 0 {
			t.Errorf("retention left %q", left)
		}
	})
}
