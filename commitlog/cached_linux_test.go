package commitlog

import (
	"slices"
	"testing"

	"dlnode/internal/base/testutil"
)

func TestOnlyADenselyReadStretchThatIsInMemoryIsMapped(t *testing.T) {
	opts := options(t.TempDir(), true)
	opts.SegmentSize = 256 * blockSize
	f := mustOpen(t, opts)
	testutil.Must(t, f.add(string(make([]byte, blockSize+100))))
	s := f.segments.at(0)
	reads := func(pos, n int64) (mapped []bool) {
		for range 4 * denseReads {
			mapped = append(mapped, f.read.cached(s, pos, n))
		}
		return mapped
	}
	if first := slices.Index(reads(100, 100), true); first < denseReads {
		t.Errorf("the first mapped read of what was just written is number %d", first)
	}
	if slices.Contains(reads(blockSize-50, 100), true) {
		t.Error("a read that leaves its stretch is mapped")
	}
	if slices.Contains(reads(3*int64(len(f.read))*blockSize, 100), true) { // it takes the first one's place
		t.Error("pages that were never touched are mapped")
	}
}
