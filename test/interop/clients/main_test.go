// Package clients_test runs one suite of scenarios through the stock Java,
// Go and C++ clients, against dlnode and against the Java broker, and shows
// what those clients see of a failover.
//
// Run with -artifacts to keep the logs of every server and client.
package clients_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"dlnode/test/java"
)

var binary string

// patience covers a client's 30 s between route refreshes, then its 30 s between
// heartbeats, then its 20 s between rebalances, on a busy machine.
const patience = 120 * time.Second

func TestMain(m *testing.M) {
	if os.Getenv(goDriverVariable) != "" {
		serveGoClients()
		return
	}
	os.Exit(java.Main(m.Run, &binary))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// poll calls ready until it returns nil, or patience is at an end.
func poll(ready func() error) error {
	deadline := time.Now().Add(patience)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		complaint := ready()
		if complaint == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up waiting: %w", complaint)
		}
		time.Sleep(pause)
	}
}

func await(t testing.TB, ready func() error) {
	t.Helper()
	check(t, poll(ready))
}

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
