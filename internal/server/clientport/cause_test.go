package clientport

import (
	"testing"

	"dlnode/internal/base/acl"
	"dlnode/internal/broker/refusal"
	"dlnode/internal/server/remoting"
)

func TestRefusalNamesItsCause(t *testing.T) {
	guarded(t, func(t *testing.T, n, _ *node) {
		mistyped := dial(t, n)
		mistyped.Sign = func(req *remoting.Command) { acl.Sign(req, "user", "mistyped") }
		dial(t, n).as("root").ok(sendReq("T", "x"))
		n.await("T", 1)
		for want, resp := range map[refusal.Cause]*remoting.Command{
			refusal.Unsigned:       dial(t, n).call(sendReq("T", "x")),
			refusal.UnknownKey:     dial(t, n).as("stranger").call(sendReq("T", "x")),
			refusal.WrongSignature: mistyped.call(sendReq("T", "x")),
			refusal.NotAdmin:       dial(t, n).as("user").call(request(remoting.DeleteTopic, "topic", "T")),
			refusal.NoRight:        dial(t, n).as("reads").call(sendReq("T", "x")),
			refusal.NoMessage:      dial(t, n).as("root").call(request(remoting.ViewMessageByID, "offset", 1<<40)),
			"":                     dial(t, n).as("root").call(pullReq("Absent", 0)),
		} {
			err := errorOf(resp)
			if err == nil || refusal.CauseOf(err) != want || refusal.Is(err, refusal.Denied) != isDenied(resp) {
				t.Errorf("got %#v, want the cause %q", err, want)
			}
		}
	})
}
