package clientport

import (
	"errors"
	"strings"
	"testing"
	"time"

	"dlnode/internal/broker/members"
	"dlnode/internal/server/remoting"
	"dlnode/internal/storage/deferred"
	"dlnode/store"
)

func TestAReplyCannotBeTakenByNamingAClientID(t *testing.T) {
	guarded(t, func(t *testing.T, n, writer *node) {
		replier, requester, rightless, rival := dial(t, n).as("reads"), dialCallee(t, n), dialCallee(t, writer), dialCallee(t, writer)
		requester.as("user").ok(producerHeartbeat("one", "p"))
		rightless.as("none").ok(producerHeartbeat("one", "p"))
		writer.awaitHeartbeats("one", 2)
		answer := replier.start(replyReq("one"))
		select {
		case pushed := <-requester.requests:
			requester.answer(pushed, request(remoting.Success))
			check(t, receive(t, answer), remoting.Success)
		case resp := <-answer:
			t.Fatalf("the requester got nothing: %s", resp.Remark)
		}

		rival.as("other").ok(producerHeartbeat("one", "p"))
		replier.refused(remoting.SystemError, replyReq("one"), "two accounts")
		rival.Close()
		requester.Close()
		writer.awaitHeartbeats("one", 1)
		replier.refused(remoting.SystemError, replyReq("one"), "not connected")
		if len(rightless.requests)+len(rival.requests) > 0 {
			t.Error("a reply went to another account")
		}
	})
}

func TestAnotherAccountCannotKeepChecksFromAProducer(t *testing.T) {
	guarded(t, func(t *testing.T, n, writer *node) {
		user, other := dialCallee(t, n), dialCallee(t, writer)
		user.as("user").ok(producerHeartbeat("one", "p"))
		other.as("other").ok(producerHeartbeat("one", "p"))
		writer.awaitHeartbeats("one", 2)
		pos := posOfSend(t, user.ok(halfReq("half")))
		forged := halfReq("forged", deferred.Repeats, pos)
		forged.Add("topic", "Own")
		stored := other.ok(request(remoting.ViewMessageByID, "offset", posOfSend(t, other.ok(forged))))
		if messages(t, stored)[0].Properties.Get(deferred.Repeats) != "" {
			t.Error("a client tied its half to another's")
		}
		for receive(t, user.requests).Get("topic") != "T" {
			continue
		}
	}, checksEvery(50*time.Millisecond, 1000))
}

func TestProgressInATopicNeedsARightToIt(t *testing.T) {
	t.Parallel()
	n := startClassic(t, newPolicy(t, accountsFile).on)
	dial(t, n).as("user").ok(sendReq("T", "x"), "queueOffset", 0)
	dial(t, n).as("user").ok(request(remoting.GetConsumeStats, "consumerGroup", "g", "topic", "T"))
	dial(t, n).as("other").denied(request(remoting.GetConsumeStats, "consumerGroup", "g", "topic", "T"))
}

// The answers that end these replies arrive behind them, on the same connection.
func TestLargeRepliesDoNotHoldUpTheirOwnAnswers(t *testing.T) {
	const size = 3 << 20
	everywhere(t, func(t *testing.T, n, writer *node) {
		c, reply := dialCallee(t, n), withBody(replyReq("one"), strings.Repeat("x", size))
		c.ok(producerHeartbeat("one", "p"))
		writer.awaitProducers("p", 1)
		var answers []<-chan *remoting.Command
		for range 5 {
			answers = append(answers, c.start(reply))
		}
		var pushed []*remoting.Command
		for range answers {
			pushed = append(pushed, receive(t, c.requests))
		}
		c.refused(remoting.SystemBusy, reply, "too many replies")
		for _, req := range pushed {
			c.answer(req, request(remoting.Success))
		}
		for _, answer := range answers {
			check(t, receive(t, answer), remoting.Success)
		}
	}, func(_ *store.Options, o *options) { o.DropReplies = true })
}

func TestUnansweredCallsAreBounded(t *testing.T) {
	t.Parallel()
	n := startClassic(t)
	c := dialCallee(t, n)
	c.ok(producerHeartbeat("one", "p"))
	to, ended := n.awaitProducers("p", 1)[0], make(chan error, maxCalls+2)
	call := func() { to.call(request(777), time.Hour, func(_ *remoting.Command, err error) { ended <- err }) }
	var last *remoting.Command
	for range maxCalls {
		call()
	}
	for range maxCalls {
		last = receive(t, c.requests)
	}
	if call(); !errors.Is(receive(t, ended), members.ErrBusy) {
		t.Error("a call past the limit was not refused")
	}
	if c.answer(last, request(remoting.Success)); receive(t, ended) != nil {
		t.Error("an answer did not end its call")
	}
	call()
	receive(t, c.requests)
	c.Close()
	for range maxCalls {
		if err := receive(t, ended); !errors.Is(err, errClientGone) {
			t.Fatalf("a call ended with %v", err)
		}
	}
}
