// Package interop_test holds dlnode to the behaviour of RocketMQ's Java broker,
// name server, mqadmin and clients. It runs in a network namespace that has only loopback.
package interop_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/rlog"

	"dlnode/internal/base/testutil"
	"dlnode/test/java"
)

var binary string

// jvmLimit is how long a JVM may take to start, or mqadmin to run, on a busy machine.
const jvmLimit = 3 * time.Minute

func TestMain(m *testing.M) {
	if os.Getenv("ROCKETMQ_GO_LOG_LEVEL") == "" {
		rlog.SetLogLevel("fatal")
	}
	testutil.Overlap(4) // most of the time goes to the Java broker's timers
	os.Exit(java.Main(m.Run, &binary))
}

// startNameServer runs a Java name server until the test ends.
func startNameServer(t testing.TB, version java.Version) *java.Server {
	t.Helper()
	return startServer(t, java.NewNameServer, java.Options{Version: version})
}

// startBroker runs a Java broker until the test ends. An empty o.Dir means a temporary one.
func startBroker(t testing.TB, o java.Options) *java.Server {
	t.Helper()
	return startServer(t, java.NewBroker, o)
}

func startServer(t testing.TB, create func(java.Options) (*java.Server, error), o java.Options) *java.Server {
	t.Helper()
	if o.Dir == "" {
		o.Dir = t.TempDir()
	}
	s, err := create(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	ctx, cancel := context.WithTimeout(t.Context(), jvmLimit)
	defer cancel()
	if err := s.Start(ctx); err != nil {
		t.Fatal(err)
	}
	return s
}
