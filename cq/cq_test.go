package cq

import (
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func mustOpen(t testutil.T, opts Options, state []byte) *Set {
	t.Helper()
	s, err := Open(opts, state)
	testutil.Must(t, err)
	return s
}

func save(t testutil.T, s *Set) []byte {
	t.Helper()
	state, write := s.Snapshot()
	testutil.Must(t, write())
	return state
}

func readAll(s *Set, id ID) (all []Unit, err error) {
	for offset, end := s.Offsets(id); offset < end; {
		units := make([]Unit, 33)
		n, err := s.Read(id, offset, units)
		if n == 0 {
			return all, errors.Join(err, errors.New("no units"))
		}
		all, offset = append(all, units[:n]...), offset+int64(n)
	}
	return all, nil
}

func unitAt(offset int64) Unit { return Unit{Pos: 100 * offset, Size: 100, TagCode: -offset} }

func TestFilesAreJavas(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, Options{FS: simdisk.FS, Dir: dir, FileSize: 61}, nil) // rounded up to four units
	for offset := int64(6); offset <= 8; offset++ {
		testutil.Must(t, s.Append(ID{"T", 1}, offset, Unit{Pos: 1073741872, Size: 111, TagCode: 2598919}))
	}
	save(t, s)
	const unit, fill = "00000000400000300000006f000000000027a807", "00000000000000007fffffff0000000000000000"
	got := testutil.Tree(t, dir)
	for name, content := range got {
		got[name] = hex.EncodeToString([]byte(content))
	}
	want := map[string]string{
		"T/1/00000000000000000080": fill + fill + unit + unit,
		"T/1/00000000000000000160": unit + strings.Repeat("00", 60),
	}
	if !maps.Equal(got, want) {
		t.Errorf("files are\n%v, want\n%v", got, want)
	}
}

func TestRefusesGapsAndUnsafeNames(t *testing.T) {
	s := mustOpen(t, Options{FS: simdisk.FS, Dir: t.TempDir(), FileSize: 80}, nil)
	testutil.Must(t, s.Append(ID{"T", 0}, 0, unitAt(0)))
	for id, offset := range map[ID]int64{{"T", 0}: 2, {"../x", 0}: 0, {"T", -1}: 0} {
		if s.Append(id, offset, unitAt(0)) == nil {
			t.Errorf("offset %d of %v was accepted", offset, id)
		}
	}
}

func TestOpenReturnsToTheSavedState(t *testing.T) {
	ids := []ID{{"A", 0}, {"A", 1}, {"B", 0}}
	rapid.Check(t, func(t *rapid.T) {
		d := testutil.Disk(t)
		opts := Options{FS: simdisk.FS, Dir: d.Root() + "/cq", FileSize: int64(rapid.SampledFrom([]int{20, 100, 1200, 9000}).Draw(t, "file size"))}
		s := mustOpen(t, opts, nil)
		var state []byte
		var now, saved [3]struct{ min, max int64 }
		add := func(t *rapid.T) {
			i := rapid.IntRange(0, 2).Draw(t, "queue")
			for range rapid.SampledFrom([]int{1, 2, 7, 30, 150}).Draw(t, "units") % int(opts.FileSize) {
				testutil.Must(t, s.Append(ids[i], now[i].max, unitAt(now[i].max)))
				now[i].max++
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"append": add,
			"trim": func(t *rapid.T) {
				i := rapid.IntRange(0, 2).Draw(t, "queue")
				now[i].min = rapid.Int64Range(now[i].min, now[i].max).Draw(t, "min")
				testutil.Must(t, s.Trim(ids[i], now[i].min))
			},
			"snapshot": func(t *rapid.T) {
				next, write := s.Snapshot()
				state, saved = next, now
				add(t)
				testutil.Must(t, write())
				testutil.Must(t, s.Sweep())
			},
			"power cut in a snapshot": func(t *rapid.T) {
				_, write := s.Snapshot()
				d.CutPowerAfter(rapid.IntRange(0, 30).Draw(t, "calls"))
				_ = write()
				d.Reboot(rapid.Uint64().Draw(t, "seed"))
				s, now = mustOpen(t, opts, state), saved
			},
			"": func(t *rapid.T) {
				for i, id := range ids {
					var want []Unit
					for offset := now[i].min; offset < now[i].max; offset++ {
						want = append(want, unitAt(offset))
					}
					if got, err := readAll(s, id); err != nil || !slices.Equal(got, want) {
						t.Fatalf("%v holds %v (%v), want %v", id, got, err, want)
					}
					testutil.Must(t, s.Check(id))
				}
			},
		})
	})
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	opts, id := Options{FS: simdisk.FS, Dir: testutil.Disk(t).Root() + "/cq", FileSize: 60}, ID{"T", 0}
	s := mustOpen(t, opts, nil)
	for offset := range int64(5) {
		testutil.Must(t, s.Append(id, offset, unitAt(offset)))
	}
	state := save(t, s)
	for at := range int64(5 * unitSize) {
		path := opts.Dir + "/T/0/" + disk.PosName(at-at%60)
		testutil.FlipBit(t, path, at%60)
		for name, s := range map[string]*Set{"running": s, "stopped": mustOpen(t, opts, state)} {
			if _, err := readAll(s, id); !errors.Is(err, ErrCorrupt) {
				t.Errorf("byte %d, while %s: %v", at, name, err)
			}
		}
		testutil.FlipBit(t, path, at%60)
	}
	testutil.Must(t, simdisk.FS.Remove(opts.Dir+"/T/0/"+disk.PosName(60)))
	if _, err := Open(opts, state); !errors.Is(err, ErrCorrupt) {
		t.Errorf("without the last file: %v", err)
	}
}

func FuzzOpen(f *testing.F) {
	opts := Options{FS: simdisk.FS, Dir: testutil.Disk(f).Root() + "/cq", FileSize: 60}
	s := mustOpen(f, opts, nil)
	testutil.Must(f, s.Append(ID{"T", 0}, 4, unitAt(4)))
	f.Add(save(f, s))
	opts.ReadOnly = true
	f.Fuzz(func(t *testing.T, state []byte) {
		s, err := Open(opts, state)
		if err != nil {
			return
		}
		for id := range s.Ends() {
			if units, err := readAll(s, id); err == nil && len(units) > 3 {
				t.Fatalf("%v has %d units, in one file of three", id, len(units))
			}
		}
	})
}

func TestExtensionFilesAreJavas(t *testing.T) {
	opts, id := Options{FS: simdisk.FS, Dir: t.TempDir() + "/cq", FileSize: 80, ExtFileSize: 48}, ID{"T", 0}
	s := mustOpen(t, opts, nil)
	want := []Unit{{Pos: 1, Size: 9, TagCode: -2}}
	testutil.Must(t, s.Append(id, 0, want[0]))
	opts.Ext = true // a queue can mix both kinds
	s = mustOpen(t, opts, save(t, s))
	for i, bitmap := range []string{"\xAA\xBB", "", "\xCC"} {
		want = append(want, Unit{Pos: 1, Size: 9, TagCode: -2, StoreTime: 7, Bitmap: bitmap})
		testutil.Must(t, s.Append(id, int64(i+1), want[i+1]))
	}
	if got, err := readAll(mustOpen(t, opts, save(t, s)), id); err != nil || !slices.Equal(got, want) {
		t.Errorf("units %v, %v", got, err)
	}
	const unit, codeAndTime = "000000000000000100000009", "fffffffffffffffe" + "0000000000000007"
	tree := testutil.Tree(t, opts.Dir+"/..")
	for name, want := range map[string]string{
		"cq/T/0/00000000000000000000":     unit + "fffffffffffffffe" + unit + "8000000000000000" + unit + "8000000000000016" + unit + "8000000000000030",
		"cq_ext/T/0/00000000000000000000": "0016" + codeAndTime + "0002aabb" + "0014" + codeAndTime + "0000" + "ffff00000000",
		"cq_ext/T/0/00000000000000000048": "0015" + codeAndTime + "0001cc" + strings.Repeat("00", 27),
	} {
		if got := hex.EncodeToString([]byte(tree[name])); got != want {
			t.Errorf("%s is\n%s, want\n%s", name, got, want)
		}
	}
}

func TestManyQueuesAreDurableAfterOneSync(t *testing.T) {
	d := testutil.Disk(t)
	opts := Options{FS: simdisk.FS, Dir: d.Root() + "/cq", FileSize: 60}
	s := mustOpen(t, opts, nil)
	for queue := range int32(manyFiles) {
		testutil.Must(t, s.Append(ID{"T", queue}, 0, unitAt(1)))
	}
	state := save(t, s)
	d.RebootLosingAll()
	s = mustOpen(t, opts, state)
	for queue := range int32(manyFiles) {
		if got, err := readAll(s, ID{"T", queue}); err != nil || len(got) != 1 {
			t.Fatalf("queue %d holds %v, %v", queue, got, err)
		}
	}
}
