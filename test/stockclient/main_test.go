// Package stockclient_test runs the unchanged RocketMQ Go client against dlnode processes.
package stockclient_test

import (
	"os"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/rlog"

	"dlnode/internal/base/testutil"
	"dlnode/test/cluster"
)

var binary string

func TestMain(m *testing.M) {
	// The client logs to stderr, and writes files only for broadcast consumers.
	if os.Getenv("ROCKETMQ_GO_LOG_LEVEL") == "" {
		rlog.SetLogLevel("fatal")
	}
	testutil.Overlap(4)
	os.Exit(cluster.MainForStockClient(m.Run, &binary))
}
