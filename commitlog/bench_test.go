package commitlog

import (
	"fmt"
	"testing"

	"dlnode/internal/base/testutil"
)

func BenchmarkAppendAndSync(b *testing.B) {
	for _, buffered := range []bool{true, false} {
		for _, size := range []int{1 << 10, 16 << 10, 256 << 10} {
			b.Run(fmt.Sprintf("buffered=%v/%dKiB", buffered, size>>10), func(b *testing.B) {
				opts := options(b.TempDir(), buffered)
				opts.SegmentSize = 256 << 20
				l, data := mustOpen(b, opts), make([]byte, size)
				b.SetBytes(int64(size))
				for b.Loop() {
					testutil.Must(b, l.Append(data))
					testutil.Must(b, l.Sync(l.End()))
				}
			})
		}
	}
}
