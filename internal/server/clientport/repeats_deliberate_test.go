package clientport

import (
	"fmt"
	"testing"
	"time"

	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/internal/storage/deferred"
	"dlnode/store"
)

func TestAMessageThatWasStoredTwiceIsAlwaysStored(t *testing.T) {
	t.Parallel()
	n := startClassic(t)
	c := dial(t, n)
	c.ok(keyed("T", "k", "tick"))
	c.ok(keyed("T", "k", "tick"))
	c.Close()
	testutil.Eventually(t, "the connection has ended", func() bool { return len(n.clientConnections()) == 0 })
	sendAndLeave(t, n, n, keyed("T", "k", "tick"))
	wantCount(t, n, "T", 3)
	n.stop()
	n.start()
	dial(t, n).ok(keyed("T", "k", "tick"))
	wantCount(t, n, "T", 4)
}

func TestAHalfsThirdTryIsTiedAfterARestart(t *testing.T) {
	t.Parallel()
	n := startClassic(t)
	for range 2 {
		dial(t, n).begin("retried")
		n.stop()
		n.start()
	}
	c := dial(t, n)
	c.ok(c.begin("retried")(record.Committed))
	n.wantInfo("openTransactions", "0")
}

func TestAOnewaySendIsNotInDoubt(t *testing.T) {
	t.Parallel()
	n := startClassic(t)
	c := dial(t, n)
	c.ok(keyed("Other", "k", "body")) // the log, which a term's first send reads, does not say what was oneway
	if err := c.Go(keyed("T", "k", "body"), nil); err != nil {
		t.Fatal(err)
	}
	n.await("T", 1)
	c.Close()
	testutil.Eventually(t, "the connection has ended", func() bool { return len(n.clientConnections()) == 0 })
	dial(t, n).ok(keyed("T", "k", "body"))
	wantCount(t, n, "T", 2)
}

// Waiting for each in turn would take ten times a test's patience.
func TestRepeatsFromAnOpenConnectionDoNotHoldUpALane(t *testing.T) {
	t.Parallel()
	const sends = int(10 * patience / closeGrace)
	n := startClassic(t)
	for _, c := range []*client{dial(t, n), dial(t, n)} {
		var last <-chan *remoting.Command
		for i := range sends {
			last = c.start(keyed("T", fmt.Sprint(i), "body"))
		}
		check(t, receive(t, last), remoting.Success)
	}
	wantCount(t, n, "T", int64(2*sends))
}

func TestAClientCannotTieItsHalfToAnother(t *testing.T) {
	t.Parallel()
	n := startClassic(t)
	c := dial(t, n)
	victim := c.begin("victim")
	c.begin("other", "PGROUP", "absent", deferred.Repeats, victim(0).Get("commitLogOffset"))
	var asked []string
	err := n.store.CheckTransactions(t.Context(), store.CheckPolicy{Timeout: -time.Hour, Max: 1}, func(m *store.Message) bool {
		asked = append(asked, string(m.Body))
		return false
	})
	if err != nil || len(asked) != 2 {
		t.Errorf("asked about %q: %v", asked, err)
	}
}

func TestOpenTransactionsAreLimitedOverTheWire(t *testing.T) {
	t.Parallel()
	const limit, burst = 100_000, 1000
	n := startClassic(t, func(s *store.Options, _ *options) { s.IndexEntries = 2 * limit })
	c := dial(t, n)
	first, req := c.begin("first"), halfReq("more", "UNIQ_KEY", "")
	for open := 1; open < limit-2*burst; open += burst { // those on their way may count twice
		for range burst - 1 {
			if err := c.Go(req, nil); err != nil {
				t.Fatal(err)
			}
		}
		c.ok(req)
	}
	resp := c.call(req)
	for i := 0; resp.Code == remoting.Success && i <= 2*burst; i++ {
		resp = c.call(req)
	}
	check(t, resp, remoting.ServiceNotAvailable)
	n.wantInfo("openTransactions", fmt.Sprint(limit))
	c.ok(sendReq("T", "plain"))
	c.ok(first(record.Committed))
	c.ok(req)
}

// The second send is no retry of the first, since it names another queue. So the third may be meant too.
func TestAMessageThatWasStoredInTwoQueuesIsAlwaysStored(t *testing.T) {
	t.Parallel()
	n := startClassic(t)
	for _, queue := range []int{0, 1, 1} {
		sendAndLeave(t, n, n, keyed("T", "k", "tick", "queueId", queue))
	}
	wantCount(t, n, "T", 3)
}
