package commitlog

import (
	"bytes"
	"testing"

	"golang.org/x/sys/unix"

	"dlnode/internal/base/testutil"
)

func TestOnlyAStandbyThatNobodyReadsEvicts(t *testing.T) {
	dir := t.TempDir()
	var fs unix.Statfs_t
	if testutil.Must(t, unix.Statfs(dir, &fs)); fs.Type == unix.TMPFS_MAGIC {
		t.Skip("TMPDIR is in memory, so nothing can be evicted")
	}
	opts := options(dir, true)
	opts.SegmentSize = 2 * evictStep
	l := mustOpen(t, opts)
	content := bytes.Repeat([]byte("log."), evictStep/4)
	step := func(standby bool) (cached bool) {
		pos := l.End()
		testutil.Must(t, l.Append(content))
		testutil.Must(t, l.Sync(l.End()))
		read := make([]byte, 100)
		_, err := l.ReadAt(read, pos) // which maps it
		testutil.Must(t, err)
		l.evictBefore(l.End(), standby)
		s := l.segments.at(pos)
		cached = s.cached(pos, 1)
		if _, err = l.ReadAt(read, pos); err != nil || !bytes.Equal(read, content[:100]) {
			t.Fatalf("pos %d reads as %q: %v", pos, read, err)
		}
		return cached
	}
	if !step(false) {
		t.Error("a leader has evicted")
	}
	if step(true) {
		t.Error("a standby has not evicted")
	}
	if !l.segments.at(0).cached(0, evictStep) {
		t.Error("it has evicted what it wrote as leader")
	}
	l.eviction.noteRead(readerBytes)
	for i := range 2 {
		if !step(true) {
			t.Errorf("a standby has evicted %d steps after a read", i)
		}
	}
}
