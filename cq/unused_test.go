package cq

import (
	"errors"
	"testing"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func TestScrubCoversEveryByte(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, Options{FS: simdisk.FS, Dir: dir + "/cq", FileSize: 80, Ext: true, ExtFileSize: 70}, nil)
	for offset := int64(6); offset <= 9; offset++ {
		testutil.Must(t, s.Append(ID{"T", 1}, offset, unitAt(offset)))
	}
	save(t, s)
	files := testutil.Tree(t, dir)
	if len(files) != 4 {
		t.Fatalf("%d files", len(files))
	}
	for name, content := range files {
		for at := range int64(len(content)) {
			testutil.FlipBit(t, dir+"/"+name, at)
			if err := s.Scrub(nil); !errors.Is(err, ErrCorrupt) {
				t.Fatalf("byte %d of %s: %v", at, name, err)
			}
			testutil.FlipBit(t, dir+"/"+name, at)
		}
	}
	testutil.Must(t, s.Scrub(nil))
}

func TestScrubFindsDamagePastAHole(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, Options{FS: simdisk.FS, Dir: dir, FileSize: 6000000}, nil)
	testutil.Must(t, s.Append(ID{"T", 0}, 0, unitAt(1)))
	save(t, s)
	testutil.FlipBit(t, dir+"/T/0/00000000000000000000", 5000000)
	if err := s.Scrub(nil); !errors.Is(err, ErrCorrupt) {
		t.Fatal(err)
	}
}

func TestScrubTakesNoSnapshotForDamage(t *testing.T) {
	s := mustOpen(t, Options{FS: simdisk.FS, Dir: t.TempDir(), FileSize: 200}, nil)
	testutil.Must(t, s.Append(ID{"T", 0}, 0, unitAt(0)))
	save(t, s)
	testutil.Must(t, s.Append(ID{"T", 0}, 1, unitAt(1)))
	_, d := s.find(ID{"T", 0}).units.snapshot(nil)
	testutil.Must(t, d.write(true))
	testutil.Must(t, s.Scrub(nil))
}
