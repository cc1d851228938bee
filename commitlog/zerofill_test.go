package commitlog

import (
	"bytes"
	"testing"

	"dlnode/internal/base/testutil"
)

func TestOnlySmallSyncsArePavedAndNoByteChanges(t *testing.T) {
	opts := options(testutil.Disk(t).Root(), true)
	opts.SegmentSize = 1_000_003
	l := mustOpen(t, opts)
	var want []byte
	write := func(times, size int) {
		for i := range times {
			data := bytes.Repeat([]byte{byte(i%255 + 1)}, int(min(int64(size), l.Room(l.End()))))
			testutil.Must(t, l.Append(data))
			testutil.Must(t, l.Sync(l.End()))
			want = append(want, data...)
		}
	}
	expect := func(filled bool) {
		t.Helper()
		got := make([]byte, l.End())
		if _, err := l.ReadAt(got, 0); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("the log has other bytes than were appended: %v", err)
		}
		if l.zeroFill.upTo > l.End() != filled {
			t.Fatalf("the log ends at %d and is paved up to %d", l.End(), l.zeroFill.upTo)
		}
	}
	write(fillAfter/2, 1001)
	expect(false)
	write(200, 7001) // into the second segment
	expect(true)
	want = want[:len(want)-500_000]
	testutil.Must(t, l.Truncate(int64(len(want))))
	expect(false)
	write(3, 1001)
	expect(true)
	write(20, 3*smallSync)
	expect(false)
}
