package index

import (
	"slices"
	"strconv"
	"testing"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func TestManyEntriesBetweenSnapshots(t *testing.T) {
	opts := Options{FS: simdisk.FS, Dir: t.TempDir(), Slots: 5003, Entries: 100_000}
	x := mustOpen(t, opts, nil)
	const step = 30_000
	var end int64
	grow := func() {
		for range step {
			x.Add("T", strconv.FormatInt(end, 10), end, noon)
			end++
		}
	}
	expect := func(upTo int64) {
		t.Helper()
		for pos := int64(0); pos < end; pos += 211 {
			if found, err := find(x, strconv.FormatInt(pos, 10), 0, 2*noon); err != nil || slices.Contains(found, pos) != (pos < upTo) {
				t.Fatalf("key %d of %d leads to %v, %v", pos, upTo, found, err)
			}
		}
	}
	grow()
	state, write := x.Snapshot()
	grow()
	expect(end)
	testutil.Must(t, write())
	expect(end)
	x = mustOpen(t, opts, state)
	expect(step)
}
