package clientport

import (
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"dlnode/internal/base/testutil"
	"dlnode/internal/broker/members"
	"dlnode/internal/server/remoting"
)

// callee is a client whose test sees the broker's requests, and answers them.
type callee struct {
	*client
	requests chan *remoting.Command
}

func dialCallee(t testing.TB, n *node) *callee {
	nc := must(net.Dial("tcp", n.addr))(t)
	c := &callee{&client{t: t, local: nc.LocalAddr().String()}, make(chan *remoting.Command, 1000)}
	c.Client = remoting.NewClient(nc, func(req *remoting.Command) {
		if req.Code != remoting.ConsumersChanged {
			c.requests <- req.Clone()
		}
	})
	t.Cleanup(c.Close)
	return c
}

func (c *callee) answer(req, resp *remoting.Command) {
	c.t.Helper()
	if err := c.Reply(req.Opaque, resp); err != nil {
		c.t.Fatal(err)
	}
}

func producerHeartbeat(id, group string) *remoting.Command {
	return withBody(request(remoting.Heartbeat), fmt.Sprintf(`{"clientID":%q,"producerDataSet":[{"groupName":%q}]}`, id, group))
}

func TestLeaderCallsProducers(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		c := dialCallee(t, n)
		c.ok(producerHeartbeat("one", "p"))
		to := writer.awaitProducers("p", 1)[0]
		type outcome struct {
			resp *remoting.Command
			err  error
		}
		call := func(limit time.Duration) <-chan outcome {
			done := make(chan outcome, 1)
			to.call(request(777, "a", "b"), limit, func(resp *remoting.Command, err error) {
				if err == nil {
					resp = resp.Clone()
				}
				done <- outcome{resp, err}
			})
			return done
		}

		done := call(patience)
		c.answer(check(t, receive(t, c.requests), 777, "a", "b"), request(5, "c", "d"))
		got := receive(t, done)
		check(t, must(got.resp, got.err)(t), 5, "c", "d")

		if !to.notify(request(778)) || check(t, receive(t, c.requests), 778).Flag != remoting.FlagOneway {
			t.Error("a notice was not queued, or is not oneway")
		}
		if err := receive(t, call(time.Millisecond)).err; !errors.Is(err, members.ErrTimeout) {
			t.Errorf("an unanswered call: %v", err)
		}

		c.ok(request(remoting.UnregisterClient, "clientID", "one", "producerGroup", "p"))
		writer.awaitProducers("p", 0)
		c.ok(producerHeartbeat("one", "p"))
		writer.awaitProducers("p", 1)

		done = call(2 * patience)
		c.Close()
		if got := receive(t, done); got.err == nil && got.resp.Code != remoting.SystemError {
			t.Errorf("a call to a client that left got code %d", got.resp.Code)
		}
		writer.awaitProducers("p", 0)
		testutil.Eventually(t, "notices are refused", func() bool { return !to.notify(request(778)) })
	})
}

func TestProducerStaysKnownWithoutAnotherHeartbeat(t *testing.T) {
	t.Parallel()
	g := startGroup(t)
	leader, followers := g.roles()
	dial(t, followers[0]).ok(producerHeartbeat("one", "p"))
	first := leader.awaitProducers("p", 1)[0]

	first.socket.cut()
	testutil.Eventually(t, "the follower has dialled again", func() bool {
		conns := leader.producers("p")
		return len(conns) == 1 && conns[0] != first
	})

	leader.stop()
	leader, _ = g.roles()
	leader.awaitProducers("p", 1)
}
