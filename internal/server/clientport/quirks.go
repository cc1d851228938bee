package clientport

import (
	"net/netip"

	"dlnode/internal/base/record"
	"dlnode/internal/server/remoting"
)

// Some answers that are right by the protocol make a stock client lose messages.

// mistakesErrorForFact reports whether a request is better left unanswered than refused for want of a leader. Java 4.x
// takes an error for "no offset" and jumps to an end of the queue, and Go takes one for "no members"
// and gives up its queues. They take a timeout for what it is, except the C++ client: see adaptForCpp.
func mistakesErrorForFact(to recipient) bool {
	return !to.cpp && (to.code == remoting.QueryConsumerOffset || to.code == remoting.GetConsumerList)
}

// mistakesAnswerForSuccess reports whether a refusal must go unanswered. RocketMQ's Go client up to version
// 2.1.2 takes any answer to a send-back for success, and then commits an offset past the
// message. Without an answer it keeps the message, and consumes it again.
func mistakesAnswerForSuccess(to recipient) bool { return to.code == remoting.SendBack && to.stockGo }

// offsetUnknown is what the C++ client's own offset store returns when it cannot tell. The
// consumer then leaves the queue alone until its next rebalance, and asks again.
const offsetUnknown = -2

// adaptForCpp returns the response to give the C++ client in place of resp, which it may change.
// Two answers that are safe for other clients would make this one lose messages:
//
//   - It takes any failure of an offset query, even a timeout, for "the group has no offset", and
//     jumps to the end of the queue.
//   - Before release 2.0 it sends a failed message back to the address in the message's record, and
//     drops the message if nobody answers. That is the leader that stored it, which may be long gone.
//     So pulled records name self, the node that is serving them.
func adaptForCpp(request int32, resp *remoting.Command, self netip.AddrPort) *remoting.Command {
	switch {
	case request == remoting.QueryConsumerOffset && resp.Code != remoting.Success && resp.Code != remoting.QueryNotFound:
		return offsetResponse(offsetUnknown)
	case request == remoting.PullMessage && resp.Code == remoting.Success:
		for rest := resp.Body; len(rest) > 0; {
			var r record.Record
			r, rest = record.Cut(rest)
			r.SetStoreHost(self)
		}
	}
	return resp
}
