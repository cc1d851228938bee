package disk

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestUsageCountsInFragments(t *testing.T) {
	virtiofs := unix.Statfs_t{Bsize: 1 << 20, Frsize: 4096, Blocks: 1000, Bfree: 300, Bavail: 250}
	if got, want := usageOf(&virtiofs), (Usage{Used: 700 * 4096, Available: 250 * 4096}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
