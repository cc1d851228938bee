package index

import (
	"strconv"
	"testing"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/record"
)

// BenchmarkAdd includes the snapshots. The keys are a prefix and a counter, as a stock producer's are.
func BenchmarkAdd(b *testing.B) {
	x := mustOpen(b, Options{FS: simdisk.FS, Dir: b.TempDir(), Slots: 5_000_000, Entries: 20_000_000}, nil)
	key := []byte("7F000001000000000000")
	b.ReportAllocs()
	for i := int64(0); b.Loop(); i++ {
		key = strconv.AppendInt(key[:20], 1<<44+i, 16)
		if x.Add("T", record.Text(key), 1200*i, noon); (i+1)%(512<<10) == 0 {
			save(b, x)
		}
	}
}
