package fsm

import (
	"strconv"
	"testing"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
)

// benchRuns calls do with the positions of runs of 256 keyed records of 1 KiB, on four queues.
func benchRuns(b *testing.B, do func(f *FSM, pos int64, records []byte)) {
	f, err := Open(Options{FS: simdisk.FS, Dir: b.TempDir(), SegmentSize: 1 << 50, QueueFileSize: 6_000_000, IndexSlots: 5_000_000, IndexEntries: 20_000_000})
	testutil.Must(b, err)
	testutil.Must(b, f.Start(&memLog{}))
	b.Cleanup(func() { _ = f.Close() })
	f.Lead()
	var records []byte
	for i := range int64(256) {
		key := "UNIQ_KEY\x017F000001000000000000" + strconv.FormatInt(1<<44+i, 16)
		records = record.Append(records, &record.Fields{Topic: "T", QueueID: int32(i % 4), Body: make([]byte, 1024), Properties: key})
	}
	b.ReportAllocs()
	for pos := int64(0); b.Loop(); pos += int64(len(records)) {
		do(f, pos, records)
	}
}

func BenchmarkStamp(b *testing.B) { benchRuns(b, (*FSM).Stamp) }

func BenchmarkStampAndApply(b *testing.B) {
	benchRuns(b, func(f *FSM, pos int64, records []byte) {
		f.Stamp(pos, records)
		testutil.Must(b, f.Apply(pos, records, nil))
	})
}
