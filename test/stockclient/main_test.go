// Package stockclient_test runs the unchanged RocketMQ Go client against dlnode processes.
package stockclient_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/rlog"

	"dlnode/test/cluster"
)

// binaryVariable names a dlnode that is built already.
const binaryVariable = "DLNODE_STOCKCLIENT_BINARY"

var binary = os.Getenv(binaryVariable)

func TestMain(m *testing.M) {
	// The client logs to stderr, and writes files only for broadcast consumers.
	if os.Getenv("ROCKETMQ_GO_LOG_LEVEL") == "" {
		rlog.SetLogLevel("fatal")
	}
	info, ok := debug.ReadBuildInfo()
	switch {
	case binary != "":
		os.Exit(m.Run())
	case ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}):
		os.Exit(cluster.Main(runWithoutDetector, &binary))
	default:
		os.Exit(cluster.Main(m.Run, &binary))
	}
}

// runWithoutDetector builds these tests again without the race detector, and
// runs them against nodes that have it. The stock client races with itself,
// whatever the broker: Shutdown sets a plain flag that its goroutines read, and
// PullFrom rewrites the group's name under a rebalance.
func runWithoutDetector() int {
	tests := filepath.Join(filepath.Dir(binary), "tests")
	for _, cmd := range []*exec.Cmd{
		exec.Command("go", "test", "-c", "-race=false", "-o", tests),
		exec.Command(tests, os.Args[1:]...),
	} {
		cmd.Stdout, cmd.Stderr, cmd.Env = os.Stdout, os.Stderr, append(os.Environ(), binaryVariable+"="+binary)
		if err := cmd.Run(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
	}
	return 0
}
