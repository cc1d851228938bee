package security_test

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"dlnode/internal/base/testutil"
)

// isolate gives cmd a network namespace of its own, with no interface that is up.
func isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if os.Getuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
}

func TestAnExposedNodeWarns(t *testing.T) {
	t.Parallel()
	s := plan(t, true, nil)
	const noACL = "ACL is off"
	withACL := []string{"aclEnable=true", "aclFile=" + s.aclFile}
	for _, c := range []struct {
		set   []string
		warns bool
	}{{nil, true}, {withACL, false}} {
		cmd := exec.CommandContext(s.ctx, binary, "--store", t.TempDir(), "--listen", "0.0.0.0:10911", "--advertise", "127.0.0.1:10911", "--stop-on-eof")
		for _, setting := range slices.Concat(smallFiles, c.set) {
			cmd.Args = append(cmd.Args, "--set", setting)
		}
		isolate(cmd)
		stdin, err := cmd.StdinPipe()
		testutil.Must(t, err)
		stderr, err := cmd.StderrPipe()
		testutil.Must(t, err)
		if err := cmd.Start(); err != nil {
			t.Skipf("needs a network namespace: %v", err)
		}
		var log string
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			if log += lines.Text() + "\n"; strings.Contains(lines.Text(), "serving clients") {
				testutil.Must(t, stdin.Close())
			}
		}
		if err := cmd.Wait(); err != nil {
			t.Fatalf("%v:\n%s", err, log)
		}
		if strings.Contains(log, noACL) != c.warns {
			t.Errorf("%q:\n%s", c.set, log)
		}
	}

	n := s.Nodes[0]
	n.Set = smallFiles
	testutil.Must(t, n.Start())
	if s.awaitLog("serving clients", n); strings.Contains(s.log(n), noACL) {
		t.Errorf("on loopback:\n%s", s.log(n))
	}
}

// A broken members.json ends each run once its ports are open.
func TestAnExposedDevWarns(t *testing.T) {
	t.Parallel()
	s := plan(t, true, nil)
	for _, c := range []struct {
		args []string
		want []string
	}{
		{[]string{"--listen", "0.0.0.0:9876", "--http", "0.0.0.0:9880"}, []string{"9876", "9880"}},
		{[]string{"--listen", "127.0.0.1:9876", "--http", "0.0.0.0:9880"}, []string{"9880"}},
		{[]string{"--listen", "0.0.0.0:9876", "--http", "0.0.0.0:9880", "--set", "aclEnable=true", "--set", "aclFile=" + s.aclFile}, nil},
	} {
		dir := t.TempDir()
		cmd := exec.CommandContext(s.ctx, binary, append([]string{"dev", "--store", dir}, c.args...)...)
		var stderr strings.Builder
		cmd.Stderr = &stderr
		isolate(cmd)
		testutil.Must(t, os.WriteFile(filepath.Join(dir, "members.json"), []byte("{"), 0o600))
		if err := cmd.Start(); err != nil {
			t.Skipf("needs a network namespace: %v", err)
		}
		if err := cmd.Wait(); err == nil || !strings.Contains(stderr.String(), "members.json") {
			t.Fatalf("%q: %v:\n%s", c.args, err, &stderr)
		}
		var warned []string
		for _, match := range regexp.MustCompile(`:(\d+) is not on loopback, and ACL is off`).FindAllStringSubmatch(stderr.String(), -1) {
			warned = append(warned, match[1])
		}
		if !slices.Equal(warned, c.want) {
			t.Errorf("%q: warnings for the ports %q, want %q:\n%s", c.args, warned, c.want, &stderr)
		}
	}
}
