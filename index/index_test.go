package index

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

const noon = 1700000000000 // 2023-11-14 22:13:20 UTC

func mustOpen(t testutil.T, opts Options, state []byte) *Index {
	t.Helper()
	x, err := Open(opts, state)
	testutil.Must(t, err)
	return x
}

func save(t testutil.T, x *Index) []byte {
	t.Helper()
	state, write := x.Snapshot()
	testutil.Must(t, write())
	return state
}

func find(x *Index, key string, begin, end int64) (found []int64, err error) {
	err = x.Find("T", key, begin, end, func(pos int64) bool {
		found = append(found, pos)
		return true
	})
	return found, err
}

func TestKeyHashIsJavas(t *testing.T) {
	if a, b := keyHash("TopicTest", "order-1"), keyHash("TopicTest", "订单"); a != 1829193424 || b != 3872117 {
		t.Errorf("hashes are %d and %d", a, b)
	}
}

// "T#a", "T#b" and "T#c" hash to 0x13ff2, 0x13ff3 and 0x13ff4: slots 0, 1 and 0 of two.
func TestFilesAreJavas(t *testing.T) {
	dir := t.TempDir()
	x := mustOpen(t, Options{FS: simdisk.FS, Dir: dir, Slots: 2, Entries: 4}, nil)
	x.Add("T", "a", 0x100, noon)
	x.Add("T", "b", 0x200, noon+1999)
	x.Add("T", "c", 0x300, noon+3000)
	x.Add("T", "b", 0x400, noon+8000)
	save(t, x)
	const unused = "00000000" + "0000000000000000" + "00000000" + "00000000"
	want := map[string]string{
		"20231114221320000": "0000018bcfe56800" + "0000018bcfe573b8" + "0000000000000100" + "0000000000000300" + "00000002" + "00000004" +
			"00000003" + "00000002" + unused +
			"00013ff2" + "0000000000000100" + "00000000" + "00000000" +
			"00013ff3" + "0000000000000200" + "00000001" + "00000000" +
			"00013ff4" + "0000000000000300" + "00000003" + "00000001",
		// Entry 1 counts its seconds from the end of the file before.
		"20231114221328000": "0000018bcfe58740" + "0000018bcfe58740" + "0000000000000400" + "0000000000000400" + "00000001" + "00000002" +
			"00000000" + "00000001" + unused +
			"00013ff3" + "0000000000000400" + "00000005" + "00000000" + unused + unused,
	}
	got := testutil.Tree(t, dir)
	for name, content := range got {
		got[name] = fmt.Sprintf("%x", content)
	}
	if !maps.Equal(got, want) {
		t.Errorf("files are\n%v, want\n%v", got, want)
	}
}

func TestPowerCutsLeaveTheFilesOfAFreshBuild(t *testing.T) {
	type added struct {
		key  string
		time int64
	}
	rapid.Check(t, func(t *rapid.T) {
		d := testutil.Disk(t)
		opts := Options{
			FS: simdisk.FS, Dir: d.Root() + "/index",
			Slots:   rapid.SampledFrom([]int32{1, 7, 40, 2500}).Draw(t, "slots"),
			Entries: rapid.SampledFrom([]int32{2, 9, 200}).Draw(t, "entries"),
		}
		x := mustOpen(t, opts, nil)
		var log []added // by position
		var state []byte
		saved, now := 0, int64(noon)
		add := func(t *rapid.T) {
			for range rapid.IntRange(1, 6).Draw(t, "keys") {
				now += rapid.Int64Range(0, 1500).Draw(t, "pause")
				a := added{fmt.Sprint(rapid.IntRange(0, 12).Draw(t, "key") * 7919), now}
				x.Add("T", a.key, int64(len(log)), a.time)
				log = append(log, a)
			}
		}
		replay := func(x *Index, from int) {
			for pos := from; pos < len(log); pos++ {
				x.Add("T", log[pos].key, int64(pos), log[pos].time)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": add,
			"snapshot": func(t *rapid.T) {
				next, write := x.snapshot(rapid.Bool().Draw(t, "lazy"))
				state, saved = next, len(log)
				add(t)
				testutil.Must(t, write())
			},
			"scrub": func(t *rapid.T) { testutil.Must(t, x.Scrub(unpaced)) },
			"power cut in a snapshot": func(t *rapid.T) {
				_, write := x.snapshot(rapid.Bool().Draw(t, "lazy"))
				d.CutPowerAfter(rapid.IntRange(0, 14).Draw(t, "calls"))
				_ = write()
				d.Reboot(rapid.Uint64().Draw(t, "seed"))
				x = mustOpen(t, opts, state)
				replay(x, saved)
			},
			"find": func(t *rapid.T) {
				key := fmt.Sprint(rapid.IntRange(0, 12).Draw(t, "key") * 7919)
				begin := rapid.Int64Range(noon, now).Draw(t, "begin")
				end := rapid.Int64Range(begin, now).Draw(t, "end")
				found, err := find(x, key, begin, end)
				testutil.Must(t, err)
				for pos, a := range log {
					must := a.key == key && begin <= a.time && a.time <= end
					may := a.key == key && begin-1000 < a.time && a.time < end+1000
					if got := slices.Contains(found, int64(pos)); must && !got || got && !may {
						t.Fatalf("pos %d (%v): found=%v", pos, a, got)
					}
				}
			},
		})
		save(t, x)
		testutil.Must(t, x.Check())
		freshOpts := opts
		freshOpts.Dir += "2"
		fresh := mustOpen(t, freshOpts, nil)
		replay(fresh, 0)
		save(t, fresh)
		if !maps.Equal(testutil.Tree(t, opts.Dir), testutil.Tree(t, freshOpts.Dir)) {
			t.Fatalf("the files differ from a fresh build's")
		}
	})
}

func TestNoFlippedBitChangesAnAnswer(t *testing.T) {
	opts := Options{FS: simdisk.FS, Dir: testutil.Disk(t).Root() + "/index", Slots: 3, Entries: 5}
	x := mustOpen(t, opts, nil)
	for pos := range int64(6) {
		x.Add("T", "k", pos, noon+pos)
	}
	state := save(t, x)
	noticed := 0
	for name, content := range testutil.Tree(t, opts.Dir) {
		for at := range int64(len(content)) {
			testutil.FlipBit(t, opts.Dir+"/"+name, at)
			var found []int64
			x, err := Open(opts, state)
			if err == nil {
				found, err = find(x, "k", 0, math.MaxInt64)
			}
			if errors.Is(err, ErrCorrupt) {
				noticed++
			} else if !slices.Equal(found, []int64{5, 4, 3, 2, 1, 0}) {
				t.Errorf("byte %d of %s: found %v, %v", at, name, found, err)
			}
			testutil.Must(t, simdisk.FS.WriteFile(opts.Dir+"/"+name, []byte(content)))
		}
	}
	if least := 6 * entrySize; noticed < least {
		t.Errorf("%d flips were noticed, want at least %d", noticed, least)
	}
}

func FuzzOpen(f *testing.F) {
	opts := Options{FS: simdisk.FS, Dir: testutil.Disk(f).Root() + "/index", Slots: 3, Entries: 5}
	x := mustOpen(f, opts, nil)
	x.Add("T", "k", 1, noon)
	f.Add(save(f, x))
	opts.ReadOnly = true
	f.Fuzz(func(t *testing.T, state []byte) {
		if x, err := Open(opts, state); err == nil {
			if found, _ := find(x, "k", 0, math.MaxInt64); len(found) > len(x.files) {
				t.Fatalf("found %v, but the key was added once", found)
			}
		}
	})
}

// A slot that reached the disk before its entry would lead nowhere.
func TestSnapshotCutAtEveryCall(t *testing.T) {
	for calls := range 8 {
		for seed := range uint64(30) {
			d := testutil.Disk(t)
			opts := Options{FS: simdisk.FS, Dir: d.Root() + "/index", Slots: 200, Entries: 9}
			x := mustOpen(t, opts, nil)
			x.Add("T", "k", 1, noon)
			state := save(t, x)
			x.Add("T", "k", 2, noon)
			_, write := x.Snapshot()
			d.CutPowerAfter(calls)
			_ = write()
			d.Reboot(seed)
			if found, err := find(mustOpen(t, opts, state), "k", 0, math.MaxInt64); err != nil || !slices.Equal(found, []int64{1}) {
				t.Fatalf("cut after %d calls, seed %d: found %v, %v", calls, seed, found, err)
			}
		}
	}
}
