package index

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func saveLazily(t *testing.T, x *Index) []byte {
	t.Helper()
	state, write := x.LazySnapshot()
	testutil.Must(t, write())
	return state
}

func TestSlotsLagByAQuarterAtMostAndAStartMakesUpForIt(t *testing.T) {
	opts := Options{FS: simdisk.FS, Dir: testutil.Disk(t).Root() + "/index", Slots: 40, Entries: 100}
	x := mustOpen(t, opts, nil)
	var writtenAt []int64
	before := strings.Repeat("\x00", 40*slotSize)
	for pos := int64(1); pos <= 25; pos++ {
		x.Add("T", fmt.Sprint(pos), pos, noon)
		state := saveLazily(t, x)
		if slots := testutil.Tree(t, opts.Dir)[x.files[0].name()][headerSize:][:len(before)]; slots != before {
			writtenAt, before = append(writtenAt, pos), slots
		}
		restarted := mustOpen(t, opts, state)
		for want := int64(1); want <= pos; want++ {
			if found, err := find(restarted, fmt.Sprint(want), 0, math.MaxInt64); err != nil || !slices.Equal(found, []int64{want}) {
				t.Fatalf("after %d keys, key %d is found at %v: %v", pos, want, found, err)
			}
		}
	}
	if want := []int64{11, 22}; !slices.Equal(writtenAt, want) {
		t.Errorf("the slots were written after %v keys, want %v", writtenAt, want)
	}
}

func TestScrubChecksSlotsThatLag(t *testing.T) {
	opts := Options{FS: simdisk.FS, Dir: testutil.Disk(t).Root() + "/index", Slots: 40, Entries: 100}
	x := mustOpen(t, opts, nil)
	x.Add("T", "a", 1, noon)
	save(t, x)
	x.Add("T", "b", 2, noon)
	saveLazily(t, x)
	testutil.Must(t, x.Scrub(unpaced))
	f := x.files[0]
	testutil.FlipBit(t, f.path(), f.slotAt(keyHash("T", "a")%opts.Slots+1)-1)
	if err := x.Scrub(unpaced); !errors.Is(err, ErrCorrupt) {
		t.Errorf("a damaged slot gives %v", err)
	}
}

func TestScrubIsNotMisledBySnapshotsBetweenItsReads(t *testing.T) {
	x := mustOpen(t, Options{FS: simdisk.FS, Dir: testutil.Disk(t).Root() + "/index", Slots: 3, Entries: 100}, nil)
	reads := int64(0)
	x.Add("T", "k", reads, noon)
	save(t, x)
	testutil.Must(t, x.Scrub(func(int64) error {
		reads++
		x.Add("T", "k", reads, noon)
		save(t, x)
		return nil
	}))
	if reads < 2 {
		t.Errorf("the scrub read %d times", reads)
	}
}
