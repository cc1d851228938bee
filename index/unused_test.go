package index

import (
	"errors"
	"testing"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func unpaced(int64) error { return nil }

func TestScrubCoversEveryByte(t *testing.T) {
	dir := t.TempDir()
	x := mustOpen(t, Options{FS: simdisk.FS, Dir: dir, Slots: 2, Entries: 4}, nil)
	for i, key := range []string{"a", "b", "c", "b"} {
		x.Add("T", key, int64(i+1), noon)
	}
	save(t, x)
	files := testutil.Tree(t, dir)
	if len(files) != 2 {
		t.Fatalf("%d files", len(files))
	}
	for name, content := range files {
		for at := range int64(len(content)) {
			testutil.FlipBit(t, dir+"/"+name, at)
			if err := x.Scrub(unpaced); !errors.Is(err, ErrCorrupt) {
				t.Fatalf("byte %d of %s: %v", at, name, err)
			}
			testutil.FlipBit(t, dir+"/"+name, at)
		}
	}
	testutil.Must(t, x.Scrub(unpaced))
}

func TestScrubTakesNoSnapshotForDamage(t *testing.T) {
	opts := Options{FS: simdisk.FS, Dir: t.TempDir(), Slots: 2, Entries: 9}
	x := mustOpen(t, opts, nil)
	x.Add("T", "a", 1, noon)
	state := save(t, x)
	x.Add("T", "b", 2, noon)
	_, write := x.Snapshot()
	testutil.Must(t, x.Scrub(func(int64) error { // it is written beside the scrub
		now := write
		write = func() error { return nil }
		return now()
	}))
	testutil.Must(t, mustOpen(t, opts, state).Scrub(unpaced)) // and its state is never saved
}
