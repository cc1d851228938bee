package clientport

import (
	"testing"

	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// An application may send one message object to each of several queues, with whatever between two sends.
func TestAnAcknowledgedMessageIsInTheQueueThatItsSendNamed(t *testing.T) {
	t.Parallel()
	kinds := map[string]func(queue int) *remoting.Command{
		"Plain": func(queue int) *remoting.Command { return keyed("Plain", "k", "body", "queueId", queue) },
		"Delayed": func(queue int) *remoting.Command {
			return keyed("Delayed", "k\x02DELAY\x011", "body", "queueId", queue)
		},
		"Timed": func(queue int) *remoting.Command {
			return keyed("Timed", "k\x02TIMER_DELAY_MS\x01200", "body", "queueId", queue)
		},
		"Batch": func(queue int) *remoting.Command {
			return batchReq("Batch", []remoting.BatchEntry{{Body: []byte("body"), Properties: "UNIQ_KEY\x01k"}}, "e", queue)
		},
	}
	// interrupt comes after the first queue, and returns the node that takes the writes then.
	run := func(t *testing.T, n *node, interrupt func(*client) *node) {
		c := dial(t, n)
		for queue := range 4 {
			if queue == 1 {
				n = interrupt(c)
				c = dial(t, n)
			}
			for _, send := range kinds {
				c.ok(send(queue), "queueId", queue)
			}
		}
		for topic := range kinds {
			for queue := range int32(4) {
				testutil.Eventually(t, topic+" has the message once in each queue", func() bool {
					_, end := n.store.Offsets(topic, queue)
					return end == 1
				})
			}
		}
	}
	t.Run("closed connection", func(t *testing.T) {
		t.Parallel()
		n := startClassic(t)
		run(t, n, func(c *client) *node {
			c.Close()
			testutil.Eventually(t, "the connection has ended", func() bool { return len(n.clientConnections()) == 0 })
			return n
		})
	})
	t.Run("restart", func(t *testing.T) {
		t.Parallel()
		n := startClassic(t)
		run(t, n, func(*client) *node { n.stop(); n.start(); return n })
	})
	t.Run("new leader", func(t *testing.T) {
		t.Parallel()
		g := startGroup(t)
		leader, _ := g.roles()
		run(t, leader, func(*client) *node {
			leader.stop()
			next, _ := g.roles()
			return next
		})
	})
}

func TestACommitLeavesItsTwinInAnotherQueueOpen(t *testing.T) {
	t.Parallel()
	n := startClassic(t)
	half := func(queue int) *remoting.Command {
		return sendReq("T", "half", "queueId", queue, "sysFlag", record.Prepared, "properties", halfReq("half").Get("properties"))
	}
	commit := func(resp *remoting.Command) error {
		twin := store.Transaction{Group: "p", Pos: posOfSend(t, resp), QueueOffset: must(resp.Int("queueOffset"))(t)}
		return n.store.EndTransaction(t.Context(), twin, true)
	}
	first := sendAndLeave(t, n, n, half(0))
	for _, resp := range []*remoting.Command{dial(t, n).ok(half(1)), first} {
		if err := commit(resp); err != nil {
			t.Fatal(err)
		}
	}
	wantCount(t, n, "T", 2)
}
