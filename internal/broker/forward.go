package broker

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"dlnode/internal/server/remoting"
)

const (
	dialLimit = 500 * time.Millisecond
	// How long a node may leave forwarded requests unanswered before their
	// outcome is called unknown: if it no longer leads, and if it still does.
	deposedSilence = 500 * time.Millisecond
	leaderSilence  = 10 * time.Second
)

// upstream carries one client's jobs to the leader's client port. With a
// connection for each client, the leader orders, bounds and forgets each as it
// would if the client had dialled it directly.
type upstream struct {
	client *remoting.Client

	// What sweep last saw, under lane.mu.
	landings uint64
	flying   bool
	since    time.Time
}

// dial opens the lane's upstream and starts j on it.
func (l *lane) dial(j *job, addr string) {
	ctx, cancel := context.WithDeadline(l.c.b.ctx, j.deadline)
	defer cancel()
	security := &l.c.b.opts.Security
	ctx, cancel = context.WithTimeout(ctx, security.dialLimit())
	defer cancel()
	var dialled atomic.Pointer[remoting.Client]
	client, err := security.dialNode(ctx, addr, func(req *remoting.Command) {
		if client := dialled.Load(); client != nil { // before that, the leader has no client to call
			l.c.relay(client, req)
		}
	}, l.c.b.notBelieved)
	if err != nil {
		j.recall(fmt.Errorf("cannot reach the leader: %w", err))
		return
	}
	dialled.Store(client)
	up := &upstream{client: client, since: time.Now()}
	l.mu.Lock()
	l.upstream = up
	l.mu.Unlock()

	// If these fail, so does j.
	hello := remoting.Command{Code: remoting.Forward}
	hello.Add("bornHost", l.c.bornHost.String())
	hello.Add("via", l.c.b.opts.Advertise)
	_ = up.client.Go(&hello, nil)
	if m := l.c.membership.Load(); m != nil {
		_ = up.client.Go(l.c.own(&remoting.Command{Code: remoting.Heartbeat, Body: m.encode()}), nil)
	}
	up.reportGone(l.c)
	up.forward(j)
}

func (u *upstream) forward(j *job) {
	if j.req.Remark = ""; j.then != nil { // a client's remark must not pass for this node's
		j.c.own(&j.req)
	}
	if j.req.Code == remoting.Heartbeat {
		j.req.Body = j.c.membership.Load().encode() // as of now, so that no retry brings back an older one
	}
	req := j.req
	if j.kind.compact && req.Size()-len(req.Body) <= math.MaxInt16 { // so every name fits
		req.Encoding = remoting.Binary // it costs both nodes less, and the client gets its answer in its own
	}
	switch err := u.client.Go(&req, j.onUpstream); {
	case errors.Is(err, remoting.ErrBodyTooLarge):
		j.finish(failure(err))
	case err != nil:
		j.recall(fmt.Errorf("cannot reach the leader: %w", err))
	}
}

func (j *job) upstreamAnswered(resp *remoting.Command, err error) {
	switch {
	case errors.Is(err, remoting.ErrNotSent): // as is a client's retry that comes here before the news of the leader's death
		j.recall(fmt.Errorf("cannot reach the leader: %w", err))
	case err != nil:
		j.lost(fmt.Errorf("lost the leader: %w", err))
	case resp.Code == remoting.ServiceNotAvailable && resp.Get(retryField) != "":
		j.recall(errors.New(strings.Clone(resp.Remark)))
	default:
		j.finish(resp)
	}
}

func (u *upstream) close() {
	if u != nil {
		u.client.Close()
	}
}

// sweep closes an upstream that has gone silent, as that of a paused or cut-off
// leader does. It also closes an idle one, before the leader would: a write that
// crossed the leader's close would have an unknown outcome.
func (l *lane) sweep(now time.Time, current leader) {
	l.mu.Lock()
	up := l.upstream
	if up == nil {
		l.mu.Unlock()
		return
	}
	if flying := l.flying > 0; up.landings != l.landings || up.flying != flying {
		up.landings, up.flying, up.since = l.landings, flying, now
	}
	limit := l.c.b.opts.IdleTimeout * 3 / 4
	if current != l.to {
		limit = deposedSilence
	} else if up.flying {
		limit = leaderSilence
	}
	silent := now.Sub(up.since) >= limit
	if silent {
		// The next job waits for those in flight to fail, and dials again.
		l.upstream, l.recalled = nil, true
	}
	l.mu.Unlock()
	if silent {
		up.close()
	}
}

// acceptForward marks the connection as a follower's upstream.
func (c *conn) acceptForward(req *remoting.Command) error {
	if c.forwarded && req.Get(goneField) != "" {
		c.clientGone()
		return nil
	}
	if c.greeted {
		return errors.New("a request to forward must be the connection's first")
	}
	host, err := netip.ParseAddrPort(req.Get("bornHost"))
	if err != nil {
		return fmt.Errorf("field bornHost: %.60q is not an IP address and port", req.Get("bornHost"))
	}
	c.bornHost, c.forwarded = netip.AddrPortFrom(host.Addr().WithZone(""), host.Port()), true
	c.via = strings.Clone(req.Get("via"))
	c.reply(callerOf(req), new(remoting.Command))
	return nil
}
