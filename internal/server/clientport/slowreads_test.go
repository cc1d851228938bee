package clientport

import (
	"testing"
	"time"

	"dlnode/internal/base/testutil"
	"dlnode/internal/broker"
)

// howeverPullsAreServed runs a test with no pull set aside, and with all that can be.
// By default that is up to how busy the machine is.
func howeverPullsAreServed(t *testing.T, test func(*testing.T, setting)) {
	t.Parallel()
	for name, slow := range map[string]time.Duration{"in turn": time.Hour, "aside": time.Nanosecond} {
		t.Run(name, func(t *testing.T) { test(t, limited(broker.Limits{SlowRead: slow})) })
	}
}

func TestNothingIsReadForAClientThatCannotBeAnswered(t *testing.T) {
	howeverPullsAreServed(t, func(t *testing.T, served setting) {
		n := startClassic(t, served)
		c := dial(t, n)
		c.ok(sendReq("T", "body"))
		c.ok(pullReq("T", 0))
		onlyConn(n).Close()
		for range 10 {
			c.start(pullReq("T", 0))
		}
		c.start(sendReq("T", "still taken"))
		testutil.Eventually(t, "all is handled", func() bool {
			_, end := n.store.Offsets("T", 0)
			return end == 2 && n.broker.Figures().ParkedBytes == 0
		})
		if groups := n.store.Stats().Groups; len(groups) != 1 || groups[0].Messages != 1 {
			t.Errorf("read %+v, want only the first message", groups)
		}
	})
}
