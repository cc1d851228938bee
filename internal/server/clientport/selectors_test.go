package clientport

import (
	"fmt"
	"strings"
	"testing"

	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

func withSQL(_ *store.Options, o *options) { o.PropertyFilter = true }

func priced(topic string, price int, more string) *remoting.Command {
	return sendReq(topic, fmt.Sprint(price), "properties", fmt.Sprint("price\x01", price, "\x02", more))
}

func filterCheck(kind, expression string) *remoting.Command {
	return withBody(request(remoting.CheckFilter), toJSON(map[string]any{"group": "g", "subscriptionData": subscription{Topic: "T", Type: kind, Expression: expression}}))
}

func (n *node) awaitParked(count int64) {
	n.t.Helper()
	testutil.Eventually(n.t, "the pulls are parked", func() bool { return n.broker.Figures().ParkedBytes/parkedCost == count })
}

func TestSQLFilters(t *testing.T) {
	everywhere(t, func(t *testing.T, n, _ *node) {
		c := dial(t, n)
		for price := range 5 {
			c.ok(priced("T", price, ""))
		}
		n.await("T", 5)
		wantBodies(t, c.ok(pullReq("T", 0, "expressionType", sqlType, "subscription", "price BETWEEN 1 AND 2"), "nextBeginOffset", 5), "1 2")
		c.want(remoting.PullRetryImmediately, pullReq("T", 0, "expressionType", sqlType, "subscription", "price > 9"), "nextBeginOffset", 5)
		c.refused(remoting.SubscriptionParseFailed, pullReq("T", 0, "expressionType", sqlType, "subscription", "price >"), "byte 7")

		// The Go client names TAG in its pulls, whatever it subscribed with.
		byHeartbeat := pullReq("T", 0, "sysFlag", 0, "expressionType", "TAG")
		c.ok(heartbeatReq("c", "T", sqlType, "price !"))
		c.refused(remoting.FilterNotExist, byHeartbeat, "byte 6")
		c.ok(heartbeatReq("c", "T", sqlType, "price > 3"))
		wantBodies(t, c.ok(byHeartbeat), "4")

		parked := c.start(longPoll("T", 5, "sysFlag", remoting.PullSuspend))
		n.awaitParked(1)
		for _, price := range []int{0, 1, 2, 7} {
			c.ok(priced("T", price, ""))
		}
		wantBodies(t, check(t, receive(t, parked), remoting.Success, "nextBeginOffset", 9), "7")

		c.ok(filterCheck(sqlType, "a = 1"))
		c.refused(remoting.SubscriptionParseFailed, filterCheck(sqlType, strings.Repeat("(", 200)), "nested too deeply")
		c.refused(remoting.SubscriptionParseFailed, filterCheck(sqlType, strings.Repeat(" ", 1<<16)), "want at most")
	}, withSQL)
}

func TestSQLIsOffByDefault(t *testing.T) {
	t.Parallel()
	c := dial(t, startClassic(t))
	c.ok(filterCheck("TAG", "a || b"))
	c.refused(remoting.SystemError, filterCheck(sqlType, "a = 1"), "enablePropertyFilter")
}

func TestRetriesAreFilteredOnlyIfAskedFor(t *testing.T) {
	t.Parallel()
	for on, want := range map[bool]string{false: "1 5 2", true: "5 2"} {
		c := dial(t, startClassic(t, withSQL, func(_ *store.Options, o *options) { o.FilterRetries = on }))
		c.ok(heartbeatReq("c", "T", sqlType, "price > 3"))
		c.ok(priced("%RETRY%g", 1, "RETRY_TOPIC\x01T"))
		c.ok(priced("%RETRY%g", 5, "RETRY_TOPIC\x01T"))
		c.ok(priced("%RETRY%g", 2, "RETRY_TOPIC\x01Other"))
		wantBodies(t, c.ok(pullReq("%RETRY%g", 0, "sysFlag", 0)), want)
	}
}
