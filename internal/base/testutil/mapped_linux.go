package testutil

import (
	"os"
	"regexp"
	"strconv"
)

// MappedBytes is how much of a file this process has in its page tables. The file must be mapped once.
func MappedBytes(t T, path string) int64 {
	t.Helper()
	maps, err := os.ReadFile("/proc/self/smaps")
	Must(t, err)
	found := regexp.MustCompile(regexp.QuoteMeta(path) + `\n(?s:.*?)Rss: +(\d+) kB`).FindSubmatch(maps)
	if found == nil {
		t.Fatalf("%s is not mapped", path)
	}
	kib, err := strconv.ParseInt(string(found[1]), 10, 64)
	Must(t, err)
	return kib << 10
}
