package repair

import (
	"bytes"
	"testing"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
)

// BenchmarkAdd takes runs of 256 records of 1 KiB, and includes the writes.
func BenchmarkAdd(b *testing.B) {
	table := newSumTable(simdisk.FS, b.TempDir(), 1<<40)
	records := bytes.Repeat(record.Append(nil, &record.Fields{Topic: "T", Body: make([]byte, 1024)}), 256)
	b.ReportAllocs()
	for i := int64(0); b.Loop(); i++ {
		pos := i * int64(len(records))
		if table.Add(pos, records); i%32 == 0 {
			testutil.Must(b, table.Write(pos))
		}
	}
}
