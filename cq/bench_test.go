package cq

import (
	"testing"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

// BenchmarkAppend includes the snapshots.
func BenchmarkAppend(b *testing.B) {
	s := mustOpen(b, Options{FS: simdisk.FS, Dir: b.TempDir(), FileSize: 6_000_000}, nil)
	b.ReportAllocs()
	for i := int64(0); b.Loop(); i++ {
		testutil.Must(b, s.Append(ID{"T", int32(i % 4)}, i/4, unitAt(i)))
		if (i+1)%(512<<10) == 0 {
			save(b, s)
		}
	}
}
