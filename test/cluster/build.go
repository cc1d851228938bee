package cluster

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
)

// Root returns the directory of the dlnode module.
func Root() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "dlnode").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("find the dlnode module: %w: %s", err, out)
	}
	return strings.TrimSpace(string(out)), nil
}

// Build compiles dlnode into dir and returns the binary's path. The binary has
// the race detector if the calling program does. flags go to go build.
func Build(dir string, flags ...string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	binary, err := filepath.Abs(filepath.Join(dir, "dlnode"))
	if err != nil {
		return "", err
	}
	args := []string{"build", "-C", root, fmt.Sprintf("-race=%t", hasDetector()), "-o", binary}
	cmd := exec.Command("go", slices.Concat(args, flags, []string{"./cmd/dlnode"})...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build dlnode: %w: %s", err, out)
	}
	return binary, nil
}

// Main is the body of a TestMain. It builds dlnode once, stores the path in
// binary, calls run, and removes the binary.
func Main(run func() int, binary *string, flags ...string) int {
	flag.Parse()
	if *binary = os.Getenv(BinaryVariable); *binary != "" {
		return run()
	}
	dir, err := os.MkdirTemp("", "dlnode-bin-")
	if err == nil {
		defer func() { _ = os.RemoveAll(dir) }()
		*binary, err = Build(dir, flags...)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return run()
}

func hasDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// BinaryVariable names a dlnode that is built already.
const BinaryVariable = "DLNODE_TEST_BINARY"

// MainForStockClient is Main for tests that run the stock Go client. With the
// race detector it builds them again without, and runs them against nodes that
// have it. That client races with itself, whatever the broker: Shutdown sets a
// plain flag that its goroutines read, and PullFrom rewrites the group's name
// under a rebalance.
func MainForStockClient(run func() int, binary *string, flags ...string) int {
	if !hasDetector() {
		return Main(run, binary, flags...)
	}
	return Main(func() int {
		tests := filepath.Join(filepath.Dir(*binary), "tests")
		for _, cmd := range []*exec.Cmd{
			exec.Command("go", "test", "-c", "-race=false", "-o", tests),
			exec.Command(tests, os.Args[1:]...),
		} {
			cmd.Stdout, cmd.Stderr, cmd.Env = os.Stdout, os.Stderr, append(os.Environ(), BinaryVariable+"="+*binary)
			if err := cmd.Run(); err != nil {
				fmt.Fprintln(os.Stderr, err)
				return 1
			}
		}
		return 0
	}, binary, flags...)
}
