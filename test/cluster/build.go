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
// the race detector if the calling program does.
func Build(dir string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	binary, err := filepath.Abs(filepath.Join(dir, "dlnode"))
	if err != nil {
		return "", err
	}
	info, ok := debug.ReadBuildInfo()
	race := ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	cmd := exec.Command("go", "build", "-C", root, fmt.Sprintf("-race=%t", race), "-o", binary, "./cmd/dlnode")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build dlnode: %w: %s", err, out)
	}
	return binary, nil
}

// Main is the body of a TestMain. It builds dlnode once, stores the path in
// binary, calls run, and removes the binary.
func Main(run func() int, binary *string) int {
	flag.Parse()
	dir, err := os.MkdirTemp("", "dlnode-bin-")
	if err == nil {
		defer func() { _ = os.RemoveAll(dir) }()
		*binary, err = Build(dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return run()
}
