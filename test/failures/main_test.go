package failures_test

import (
	"os"
	"testing"

	"dlnode/internal/base/testutil"
	"dlnode/test/cluster"
	"dlnode/test/faults"
)

// binary is a dlnode whose clock, disk calls and crash points a test can set.
var binary string

func TestMain(m *testing.M) {
	testutil.Overlap(4)
	os.Exit(cluster.MainForStockClient(func() int { return faults.Isolate(m.Run, binary) }, &binary, cluster.WithFaults))
}
