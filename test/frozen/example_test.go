package frozen_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dlnode/internal/base/testutil"
)

// testdata/library is examples/library as of commit 5073273. Never edit it: it stands for users' programs.
func TestTheReleasedLibraryExampleRunsFromAnotherModule(t *testing.T) {
	dir := t.TempDir()
	testutil.Must(t, os.CopyFS(dir, os.DirFS("testdata/library")))
	// With dlnode's own requirements and checksums, the build has nothing to look up.
	for _, name := range []string{"go.mod", "go.sum"} {
		text, err := os.ReadFile(filepath.Join(root(t), name))
		testutil.Must(t, err)
		testutil.Must(t, os.WriteFile(filepath.Join(dir, name), text, 0o644))
	}
	run(t, dir, "go", "mod", "edit", "-module=example.com/shop", "-require=dlnode@v0.0.0", "-replace=dlnode="+root(t))
	peers := fmt.Sprintf("n0-%s;n1-%s;n2-%s", testutil.Addr(t), testutil.Addr(t), testutil.Addr(t))
	got := run(t, dir, "go", "run", ".", "-peers", peers)
	if want := "stored at offset 0\n" + strings.Repeat("the new leader has \"2 tickets\" at offset 0\n", 2); got != want {
		t.Errorf("printed %q, want %q", got, want)
	}
}
