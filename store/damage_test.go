package store

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/testutil"
)

func derivedFiles(t testutil.T, dir string) map[string]string {
	tree := testutil.Tree(t, dir)
	maps.DeleteFunc(tree, func(name, _ string) bool {
		return !strings.HasPrefix(name, "consumequeue/") && !strings.HasPrefix(name, "index/")
	})
	return tree
}

func TestDerivedFilesAreRebuilt(t *testing.T) {
	t.Parallel()
	const lastQueueFile, firstQueueFile = "/consumequeue/T/1/00000000000000000400", "/consumequeue/T/0/00000000000000000000"
	indexFile := func(dir string, i int) string {
		files, _ := filepath.Glob(dir + "/index/*")
		return files[(i+len(files))%len(files)]
	}
	eachMode(t, func(t *testing.T, ns *nodes) {
		fill(t, ns.open(), 0, 50)
		ns.mustClose()
		dir := ns.opts[0].Dir
		want := derivedFiles(t, dir)
		for name, damage := range map[string]func(){
			"a queue's last file deleted": func() { testutil.Must(t, os.Remove(dir+lastQueueFile)) },
			"a queue's file cut short":    func() { testutil.Must(t, os.Truncate(dir+firstQueueFile, 30)) },
			"all queues deleted":          func() { testutil.Must(t, os.RemoveAll(dir+"/consumequeue")) },
			"a position flipped":          func() { testutil.FlipBit(t, dir+firstQueueFile, 27) },
			"a tag code flipped":          func() { testutil.FlipBit(t, dir+lastQueueFile, 19) },
			"the index deleted":           func() { testutil.Must(t, os.RemoveAll(dir+"/index")) },
			"a full file's slot flipped":  func() { testutil.FlipBit(t, indexFile(dir, 0), 43) },
			"the last's slot flipped":     func() { testutil.FlipBit(t, indexFile(dir, -1), 43) },
			"a key's hash flipped":        func() { testutil.FlipBit(t, indexFile(dir, 1), 40+16*4+20) },
			"the checkpoint deleted":      func() { testutil.Must(t, os.Remove(dir+"/state/checkpoint")) },
			"the checkpoint flipped":      func() { testutil.FlipBit(t, dir+"/state/checkpoint", 9) },
		} {
			damage()
			if _, err := verify(dir); !errors.Is(err, ErrCorrupt) || !strings.Contains(err.Error(), "no message is lost") {
				t.Errorf("%s: Verify says %v", name, err)
			}
			ns.open()
			expectNumbered(t, ns.settled()[0], 0, 50)
			ns.mustClose()
			if report, err := verify(dir); err != nil || report.Messages != 50 || report.Queues != 2 || !maps.Equal(derivedFiles(t, dir), want) {
				t.Errorf("%s: after the rebuild %+v, %v, or other files", name, report, err)
			}
		}
	})
}

func TestDamageWhileRunningIsRebuiltToo(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		s := ns.open()
		fill(t, s, 0, 30)
		testutil.Must(t, s.fsm.Checkpoint())
		for _, at := range []int64{27, 39} { // a position, a tag code
			testutil.FlipBit(t, s.opts.Dir+"/consumequeue/T/0/00000000000000000000", at)
			expectNumbered(t, s, 0, 30)
		}
		if _, self, _ := s.Leader(); self && len(s.opts.Peers) == 3 {
			t.Error("the leader kept the group waiting while it rebuilt")
		}

		s = ns.leader()
		testutil.Must(t, s.fsm.Checkpoint())
		testutil.Must(t, os.RemoveAll(s.opts.Dir+"/consumequeue"))
		fill(t, s, 30, 40)
		testutil.Must(t, s.fsm.Checkpoint())
		expectNumbered(t, s, 0, 40)
	})
}

func TestOtherFileSizesAreRebuilt(t *testing.T) {
	ns := newNodes(t, 0, func() Options { return small(t.TempDir()) })
	fill(t, ns.open(), 0, 50)
	ns.mustClose()
	ns.opts[0].QueueFileSize, ns.opts[0].IndexSlots = 1000, 3
	expectNumbered(t, ns.open(), 0, 50)
}

func TestDamagedMessageIsNeitherServedNorSkipped(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		s := ns.open()
		victim := fill(t, s, 0, 10)[4]
		ns.mustClose()
		i := slices.IndexFunc(ns.opts, func(o Options) bool { return o.ID == s.opts.ID })
		for _, o := range ns.opts {
			testutil.FlipBit(t, filepath.Join(o.Dir, o.logName(), disk.PosName(0)), victim.Pos+100)
		}
		if _, err := verify(s.opts.Dir); !errors.Is(err, ErrCorrupt) || !strings.Contains(err.Error(), "body crc") {
			t.Errorf("Verify says %v", err)
		}
		ns.open()
		s = ns.stores[i]
		res, err := s.Get(GetRequest{Topic: "T"})
		if got := numbers(t, res.Records); err != nil || !slices.Equal(got, []int{0, 2}) || res.NextOffset != 2 {
			t.Errorf("up to the damage: %v, next %d, %v", got, res.NextOffset, err)
		}
		_, byOffset := s.Get(GetRequest{Topic: "T", Offset: 2})
		_, byPos := s.Lookup(victim.Pos)
		_, byKey := s.Query(Query{Topic: "T", Key: "键4"})
		for _, err := range []error{byOffset, byPos, byKey} {
			if !errors.Is(err, ErrCorrupt) {
				t.Errorf("reading it: %v", err)
			}
		}
	})
}

func TestDamagedTagIsNotPassedOver(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		s := ns.open()
		r := fill(t, s, 0, 1)[0]
		for _, s := range ns.settled() {
			testutil.FlipBit(t, filepath.Join(s.opts.Dir, s.opts.logName(), disk.PosName(0)), r.Pos+91+300+1+int64(len("TAGS\x01标签")))
		}
		if res, err := s.Get(GetRequest{Topic: "T", Filter: Filter{Tags: []string{"标签0"}}}); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%v, next %d, %v", res.Status, res.NextOffset, err)
		}
	})
}

func TestStoreOpensWithADamagedBaseOrOldEntry(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		s := ns.open()
		rs := fill(t, s, 0, 50)
		testutil.Must(t, s.Trim(8192))
		ns.mustClose()
		base := s.opts.Dir + "/state/" + disk.PosName(8192) + ".base"
		testutil.FlipBit(t, base, 9)
		if _, err := verify(s.opts.Dir); !errors.Is(err, ErrCorrupt) || !strings.Contains(err.Error(), base) {
			t.Errorf("Verify says %v", err)
		}
		if groupOf(s) != nil { // the header of an entry in the last segment
			at := rs[48].Pos - 40
			testutil.FlipBit(t, filepath.Join(s.opts.Dir, s.opts.logName(), disk.PosName(at/8192*8192)), at%8192)
		}
		ns.open()
		i := slices.IndexFunc(ns.opts, func(o Options) bool { return o.Dir == s.opts.Dir })
		expectNumbered(t, ns.stores[i], slices.IndexFunc(rs, func(r Receipt) bool { return r.Pos >= 8192 }), 50)
	})
}

func TestMissingOldestSegments(t *testing.T) {
	for _, size := range []int{0, 1} {
		old, fresh := t.TempDir()+"/old", t.TempDir()+"/new"
		ns := newNodes(t, size, func() Options { return small(t.TempDir()) }).configure(func(o *Options) { o.LogDirs = []string{old} })
		rs := fill(t, ns.open(), 0, 100)
		ns.mustClose()
		// In a log of one directory they were deleted by hand.
		testutil.Must(t, os.Remove(old+"/"+disk.PosName(0)))
		first := slices.IndexFunc(rs, func(r Receipt) bool { return r.Pos >= 8192 })
		expectNumbered(t, ns.open(), first, 100)
		ns.mustClose()

		// In one of several, a volume may not be mounted.
		ns.configure(func(o *Options) { o.LogDirs, o.ReadOnlyLogDirs = []string{fresh}, []string{old} })
		fill(t, ns.open(), 100, 200)
		ns.mustClose()
		testutil.Must(t, os.Rename(old, old+".away"))
		if _, err := Open(ns.opts[0]); err == nil || !strings.Contains(err.Error(), "not mounted") {
			t.Fatalf("without the old directory: %v", err)
		}
		testutil.Must(t, os.Rename(old+".away", old))
		s := ns.open()
		expectNumbered(t, s, first, 200)
		testutil.Must(t, s.Trim(8*8192))
		ns.mustClose()
		if start := ns.open().Status().MinPos; start != 8*8192 {
			t.Errorf("after a trim the log starts at %d", start)
		}
	}
}
