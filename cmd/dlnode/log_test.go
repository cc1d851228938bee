package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/testutil"
)

// jsonLog runs a node until it logs that text, or ends. It requires every line to be a JSON object.
func jsonLog(t *testing.T, until string, args ...string) (lines []map[string]any, exit int) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "dlnode", append(args, "--stop-on-eof")...)
	stdin, err := cmd.StdinPipe()
	testutil.Must(t, err)
	stderr, err := cmd.StderrPipe()
	testutil.Must(t, err)
	testutil.Must(t, cmd.Start())
	defer time.AfterFunc(patience, func() { _ = stdin.Close() }).Stop()
	for scanner := bufio.NewScanner(stderr); scanner.Scan(); {
		var line map[string]any
		if err := json.Unmarshal(scanner.Bytes(), &line); err != nil || line["@timestamp"] == nil || line["@level"] == nil || line["@warn"] != nil {
			t.Errorf("%v: the line %q: %v", args, scanner.Text(), err)
		}
		if lines = append(lines, line); strings.Contains(scanner.Text(), until) {
			_ = stdin.Close()
		}
	}
	_ = cmd.Wait()
	return lines, cmd.ProcessState.ExitCode()
}

func TestEveryLineOfAJSONLogIsAnObject(t *testing.T) {
	t.Parallel()
	conf := filepath.Join(t.TempDir(), "broker.conf")
	testutil.Must(t, os.WriteFile(conf, []byte("logFormat=json\nnoSuchKey=1\nmappedFileSizeCommitLog=8388608\n"), 0o600))
	lines, exit := jsonLog(t, "entering leader state", "-c", conf, "--store", t.TempDir(), "--listen", testutil.Addr(t), "--http", testutil.Addr(t),
		"--id", "n0", "--peers", "n0-"+testutil.Addr(t), "--log-level", "trace")
	for _, module := range []string{"n0", "n0.http", "n0.store.raft"} {
		if !slices.ContainsFunc(lines, func(line map[string]any) bool { return line["@module"] == module }) || exit != 0 {
			t.Errorf("exit code %d, and no line from %s in %v", exit, module, lines)
		}
	}
}

func TestAFailedStartIsALineOfTheJSONLog(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.Must(t, err)
	defer func() { _ = taken.Close() }()
	dir := t.TempDir()
	conf, store := filepath.Join(dir, "broker.conf"), filepath.Join(dir, "store")
	testutil.Must(t, os.WriteFile(conf, []byte("logFormat=json\nflushDiskType=FAST\n"), 0o600))
	for _, c := range []struct {
		want string
		exit int
		args []string
	}{
		{"HTTP port (httpAddr)", exitFailed, []string{"--log-format", "json", "--log-level", "off", "--http", taken.Addr().String()}},
		{"flushDiskType", exitUsage, []string{"-c", conf}},
		{"missing.conf", exitUsage, []string{"-c", filepath.Join(dir, "missing.conf"), "--set", "logFormat=json"}},
		{"--log-level", exitUsage, []string{"--log-format", "json", "--log-level", "loud"}},
		{"httpAddr", exitUsage, []string{"--log-format", "json", "--http", "8080"}},
	} {
		lines, exit := jsonLog(t, "serving clients", append(c.args, "--store", store, "--listen", "127.0.0.1:0")...)
		if len(lines) != 1 || exit != c.exit || !strings.Contains(fmt.Sprint(lines[0]["error"]), c.want) {
			t.Errorf("%v: exit code %d and %v, want %d and an error about %s", c.args, exit, lines, c.exit, c.want)
		}
	}
	if _, err := os.Stat(store); err == nil {
		t.Error("a node that could not start has left a store")
	}
}
