package cq

import (
	"strings"
	"testing"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func TestManyUnitsBetweenSnapshots(t *testing.T) {
	opts := Options{FS: simdisk.FS, Dir: t.TempDir() + "/cq", FileSize: 100_000, Ext: true, ExtFileSize: 700_001}
	s, id := mustOpen(t, opts, nil), ID{"T", 0}
	const first, step = 7, 12_000
	unit := func(offset int64) Unit {
		u := unitAt(offset)
		u.Bitmap = strings.Repeat("b", int(offset%90))
		return u
	}
	end := int64(first)
	grow := func() {
		for range step {
			testutil.Must(t, s.Append(id, end, unit(end)))
			end++
		}
	}
	expect := func() {
		t.Helper()
		all, err := readAll(s, id)
		if err != nil || int64(len(all)) != end-first {
			t.Fatalf("%d units, want %d: %v", len(all), end-first, err)
		}
		for i, u := range all {
			if want := unit(first + int64(i)); u != want {
				t.Fatalf("unit %d is %v, want %v", i, u, want)
			}
		}
	}
	grow()
	_, write := s.Snapshot()
	grow()
	expect()
	testutil.Must(t, write())
	expect()
	s = mustOpen(t, opts, save(t, s))
	expect()
}
