package clientport

import (
	"net/netip"
	"testing"
	"time"

	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// callAsCpp makes one request on a new connection, with a header that names the C++ client.
func callAsCpp(t *testing.T, n *node, req *remoting.Command) *remoting.Command {
	t.Helper()
	nc := joinAs(t, n, "CPP", "63", req)
	if err := nc.SetDeadline(time.Now().Add(patience)); err != nil {
		t.Fatal(err)
	}
	return must(remoting.NewReader(nc, remoting.MaxFrameSize).Next())(t).Clone()
}

func TestCppBatchIsStoredAsItsMessages(t *testing.T) {
	t.Parallel()
	n := startClassic(t)
	batch := batchReq("T", []remoting.BatchEntry{{Body: []byte("a")}, {Body: []byte("b")}}).Body
	check(t, callAsCpp(t, n, sendReq("T", string(batch), "batch", "1", "unitMode", "0")), remoting.Success)
	check(t, callAsCpp(t, n, sendReq("T", "c", "batch", "0", "unitMode", "0")), remoting.Success)
	if got := bodies(t, dial(t, n).ok(pullReq("T", 0))); got != "a b c" {
		t.Errorf("stored %q, want a b c", got)
	}
}

func TestCppConsumerCanSendBackWhatADeadLeaderStored(t *testing.T) {
	t.Parallel()
	leader, followers := startGroup(t, func(s *store.Options, o *options) { o.port.StoreHost = s.Host }).roles()
	dial(t, leader).ok(sendReq("T", "a"))
	dial(t, leader).ok(sendReq("T", "b"))
	n := followers[0]
	testutil.Eventually(t, "the follower has both", func() bool { _, end := n.store.Offsets("T", 0); return end == 2 })
	for want, resp := range map[string]*remoting.Command{n.addr: callAsCpp(t, n, pullReq("T", 0)), leader.addr: dial(t, n).ok(pullReq("T", 0))} {
		if got := bodies(t, resp); got != "a b" {
			t.Fatalf("pulled %q", got)
		}
		for _, m := range messages(t, resp) {
			if m.StoreHost != netip.MustParseAddrPort(want) {
				t.Errorf("message %s names %v, want %s", m.Body, m.StoreHost, want)
			}
		}
	}
}

func TestCppConsumerIsNotLeftToGuessItsOffset(t *testing.T) {
	t.Parallel()
	leader, followers := startGroup(t, hold(time.Second)).roles()
	query := offsetReq(remoting.QueryConsumerOffset, "T", "setZeroIfNotFound", false)
	testutil.Eventually(t, "the group is told that it has no offset", func() bool { return callAsCpp(t, followers[0], query).Code == remoting.QueryNotFound })
	leader.stop()
	followers[1].stop()
	check(t, callAsCpp(t, followers[0], query), remoting.Success, "offset", "-2")
}

func TestCppConsumerThatAsksForATimeIsGivenAnOffset(t *testing.T) {
	t.Parallel()
	n := startClassic(t)
	c := dial(t, n)
	c.ok(sendReq("T", "m"))
	fromTime := `"consumeType":1,"messageModel":1,"consumeFromWhere":5,"subscriptionDataSet":[{"topic":"T","subString":"*"}]`
	callAsCpp(t, n, withBody(request(remoting.Heartbeat), heartbeatWith(fromTime)))
	check(t, callAsCpp(t, n, offsetReq(remoting.QueryConsumerOffset, "T")), remoting.Success, "offset", 0)
}
