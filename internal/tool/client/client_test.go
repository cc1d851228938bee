package client

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"

	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// answering returns a client whose node gives resp to the first request, or hangs up if resp is nil.
func answering(t *testing.T, resp *remoting.Command) *Client {
	near, far := net.Pipe()
	var node sync.WaitGroup
	node.Go(func() {
		defer func() { _ = far.Close() }()
		req, err := remoting.NewReader(far, 1<<10).Next()
		if err == nil && resp != nil {
			resp.Flag, resp.Opaque = remoting.FlagResponse, req.Opaque
			_, err = far.Write(resp.AppendFrame(nil))
		}
		if err != nil {
			t.Error(err)
		}
	})
	c := New("node")
	c.Dial = func(context.Context, string) (*remoting.Client, error) { return remoting.NewClient(near, nil), nil }
	t.Cleanup(func() { c.Close(); node.Wait() })
	return c
}

func TestOnlyItsFieldMakesAResponseAnUnknownOutcome(t *testing.T) {
	marked := &remoting.Command{Code: remoting.SystemError}
	marked.MarkUnknownOutcome()
	marked.Remark = "any words"
	worded := &remoting.Command{Code: remoting.SystemError, Remark: remoting.OutcomeUnknown + ": only words"}
	for resp, want := range map[*remoting.Command]bool{marked: true, worded: false} {
		_, err := answering(t, resp).Send(t.Context(), store.Message{Topic: "T"})
		if !HasCode(err, remoting.SystemError) || errors.Is(err, store.ErrUnknownOutcome) != want || errors.Is(err, ErrNoAnswer) {
			t.Errorf("got %#v, want a SystemError whose outcome is unknown: %v", err, want)
		}
	}
}

func TestNoAnswerLeavesOnlyAWriteInDoubt(t *testing.T) {
	if err := answering(t, nil).DeleteTopic(t.Context(), "T"); !errors.Is(err, ErrNoAnswer) || !errors.Is(err, store.ErrUnknownOutcome) {
		t.Errorf("a write got %v, want no answer and an unknown outcome", err)
	}
	if _, err := answering(t, nil).Status(t.Context()); !errors.Is(err, ErrNoAnswer) || errors.Is(err, store.ErrUnknownOutcome) {
		t.Errorf("a read got %v, want only no answer", err)
	}
}
