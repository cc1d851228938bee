package repair

import (
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
)

const testSegment = 30000 // two pages and a part of a third

// Whatever happens to the files, a sum may become unknown, but never blames a
// sound record or passes a changed one.
func TestSumsAgainstAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := testutil.Disk(t)
		dir := filepath.Join(d.Root(), "sums")
		table := newSumTable(simdisk.FS, dir, testSegment)
		type stored struct {
			record.Record
			written, synced, lost bool
		}
		var log []*stored
		var end, serial int64
		add := func(t *rapid.T) {
			r := record.Record(record.Append(nil, &record.Fields{Topic: "T", Body: make([]byte, rapid.SampledFrom([]int{0, 1, 90, 5000, 12000}).Draw(t, "size"))}))
			if room := testSegment - end%testSegment; int64(len(r)) > room {
				end += room
			}
			serial++
			r.Stamp(0, end, serial)
			table.Add(end, r)
			log, end = append(log, &stored{Record: r}), end+int64(len(r))
		}
		boundary := func(t *rapid.T) (n int, pos int64) {
			if n = rapid.IntRange(0, len(log)).Draw(t, "records"); n < len(log) {
				return n, log[n].Pos()
			}
			return n, end
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": add, "add more": add, "add yet more": add,
			"write": func(t *rapid.T) {
				n, durable := boundary(t)
				testutil.Must(t, table.Write(durable))
				sync := rapid.Bool().Draw(t, "sync")
				if sync {
					testutil.Must(t, table.Sync())
				}
				for _, r := range log[:n] {
					r.written, r.synced = true, r.synced || sync
				}
			},
			"cut": func(t *rapid.T) {
				n, pos := boundary(t)
				testutil.Must(t, table.Cut(pos))
				if n < len(log) && table.Near(pos) {
					t.Fatalf("the sum at pos %d has outlived its record", pos)
				}
				log, end = log[:n], pos
			},
			"damage": func(t *rapid.T) {
				files, _ := simdisk.FS.List(dir)
				if files = slices.DeleteFunc(files, func(e disk.Entry) bool { return e.Size == 0 }); len(files) == 0 {
					t.Skip()
				}
				f := rapid.SampledFrom(files).Draw(t, "file")
				testutil.FlipBit(t, filepath.Join(dir, f.Name), rapid.Int64Range(0, f.Size-1).Draw(t, "byte"))
				for _, r := range log {
					r.lost = r.lost || disk.PosName(table.segment(r.Pos())) == f.Name
				}
				pos, _ := disk.ParsePosName(f.Name)
				if found, err := table.Scrub(pos, pos+testSegment); !found || err != nil {
					t.Fatalf("the scrub says %v, %v", found, err)
				}
				testutil.Must(t, table.Write(end))
				testutil.Must(t, table.Sync())
				for _, r := range log {
					r.written, r.synced = true, true
				}
			},
			"lose power": func(t *rapid.T) {
				d.Reboot(rapid.Uint64().Draw(t, "seed"))
				table = newSumTable(simdisk.FS, dir, testSegment)
				for _, r := range log {
					if r.lost = r.lost || !r.synced; !r.written && table.Near(r.Pos()) {
						t.Fatalf("the record at pos %d has a sum, though it was never durable", r.Pos())
					}
				}
			},
			"": func(t *rapid.T) {
				for _, r := range log {
					changed := slices.Clone(r.Record)
					changed[16]++
					own, other := table.Check(r.Pos(), r.Record), table.Check(r.Pos(), changed)
					if (own != sumMatches || other != sumDiffers) && (!r.lost || own != sumUnknown || other != sumUnknown) {
						t.Fatalf("pos %d: verdicts %d and %d", r.Pos(), own, other)
					}
				}
			},
		})
	})
}

func TestSumsThatCannotBeWrittenDoNotPileUp(t *testing.T) {
	d := testutil.Disk(t)
	table := newSumTable(simdisk.FS, filepath.Join(d.Root(), "sums"), 1<<30)
	d.SetFree(0)
	r := record.Record(record.Append(nil, &record.Fields{Topic: "T"}))
	for i := range int64(3 * cachedPages) {
		if table.Add(i*pageSpan, r); i%1000 == 0 && table.Write(1<<30) == nil {
			t.Fatal("the disk is not full")
		}
	}
	if n := len(table.fresh.list); n > cachedPages+1000 {
		t.Errorf("%d pages wait in memory", n)
	}
	if v := table.Check((3*cachedPages-1)*pageSpan, r); v != sumMatches {
		t.Errorf("the newest record: %v", v)
	}
}
