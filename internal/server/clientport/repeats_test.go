package clientport

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

func keyed(topic, key, body string, pairs ...any) *remoting.Command {
	return sendReq(topic, body, append([]any{"properties", "UNIQ_KEY\x01" + key}, pairs...)...)
}

func (n *node) count(topic string) (total int64) {
	for id := range int32(4) {
		_, end := n.store.Offsets(topic, id)
		total += end
	}
	return total
}

func wantCount(t *testing.T, n *node, topic string, want int64) {
	t.Helper()
	if got := n.count(topic); got != want {
		t.Fatalf("%s has %d messages, want %d", topic, got, want)
	}
}

func wantSameAnswer(t *testing.T, c *client, retry, first *remoting.Command) {
	t.Helper()
	c.ok(retry, "msgId", first.Get("msgId"), "queueId", first.Get("queueId"), "queueOffset", first.Get("queueOffset"))
}

// sendAndLeave sends on a connection of its own, and returns once the leader has seen that end.
func sendAndLeave(t *testing.T, n, writer *node, req *remoting.Command) *remoting.Command {
	t.Helper()
	before := map[*conn]bool{}
	for _, c := range writer.clientConnections() {
		before[c] = true
	}
	c := dial(t, n)
	resp := c.ok(req)
	c.Close()
	testutil.Eventually(t, "the connection has ended", func() bool {
		for _, c := range writer.clientConnections() {
			if !before[c] {
				return false
			}
		}
		return true
	})
	return resp
}

func TestARetryAfterAClosedConnectionIsStoredOnce(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		first := sendAndLeave(t, n, writer, keyed("T", "k", "body", "queueId", 1))
		c := dial(t, writer)
		wantSameAnswer(t, c, keyed("T", "k", "body", "queueId", 1, "bornTimestamp", 99), first)
		wantCount(t, writer, "T", 1)
		c.ok(keyed("T", "k", "body")) // this connection has had its answer, so it means it
		wantCount(t, writer, "T", 2)
		info := decode[struct{ Table map[string]string }](t, c.ok(request(remoting.GetRuntimeInfo)))
		if got := info.Table["duplicatesSuppressed"]; got != "1" {
			t.Errorf("duplicatesSuppressed is %q", got)
		}

		entries := []remoting.BatchEntry{{Body: []byte("a"), Properties: "UNIQ_KEY\x01a"}, {Body: []byte("b"), Properties: "UNIQ_KEY\x01b"}}
		first = sendAndLeave(t, n, writer, batchReq("B", entries))
		wantSameAnswer(t, c, batchReq("B", entries, "e", -1), first)
		wantCount(t, writer, "B", 2)

		first = sendAndLeave(t, n, writer, sendReq("D", "later", "queueId", 2, "properties", "UNIQ_KEY\x01d\x02DELAY\x0118"))
		wantSameAnswer(t, c, sendReq("D", "later", "queueId", 2, "properties", "DELAY\x0118\x02UNIQ_KEY\x01d"), first)

		timed := "t\x02TIMER_DELAY_SEC\x013600"
		first = sendAndLeave(t, n, writer, keyed("D", timed, "much later", "queueId", 3))
		wantSameAnswer(t, c, keyed("D", timed, "much later", "queueId", 3), first)
	})
}

func TestDifferentMessagesAreNeverMerged(t *testing.T) {
	t.Parallel()
	n := startClassic(t)
	entry := func(key, body string) remoting.BatchEntry {
		return remoting.BatchEntry{Body: []byte(body), Properties: "UNIQ_KEY\x01" + key}
	}
	for i, pair := range [][2]func(topic string) *remoting.Command{
		{func(s string) *remoting.Command { return keyed(s, "k", "one") }, func(s string) *remoting.Command { return keyed(s, "k", "two") }},
		{func(s string) *remoting.Command { return keyed(s, "k", "one") }, func(s string) *remoting.Command { return keyed(s, "l", "one") }},
		{func(s string) *remoting.Command { return keyed(s, "k", "one") }, func(s string) *remoting.Command { return keyed(s, "k\x02TAGS\x01new", "one") }},
		{func(s string) *remoting.Command { return keyed(s, "k", "one") }, func(s string) *remoting.Command { return keyed(s, "k", "one", "flag", 1) }},
		// These two bodies have one CRC-32.
		{func(s string) *remoting.Command { return keyed(s, "k", "plumless") }, func(s string) *remoting.Command { return keyed(s, "k", "buckeroo") }},
		{func(s string) *remoting.Command { return sendReq(s, "no key") }, func(s string) *remoting.Command { return sendReq(s, "no key") }},
		{
			func(s string) *remoting.Command {
				return batchReq(s, []remoting.BatchEntry{entry("a", "a"), entry("b", "b")})
			},
			func(s string) *remoting.Command {
				return batchReq(s, []remoting.BatchEntry{entry("a", "a"), entry("c", "c")})
			},
		},
	} {
		topic := fmt.Sprint("T", i)
		sendAndLeave(t, n, n, pair[0](topic))
		each := n.count(topic)
		sendAndLeave(t, n, n, pair[1](topic))
		wantCount(t, n, topic, 2*each)
	}
	for range 2 {
		sendAndLeave(t, n, n, keyed("%RETRY%g", "k", "again", "maxReconsumeTimes", 16))
	}
	wantCount(t, n, "%RETRY%g", 2)
	sendAndLeave(t, n, n, keyed("R", "k", "resent by an operator"))
	sendAndLeave(t, n, n, keyed("R", "k\x02CLUSTER\x01DefaultCluster", "resent by an operator"))
	wantCount(t, n, "R", 2)
}

func TestAMessageSentTwiceOnPurposeIsStoredTwice(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		direct, viaAlias := dial(t, writer), dial(t, n)
		for range 10 {
			direct.ok(keyed("T", "k", "same"))
			viaAlias.ok(keyed("T", "k", "same"))
		}
		wantCount(t, writer, "T", 20)
	})
}

func TestARetryInALaterTermIsStoredOnce(t *testing.T) {
	t.Parallel()
	g := startGroup(t)
	leader, followers := g.roles()
	c := dial(t, followers[0]) // it stays open throughout
	var answers []*remoting.Command
	body := strings.Repeat("x", 300<<10) // so that the tail spans chunks and segments
	for i := range 40 {
		answers = append(answers, c.ok(keyed("T", fmt.Sprint(i), body)))
	}
	leader.stop()
	leader, _ = g.roles()
	for i, first := range answers {
		wantSameAnswer(t, c, keyed("T", fmt.Sprint(i), body), first)
	}
	wantCount(t, leader, "T", 40)
}

func TestARetryAfterARestartIsStoredOnce(t *testing.T) {
	t.Parallel()
	n := startClassic(t)
	first := dial(t, n).ok(keyed("T", "k", "body"))
	n.stop()
	n.start()
	wantSameAnswer(t, dial(t, n), keyed("T", "k", "body"), first)
	wantCount(t, n, "T", 1)
}

func TestTheWindowEnds(t *testing.T) {
	t.Parallel()
	for _, window := range []time.Duration{-1, 20 * time.Millisecond} {
		n := startClassic(t, func(_ *store.Options, o *options) { o.DuplicateWindow = window })
		sendAndLeave(t, n, n, keyed("T", "k", "body"))
		stored := time.Now()
		testutil.Eventually(t, "the window has passed", func() bool { return time.Since(stored) > window })
		dial(t, n).ok(keyed("T", "k", "body"))
		wantCount(t, n, "T", 2)
	}
}

func TestARetryIsNotAcknowledgedBeyondItsFirstCopy(t *testing.T) {
	t.Parallel()
	n := startClassic(t, func(s *store.Options, _ *options) { s.Classic.Role, s.Classic.Listen = store.SyncMaster, reserve(t) })
	c := dial(t, n)
	first := c.want(remoting.SlaveNotAvailable, keyed("T", "k", "body"))
	c.Close()
	testutil.Eventually(t, "the connection has ended", func() bool { return len(n.clientConnections()) == 0 })
	dial(t, n).want(remoting.SlaveNotAvailable, keyed("T", "k", "body"), "msgId", first.Get("msgId"))
	wantCount(t, n, "T", 1)
}

func TestARetryOfADeletedMessageIsStored(t *testing.T) {
	t.Parallel()
	n := startClassic(t)
	sendAndLeave(t, n, n, keyed("T", "k", "body"))
	c := dial(t, n)
	c.ok(request(remoting.DeleteTopic, "topic", "T"))
	c.ok(keyed("T", "k", "body"))
	wantCount(t, n, "T", 1)
}
