package store

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func TestOffsetsAndTimes(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		s := ns.open()
		if _, err := s.EarliestTime(); !errors.Is(err, ErrNotFound) {
			t.Errorf("earliest time of an empty store: %v", err)
		}
		var rs []Receipt
		for _, to := range []int{20, 50, 80} {
			rs = append(rs, fill(t, s, len(rs), to)...)
			testutil.Eventually(t, "the clock moves", func() bool { return time.Now().UnixMilli() > rs[to-1].StoreTime.UnixMilli()+1 })
		}
		for _, s := range ns.settled() {
			for at, want := range map[time.Time]int64{
				{}: 0, rs[0].StoreTime: 0, rs[19].StoreTime.Add(time.Millisecond): 10, rs[20].StoreTime: 10, rs[50].StoreTime: 25, time.Now(): 40,
			} {
				if got, err := s.OffsetByTime("T", 0, at); err != nil || got != want {
					t.Errorf("offset at %v is %d, %v; want %d", at, got, err, want)
				}
			}
			at, err := s.Locate("T", 1, 7)
			earliest, earliestErr := s.EarliestTime()
			if err != nil || earliestErr != nil || at.Pos != rs[15].Pos || !at.StoreTime.Equal(rs[15].StoreTime) || at.Cold || !earliest.Equal(rs[0].StoreTime) {
				t.Errorf("located %+v, %v; earliest %v, %v", at, err, earliest, earliestErr)
			}
			_, beyond := s.Locate("T", 1, 40)
			if unknown, err := s.OffsetByTime("U", 0, time.Now()); !errors.Is(beyond, ErrNotFound) || unknown != 0 || err != nil {
				t.Errorf("past the end: %v; an unknown queue: %d, %v", beyond, unknown, err)
			}
			if want := []QueueInfo{{"T", 0, 0, 40}, {"T", 1, 0, 40}}; !slices.Equal(s.Queues(), want) {
				t.Errorf("queues %v", s.Queues())
			}
		}
	})
}

func TestReadLogAndFlush(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		s := ns.open()
		fill(t, s, 0, 30)
		end := s.Status().MaxPos
		if durable, err := s.Flush(); err != nil || durable != end || s.DispatchLag() != 0 {
			t.Errorf("durable up to %d of %d, lag %d, %v", durable, end, s.DispatchLag(), err)
		}
		segment, err := os.ReadFile(filepath.Join(s.opts.Dir, s.opts.logName(), disk.PosName(0)))
		testutil.Must(t, err)
		for _, c := range [][3]int{{0, 100, 100}, {8000, 1000, 192}, {int(end), 10, 0}} {
			got, err := s.ReadLog(int64(c[0]), c[1])
			if err != nil || len(got) != c[2] || c[2] > 0 && !bytes.Equal(got, segment[c[0]:][:c[2]]) {
				t.Errorf("%d bytes at %d: got %d, %v", c[1], c[0], len(got), err)
			}
		}
		for _, pos := range []int64{-1, end + 1} {
			if _, err := s.ReadLog(pos, 1); !errors.Is(err, ErrNotFound) {
				t.Errorf("at %d: %v", pos, err)
			}
		}
	})
}

func TestHotAndColdLimits(t *testing.T) {
	for name, c := range map[string]struct {
		read ReadOptions
		want int
	}{
		"hot count": {ReadOptions{HotCount: 5}, 5}, "hot bytes": {ReadOptions{HotBytes: 1300}, 3}, "more than Java's": {ReadOptions{HotCount: 45}, 45},
		"cold count": {ReadOptions{HotMemoryPercent: -1}, 8}, "cold bytes": {ReadOptions{HotMemoryPercent: -1, ColdBytes: 900}, 2},
	} {
		s := newNodes(t, 0, func() Options { return small(t.TempDir()) }).configure(func(o *Options) { o.Read = c.read }).open()
		fill(t, s, 0, 100)
		res, err := s.Get(GetRequest{Topic: "T", MaxCount: 1000, MaxBytes: 1 << 20})
		if err != nil || res.Count != c.want || res.NextOffset != int64(c.want) || res.Cold != strings.HasPrefix(name, "cold") {
			t.Errorf("%s: %d messages, next %d, cold=%v, %v", name, res.Count, res.NextOffset, res.Cold, err)
		}
	}
}

func TestPreparedAndRolledBackTakeNoOffset(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		s := ns.open()
		var rs []Receipt
		for i, sysFlag := range []int32{0, 4, 12, 8} {
			m := numbered(2 * i)
			m.SysFlag = sysFlag
			r, err := s.Put(ctx, m)
			testutil.Must(t, err)
			rs = append(rs, r)
		}
		for _, s := range ns.settled() {
			res, err := s.Query(Query{Topic: "T", Key: "all"})
			queued, indexed := numbers(t, drain(t, s, 0, Filter{})), numbers(t, res.Records)
			_, preparedErr := s.Lookup(rs[1].Pos)
			_, rolledBackErr := s.Lookup(rs[2].Pos)
			if err != nil || !slices.Equal(queued, []int{0, 6}) || !slices.Equal(indexed, []int{0, 2, 6}) || preparedErr != nil || !errors.Is(rolledBackErr, ErrNotFound) {
				t.Errorf("queued %v, indexed %v, %v; by position %v and %v", queued, indexed, err, preparedErr, rolledBackErr)
			}
		}
	})
}

func TestDeletedQueuesStartAgain(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		s := ns.open()
		for _, topic := range []string{"Expired", "Kept"} {
			_, err := s.Put(ctx, &Message{Topic: topic})
			testutil.Must(t, err)
		}
		fill(t, s, 0, 70)
		testutil.Must(t, s.fsm.Checkpoint())
		if n, err := s.CleanUnusedTopics(ctx, func(topic string) bool { return topic != "T" }); n != 2 || err != nil {
			t.Fatalf("%d unused queues, %v", n, err)
		}
		fill(t, s, 0, 5)
		_, err := s.Put(ctx, &Message{Topic: "Kept"})
		testutil.Must(t, err)
		// The base state there still has the old queues, at offsets past the new ones'.
		for _, s := range ns.settled() {
			testutil.Must(t, s.Trim(2*8192))
		}
		if n, err := s.CleanExpiredQueues(ctx); n != 1 || err != nil {
			t.Fatalf("%d expired queues, %v", n, err)
		}
		for _, rebuild := range []bool{false, true, false} {
			for _, s := range ns.settled() {
				res, err := s.Query(Query{Topic: "T", Key: "all"})
				if want := []QueueInfo{{"Kept", 0, 1, 2}, {"T", 0, 0, 3}, {"T", 1, 0, 2}}; !slices.Equal(s.Queues(), want) || err != nil || res.Count != 5 {
					t.Fatalf("queues %v, and %d by key, %v", s.Queues(), res.Count, err)
				}
				expectNumbered(t, s, 0, 5)
			}
			ns.mustClose()
			for _, o := range ns.opts {
				_, err := verify(o.Dir)
				if files := slices.Sorted(maps.Keys(testutil.Tree(t, o.Dir+"/consumequeue"))); err != nil || len(files) != 3 {
					t.Fatalf("%v; files %q", err, files)
				}
				if rebuild {
					testutil.Wipe(t, o.Dir+"/consumequeue")
				}
			}
			ns.open()
		}
	})
}

func TestQueueExtensionAndBitmaps(t *testing.T) {
	t.Parallel()
	eachMode(t, func(t *testing.T, ns *nodes) {
		fill(t, ns.open(), 0, 10)
		ns.mustClose()
		ns.configure(func(o *Options) {
			o.Dispatch = DispatchOptions{QueueExt: true, QueueExtFileSize: 100, Bitmap: func(m *Message) []byte { return []byte{byte(m.QueueOffset % 10)} }}
		})
		fill(t, ns.open(), 10, 100)
		for range 2 {
			for _, s := range ns.settled() {
				expectNumbered(t, s, 0, 100)
				// Another file size has rebuilt the queues, so every unit has a bitmap.
				got := numbers(t, drain(t, s, 0, Filter{Bitmap: func(b []byte) bool { return b[0] == 7 }}))
				if !slices.Equal(got, sequence(14, 100, 20)) {
					t.Errorf("by bitmap: %v", got)
				}
			}
			ns.mustClose()
			ns.open()
		}
		s := ns.leader()
		before := len(testutil.Tree(t, s.opts.Dir+"/consumequeue_ext"))
		testutil.Must(t, s.Trim(math.MaxInt64))
		first, _ := s.Offsets("T", 0)
		if after := len(testutil.Tree(t, s.opts.Dir+"/consumequeue_ext")); after >= before/2 || len(numbers(t, drain(t, s, 0, Filter{}))) != int(50-first) {
			t.Errorf("%d of %d extension files are left", after, before)
		}
	})
}

func TestIndexCanBeTurnedOffAndOn(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		s := ns.configure(func(o *Options) { o.Dispatch.NoIndex = true }).open()
		fill(t, s, 0, 30)
		_, queryErr := s.Query(Query{Topic: "T", Key: "all"})
		ns.mustClose()
		if _, err := verify(s.opts.Dir); err != nil || !errors.Is(queryErr, ErrInvalid) || len(testutil.Tree(t, s.opts.Dir+"/index")) > 0 {
			t.Errorf("verify: %v; query: %v", err, queryErr)
		}
		expectNumbered(t, ns.configure(func(o *Options) { o.Dispatch.NoIndex = false }).open(), 0, 30)
	})
}

func TestCheckpointPace(t *testing.T) {
	for name, d := range map[string]DispatchOptions{
		"interval": {CheckpointInterval: time.Millisecond},
		"pages":    {CheckpointInterval: time.Millisecond, CheckpointLeastPages: 1, CheckpointThoroughInterval: time.Hour},
		"thorough": {CheckpointInterval: time.Millisecond, CheckpointLeastPages: 1000, CheckpointThoroughInterval: time.Millisecond},
	} {
		s := newNodes(t, 0, func() Options { return small(testutil.Disk(t).Root()) }).configure(func(o *Options) { o.Dispatch = d }).open()
		written := func() bool { return len(testutil.Tree(t, s.opts.Dir+"/consumequeue")) > 0 }
		if fill(t, s, 0, 200); name == "pages" && written() {
			t.Error("the queues were written before a page was full")
		}
		fill(t, s, 200, 210)
		testutil.Eventually(t, "the queues are written by "+name, written)
	}
}

func TestDispatchersSeeEveryMessageInOrder(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		var mu sync.Mutex
		seen := map[string][]int64{}
		ns.configure(func(o *Options) {
			dir := o.Dir
			o.Dispatch.Dispatchers = []func(*Message) error{func(m *Message) error {
				mu.Lock()
				defer mu.Unlock()
				seen[dir] = append(seen[dir], m.Pos)
				return nil
			}}
		})
		s := ns.open()
		testutil.Must(t, s.UpdateMeta(ctx, MetaChange{Table: "t", Key: "k"}))
		var want []int64
		for _, r := range fill(t, s, 0, 30) {
			want = append(want, r.Pos)
		}
		ns.mustClose()
		ns.open()
		ns.mustClose()
		for _, o := range ns.opts {
			if !slices.Equal(seen[o.Dir], want) {
				t.Errorf("saw %v, want %v", seen[o.Dir], want)
			}
		}
	})
}

func TestFailedDispatcherGetsTheMessageAgain(t *testing.T) {
	verdict, calls := errors.New("downstream is away"), 0
	ns := newNodes(t, 0, func() Options { return small(t.TempDir()) }).configure(func(o *Options) {
		o.Dispatch.Dispatchers = []func(*Message) error{func(*Message) error { calls++; return verdict }}
	})
	s := ns.open()
	if _, err := s.Put(ctx, numbered(0)); !errors.Is(err, ErrUnknownOutcome) || !errors.Is(s.Wait(ctx), verdict) {
		t.Errorf("put: %v; store: %v", err, s.Wait(ctx))
	}
	ns.close()
	verdict = nil
	if expectNumbered(t, ns.open(), 0, 1); calls != 2 {
		t.Errorf("%d calls", calls)
	}
}

func TestStatistics(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		s := ns.open()
		fill(t, s, 0, 10)
		_, refusal := s.Put(ctx, &Message{Topic: "../x"})
		res, err := s.Get(GetRequest{Topic: "T", MaxCount: 2, Group: "g"})
		testutil.Must(t, err)
		second, err := s.Locate("T", 0, 1)
		testutil.Must(t, err)
		size, stats := int64(len(res.Records)/2), s.Stats()
		stats.Groups[0].LagTime = 0
		wantGroups := []GroupStats{{Group: "g", Topic: "T", Messages: 2, Bytes: 2 * size, LagBytes: s.Status().CommittedPos - second.Pos, LagTime: 0}}
		if refusal == nil || !slices.Equal(stats.Topics, []TopicStats{{Topic: "T", Messages: 10, Bytes: 10 * size}}) || !slices.Equal(stats.Groups, wantGroups) {
			t.Errorf("stats %+v", stats)
		}
		info := s.RuntimeInfo()
		for key, want := range map[string]any{
			"putMessageTimesTotal": 10, "putMessageFailedTimes": 1, "putMessageSizeTotal": 10 * size, "msgGetTotalTodayNow": 2,
			"putMessageAverageSize": fmt.Sprint(size, ".00"), "commitLogMaxOffset": s.Status().MaxPos,
		} {
			if info[key] != fmt.Sprint(want) {
				t.Errorf("%s is %q, want %v", key, info[key], want)
			}
		}
		var rates [3]float64
		if n, _ := fmt.Sscan(info["putTps"], &rates[0], &rates[1], &rates[2]); n != 3 || rates[2] <= 0 || len(strings.Fields(info["putMessageDistributeTime"])) != 13 {
			t.Errorf("putTps %q, putMessageDistributeTime %q", info["putTps"], info["putMessageDistributeTime"])
		}
	})
}

func TestStuckDiskRefusesPutsAtOnce(t *testing.T) {
	for _, size := range []int{0, 1} {
		ns, disks := simulated(t, size, WriteDefault)
		s := ns.configure(func(o *Options) { o.BusyTimeout = 5 * time.Millisecond }).open()
		fill(t, s, 0, 1)
		release, stuck := make(chan struct{}), make(chan error, 1)
		disks[0].SetHook(func(op simdisk.Op, _ string) error {
			if op == simdisk.Write {
				<-release
			}
			return nil
		})
		testutil.Must(t, s.PutAsync(numbered(1), func(_ Receipt, err error) { stuck <- err }))
		testutil.Eventually(t, "the store is busy", s.Busy)
		_, err := s.Put(ctx, numbered(2))
		close(release)
		if first := testutil.Receive(t, "the stuck put", stuck); !errors.Is(err, ErrBusy) || first != nil {
			t.Errorf("got %v, and the stuck put %v", err, first)
		}
		fill(t, s, 2, 3)
	}
}

// The followers answer heartbeats, so the leader stays; its writers must not wait for ever.
func TestPutsTimeOutWhenNoFollowerStores(t *testing.T) {
	ns, disks := simulated(t, 3, WriteDefault)
	s := ns.configure(func(o *Options) { o.SyncFlushTimeout = 200 * time.Millisecond }).open()
	release := make(chan struct{})
	defer close(release)
	for i, d := range disks {
		if ns.settled()[i] != s {
			d.SetHook(func(op simdisk.Op, _ string) error {
				if op == simdisk.Sync {
					<-release
					return syscall.EIO
				}
				return nil
			})
		}
	}
	outcomes := make(chan error, 10)
	for range cap(outcomes) {
		testutil.Must(t, s.PutAsync(&Message{Topic: "T", Body: make([]byte, 1500)}, func(_ Receipt, err error) { outcomes <- err }))
	}
	for range cap(outcomes) {
		if err := testutil.Receive(t, "an outcome", outcomes); errors.Is(err, ErrBusy) == errors.Is(err, ErrUnknownOutcome) {
			t.Errorf("got %v", err)
		}
	}
}

func TestDumpAndDestroy(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		s := ns.open()
		rs := fill(t, s, 0, 40)
		change := MetaChange{Table: "t", Key: "k", Value: "v"}
		testutil.Must(t, s.UpdateMeta(ctx, change))
		o := Options{FS: simdisk.FS, Dir: s.opts.Dir}
		if err := Destroy(o); err == nil || !strings.Contains(err.Error(), "in use") {
			t.Errorf("destroying a running store: %v", err)
		}
		ns.mustClose()
		var positions []int64
		var changes []MetaChange
		testutil.Must(t, Dump(ctx, o, rs[37].Pos-1, func(m *Message) error {
			if some, ok := m.MetaChanges(); ok {
				changes = append(changes, some...)
			} else {
				positions = append(positions, m.Pos)
			}
			return nil
		}))
		if !slices.Equal(positions, []int64{rs[37].Pos, rs[38].Pos, rs[39].Pos}) || !slices.Equal(changes, []MetaChange{change}) {
			t.Errorf("dumped %v and %v", positions, changes)
		}
		testutil.Must(t, simdisk.FS.MkdirAll(o.Dir+"/config"))
		testutil.Must(t, simdisk.FS.WriteFile(o.Dir+"/config/topics.json", nil))
		testutil.Must(t, Destroy(o))
		if left := slices.Sorted(maps.Keys(testutil.Tree(t, o.Dir))); !slices.Equal(left, []string{"config/topics.json", "lock"}) {
			t.Errorf("%q are left", left)
		}
	})
}

func TestDestroySparesTheLogOfARunningStore(t *testing.T) {
	s := newNodes(t, 0, func() Options { return small(t.TempDir()) }).configure(func(o *Options) { o.LogDirs = []string{t.TempDir()} }).open()
	fill(t, s, 0, 5)
	copied := t.TempDir() + "/copy"
	testutil.Must(t, os.CopyFS(copied, os.DirFS(s.opts.Dir)))
	if err := Destroy(Options{FS: simdisk.FS, Dir: copied}); !errors.Is(err, disk.ErrLocked) || len(testutil.Tree(t, s.opts.LogDirs[0])) == 0 {
		t.Errorf("destroying a copy of the root: %v", err)
	}
}

func TestBatchWaitsUnlessNoMessageAsksTo(t *testing.T) {
	t.Parallel()
	o := small(t.TempDir())
	o.Classic = ClassicOptions{Role: SyncMaster, Listen: testutil.Addr(t)} // and no slave
	s, err := Open(o)
	testutil.Must(t, err)
	defer func() { testutil.Must(t, s.Close()) }()
	hasty := Message{Topic: "T", Properties: "WAIT\x01false"}
	_, all := s.PutBatch(ctx, []Message{hasty, hasty})
	if _, some := s.PutBatch(ctx, []Message{hasty, {Topic: "T"}}); all != nil || !errors.Is(some, ErrSlaveUnavailable) {
		t.Errorf("got %v and %v", all, some)
	}
}
