package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dlnode/internal/base/testutil"
)

func TestANodeGivesItsMonitorSlackUnlessTheOperatorChoseOne(t *testing.T) {
	const chosen = 70 * time.Microsecond
	runtime.LockOSThread() // a child inherits this thread's slack, and the thread ends with the test
	for given, want := range map[time.Duration][2]time.Duration{defaultSlack: {defaultSlack, monitorSlack}, chosen: {chosen, chosen}} {
		testutil.Must(t, unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(given), 0, 0, 0))
		addr := testutil.Addr(t)
		node := exec.CommandContext(t.Context(), "dlnode", "--store", t.TempDir(), "--listen", addr, "--set", "mappedFileSizeCommitLog=8388608")
		testutil.Must(t, node.Start())
		t.Cleanup(func() { _ = node.Wait() }) // the context has killed it
		testutil.Eventually(t, "the node listens", func() bool {
			c, err := net.Dial("tcp", addr)
			return err == nil && c.Close() == nil
		})
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", node.Process.Pid))
		testutil.Must(t, err)
		var slacks []time.Duration
		for _, thread := range threads {
			text, err := os.ReadFile("/proc/" + thread.Name() + "/timerslack_ns")
			if errors.Is(err, fs.ErrPermission) {
				t.Skip("reading another process's slack needs CAP_SYS_NICE")
			}
			testutil.Must(t, err)
			slack, err := time.ParseDuration(strings.TrimSpace(string(text)) + "ns")
			testutil.Must(t, err)
			slacks = append(slacks, slack)
		}
		if slices.Sort(slacks); slacks[len(slacks)/2] != want[0] || slacks[len(slacks)-1] != want[1] {
			t.Errorf("started with %v, its threads have %v; want %v for most, and up to %v", given, slacks, want[0], want[1])
		}
	}
}
