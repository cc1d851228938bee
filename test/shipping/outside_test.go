package shipping_test

import (
	"context"
	"crypto/sha256"
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"dlnode/internal/base/testutil"
	"dlnode/test/cluster"
)

// runsAGroup has a group of three keep a message through the death of its leader.
func runsAGroup(t *testing.T, binary string) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	dir := t.TempDir()
	c, err := cluster.New(cluster.Options{Binary: binary, Dir: dir, Size: 3, Set: smallFiles})
	testutil.Must(t, err)
	defer func() { testutil.Must(t, c.Close()) }()
	testutil.Must(t, c.Heal())
	leader, err := c.Leader(ctx)
	testutil.Must(t, err)
	await(t, func() error {
		_, err := output(dir, binary, "send", "--server", leader.Listen, "--topic", "Orders", "--key", "order-17", "2 tickets")
		return err
	})
	testutil.Must(t, leader.Kill())
	var found string
	await(t, func() (err error) {
		found, err = output(dir, binary, "query", "--server", c.Others(leader)[0].Listen, "--topic", "Orders", "--key", "order-17")
		return err
	})
	if !strings.Contains(found, "2 tickets") {
		t.Errorf("a survivor has %q", found)
	}
}

func TestAReleaseArchiveRunsAGroup(t *testing.T) {
	t.Parallel()
	dir := release(t)
	binary := filepath.Join(dir, "dlnode")
	said, commit := run(t, dir, binary, "version", "--json"), strings.TrimSpace(run(t, clone(t), "git", "rev-parse", "HEAD"))
	if !strings.Contains(said, `"`+version+`"`) || !strings.Contains(said, commit) {
		t.Errorf("its version is %s, want %s of %s", said, version, commit)
	}
	for _, name := range []string{"README.md", "docs/deploy.md", "deploy/broker.conf"} {
		if read(t, dir, name) != read(t, clone(t), name) {
			t.Errorf("its %s is not the source's", name)
		}
	}
	runsAGroup(t, binary)
}

func TestLinksInAReleaseResolve(t *testing.T) {
	t.Parallel()
	linkedFile := regexp.MustCompile(`\]\(([^)#:\s]+)[)#]`)
	testutil.Must(t, filepath.WalkDir(release(t), func(page string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(page) != ".md" {
			return err
		}
		for _, match := range linkedFile.FindAllStringSubmatch(read(t, page), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), match[1])); err != nil {
				t.Errorf("%s has a dead link: %v", page, err)
			}
		}
		return nil
	}))
}

func TestAReleaseIsStaticAndReproducible(t *testing.T) {
	t.Parallel()
	binary := filepath.Join(release(t), "dlnode")
	if runtime.GOOS == "linux" {
		program, err := elf.Open(binary)
		testutil.Must(t, err)
		if program.Section(".interp") != nil {
			t.Error("the binary needs a dynamic linker")
		}
		testutil.Must(t, program.Close())
	}
	info, err := buildinfo.ReadFile(binary)
	testutil.Must(t, err)
	_, noProfile := os.Stat(filepath.Join(clone(t), "cmd/dlnode/default.pgo"))
	if strings.Contains(info.String(), "-pgo=default.pgo") != (noProfile == nil) {
		t.Errorf("the profile: %v; the build:\n%s", noProfile, info)
	}

	// Another path, time, umask and environment.
	testutil.Must(t, script(`umask 077; git clone -q origin elsewhere; cd elsewhere; GOFLAGS=-tags=faults `+buildRelease))
	name := releaseName + ".tar.gz"
	want := fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(read(t, clone(t), "dist", name))), name)
	for _, dir := range []string{clone(t), filepath.Join(work, "elsewhere")} {
		if got := read(t, dir, "dist/SHA256SUMS"); got != want {
			t.Errorf("%s has the checksums %q, want %q", dir, got, want)
		}
	}
}

func TestACloneRunsAGroup(t *testing.T) {
	t.Parallel()
	release(t) // first: it records whether the clone has stray files, and go build makes one for a moment
	run(t, clone(t), "go", "build", "./cmd/dlnode")
	runsAGroup(t, filepath.Join(clone(t), "dlnode"))
}

// It runs the manual's own commands, with free ports in place of the example's.
func TestAnotherModuleRunsTheLibraryExample(t *testing.T) {
	t.Parallel()
	commands := regexp.MustCompile(`(?s)\n    mkdir shop.*?\n    go run \.`).FindString(read(t, clone(t), "docs/library.md"))
	if commands == "" {
		t.Fatal("docs/library.md does not say how to start a module")
	}
	peers := fmt.Sprintf("n0-%s;n1-%s;n2-%s", testutil.Addr(t), testutil.Addr(t), testutil.Addr(t))
	out := run(t, work, "sh", "-ec", commands+` -peers "$1"`, "sh", peers)
	if !strings.Contains(out, `the new leader has "2 tickets" at offset 0`) {
		t.Errorf("it printed %q", out)
	}
	if mod := read(t, work, "shop/go.mod"); !strings.Contains(mod, "github.com/hashicorp/raft v1.7.3") {
		t.Errorf("it got another Raft than dlnode is built for:\n%s", mod)
	}
}
