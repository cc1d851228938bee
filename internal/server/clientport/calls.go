package clientport

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"dlnode/internal/broker"
	"dlnode/internal/broker/members"
	"dlnode/internal/server/remoting"
)

// maxCalls bounds the calls that one client has not answered.
const maxCalls = 4096

var errClientGone = errors.New("the client's connection has closed")

// calls are the requests that the broker has sent on a connection, and waits to have answered.
type calls struct {
	mu      sync.Mutex
	opaque  int32
	pending map[int32]pendingCall
	closed  bool
}

type pendingCall struct {
	done  func(*remoting.Command, error)
	timer *time.Timer
}

// notify sends a oneway request, and reports whether it was queued. It is not if
// the client has gone or is not keeping up.
func (c *conn) notify(req *remoting.Command) bool {
	req.Flag = remoting.FlagOneway
	return !c.Full() && c.Write(req) == nil
}

// call sends a copy of req to the client, and never blocks. done runs once, perhaps
// before call returns. It must not block, and must copy what it keeps of the response.
func (c *conn) call(req *remoting.Command, limit time.Duration, done func(*remoting.Command, error)) {
	if err := c.startCall(*req, limit, done); err != nil {
		done(nil, err)
	}
}

func (c *conn) startCall(req remoting.Command, limit time.Duration, done func(*remoting.Command, error)) error {
	t := &c.calls
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.closed:
		return errClientGone
	case len(t.pending) >= maxCalls || c.Full():
		return members.ErrBusy
	case t.pending == nil:
		t.pending = map[int32]pendingCall{}
	}
	t.opaque++
	opaque := t.opaque
	req.Opaque, req.Flag = opaque, 0
	if err := c.Write(&req); err != nil {
		return fmt.Errorf("cannot write to the client: %w", err)
	}
	t.pending[opaque] = pendingCall{done, time.AfterFunc(limit, func() { t.end(opaque, nil, members.ErrTimeout) })}
	return nil
}

// end completes a call, unless it has ended already.
func (t *calls) end(opaque int32, resp *remoting.Command, err error) {
	t.mu.Lock()
	p, ok := t.pending[opaque]
	delete(t.pending, opaque)
	t.mu.Unlock()
	if !ok {
		return
	}
	if p.timer.Stop(); err != nil {
		resp = nil
	}
	p.done(resp, err)
}

func (t *calls) close() {
	t.mu.Lock()
	pending := t.pending
	t.pending, t.closed = nil, true
	t.mu.Unlock()
	for _, p := range pending {
		p.timer.Stop()
		p.done(nil, errClientGone)
	}
}

// relay passes a request of the leader's on to the client, and the answer back.
func (c *conn) relay(leader *remoting.Client, req *remoting.Command) {
	if req.Flag&remoting.FlagOneway != 0 {
		c.notify(req)
		return
	}
	opaque := req.Opaque
	c.call(req, 2*broker.CallLimit, func(resp *remoting.Command, err error) { // the leader's own limit comes first
		if err != nil {
			if resp = failure(err); errors.Is(err, members.ErrBusy) {
				resp.Add(retryField, "true")
			}
		}
		_ = leader.Reply(opaque, resp) // a leader that has gone needs no answer
	})
}
