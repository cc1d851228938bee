package commitlog

import (
	"testing"

	"dlnode/internal/base/testutil"
)

func TestWhatWasServedDoesNotStayMapped(t *testing.T) {
	l := mustOpen(t, options(t.TempDir(), true))
	testutil.Must(t, l.Append([]byte("served")))
	path := l.segments.at(0).path
	for range 2 {
		testutil.Eventually(t, "a read maps the log", func() bool {
			read := make([]byte, 6)
			if _, err := l.ReadAt(read, 0); err != nil || string(read) != "served" {
				t.Fatalf("the log reads as %q: %v", read, err)
			}
			return testutil.MappedBytes(t, path) > 0
		})
		testutil.Eventually(t, "the log is unmapped", func() bool { return testutil.MappedBytes(t, path) == 0 })
	}
}
