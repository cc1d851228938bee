// Package shipping_test uses dlnode as it is shipped: from a release archive, from
// a clone, as a library, and through the files in deploy/.
package shipping_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"dlnode/test/cluster"
)

const (
	version     = "0.0.0-test"
	releaseName = "dlnode-" + version + "-" + runtime.GOOS + "-" + runtime.GOARCH
	patience    = 3 * time.Minute
)

// smallFiles spares each node's disk a few gigabytes.
var smallFiles = []string{"mappedFileSizeCommitLog=8388608", "maxHashSlotNum=1000", "maxIndexNum=4000"}

// work is outside the checkout, and holds what the tests share.
var work string

func TestMain(m *testing.M) {
	var err error
	if work, err = os.MkdirTemp("", "dlnode-shipping-"); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(work) }()
	m.Run()
}

// output runs a program in dir. Its error has what the program complained of.
func output(dir string, argv ...string) (string, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = dir
	return outputOf(cmd)
}

func outputOf(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%q: %w\n%s%s", cmd.Args, err, out, &stderr)
	}
	return string(out), err
}

func run(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	out, err := output(dir, argv...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// script runs shell commands in work, which see the arguments as $1 and so on.
func script(commands string, args ...string) error {
	_, err := output(work, append([]string{"sh", "-ec", commands, "sh"}, args...)...)
	return err
}

// makeClone commits the checkout as it is, changes and all, to a new repository, and clones that.
var makeClone = sync.OnceValue(func() error {
	root, err := cluster.Root()
	if err != nil {
		return err
	}
	return script(`
		export GIT_CONFIG_GLOBAL=/dev/null
		git init -q origin
		git -C origin --work-tree="$1" add -A
		git -C origin -c user.name=test -c user.email=test@localhost commit -qm source
		git clone -q "file://$PWD/origin" dlnode`, root)
})

const buildRelease = `go run ./internal/tool/release -version ` + version + ` -platforms ` + runtime.GOOS + "/" + runtime.GOARCH

var makeRelease = sync.OnceValue(func() error {
	if err := makeClone(); err != nil {
		return err
	}
	return script(`(cd dlnode && ` + buildRelease + `) && tar xzf dlnode/dist/` + releaseName + `.tar.gz`)
})

// clone returns the directory of a clone of the source.
func clone(t *testing.T) string {
	t.Helper()
	need(t, "git")
	if err := makeClone(); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(work, "dlnode")
}

// release returns the directory of an unpacked release archive.
func release(t *testing.T) string {
	t.Helper()
	need(t, "git")
	if err := makeRelease(); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(work, releaseName)
}

// need skips the test if a program is missing, except in CI.
func need(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") == "true" {
			t.Fatal(err)
		} else if err != nil {
			t.Skipf("needs %s: see test/README.md", program)
		}
	}
}

// await polls until try succeeds.
func await(t *testing.T, try func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		if err := try(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("gave up waiting: %v", err)
		}
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
