package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"dlnode/internal/certs"
	"dlnode/internal/wire"
)

const (
	maxIdleConns = 8
	maxProbes    = 4 // at a time to one peer, so that a silent one does not pile up sockets
)

// peer is another member. Each call has a connection to itself, so a heartbeat
// never queues behind entries.
type peer struct {
	id, addr string
	probes   chan struct{}
	progress progress

	mu        sync.Mutex
	idle      []*conn
	announced string
	reachable bool
	complaint string // the last problem that was logged
}

func newPeer(id, addr string) *peer {
	return &peer{id: id, addr: addr, probes: make(chan struct{}, maxProbes), progress: progress{moved: make(chan struct{}, 1)}}
}

func (t *Transport) peer(id string) (*peer, error) {
	if p := t.peers[id]; p != nil {
		return p, nil
	}
	return nil, fmt.Errorf("%q is not a peer of %s", id, t.opts.ID)
}

func (t *Transport) greeting(to string) hello {
	return hello{protocolVersion, uint64(t.opts.SegmentSize), t.opts.Group, t.opts.ID, to, t.opts.Announce}
}

// checkGreeting returns the peer that sent h, if it belongs to this group.
func (t *Transport) checkGreeting(h hello) (*peer, error) {
	switch {
	case h.version < 1:
		return nil, fmt.Errorf("peer protocol version %d", h.version)
	case h.group != t.opts.Group:
		return nil, fmt.Errorf("%q is of group %q, but %s is of group %q", h.from, h.group, t.opts.ID, t.opts.Group)
	case h.segmentSize != uint64(t.opts.SegmentSize):
		return nil, fmt.Errorf("%q has segments of %d bytes, but %s has %d: set mappedFileSizeCommitLog alike",
			h.from, h.segmentSize, t.opts.ID, t.opts.SegmentSize)
	case h.to != t.opts.ID:
		return nil, fmt.Errorf("%q wants %q, but this address is %s's", h.from, h.to, t.opts.ID)
	}
	p, err := t.peer(h.from)
	if err == nil {
		p.mu.Lock()
		p.announced, p.reachable = h.announce, true
		p.mu.Unlock()
	}
	return p, err
}

func (t *Transport) dial(p *peer) (*conn, error) {
	ctx, cancel := context.WithTimeout(t.ctx, t.shortCall())
	defer cancel()
	socket, err := certs.Dial(ctx, p.addr, t.opts.TLS)
	if err != nil {
		return nil, err
	}
	c, err := t.track(socket, true)
	if err != nil {
		return nil, err
	}
	payload, err := c.exchange(t.greeting(p.id).appendTo(c.begin(kindHello)), t.shortCall())
	var h hello
	if err == nil {
		h, err = decodeHello(payload)
	}
	if err == nil {
		_, err = t.checkGreeting(h)
	}
	if err != nil {
		t.drop(c)
		return nil, fmt.Errorf("handshake with %s: %w", p.addr, err)
	}
	c.greeted, c.version = true, h.version
	return c, nil
}

// shortCall is how long a call may take that moves no entries.
func (t *Transport) shortCall() time.Duration { return max(time.Second, 2*t.opts.Timeout) }

func (c *conn) exchange(frame []byte, timeout time.Duration) ([]byte, error) {
	_ = c.SetDeadline(time.Now().Add(timeout))
	if err := c.send(frame); err != nil {
		return nil, err
	}
	k, payload, err := c.receive()
	switch {
	case err != nil:
		return nil, err
	case k == kindError:
		return nil, refusal(payload)
	case k != kindReply && k != kindAnswer:
		return nil, fmt.Errorf("frame of kind %d in place of a reply", k)
	}
	return payload, nil
}

// localError is a failure to build a request: no retry would help, and the peer is not to blame.
type localError struct{ error }

func (e localError) Unwrap() error { return e.error }

// call makes one request. Every request is safe to repeat, and is repeated if
// it went out on an idle connection that had died.
func (t *Transport) call(p *peer, k kind, encode func([]byte) ([]byte, error), decode func(*wire.Reader)) error {
	for {
		c, reused := p.takeIdle(), true
		if c == nil {
			var err error
			if c, err = t.dial(p); err != nil {
				return t.note(p, false, err)
			}
			reused = false
		}
		frame, err := encode(c.begin(k))
		if k == kindAsk && c.version < askVersion {
			err = errOldPeer
		}
		if err != nil {
			t.release(p, c)
			return localError{err}
		}
		timeout := t.shortCall()
		if k == kindInstall || k == kindAppend && len(frame) > 48 { // more than a heartbeat
			timeout = transferTime(len(frame))
		} else if k == kindAsk {
			timeout = transferTime(maxAnswer)
		}
		payload, err := c.exchange(frame, timeout)
		if err == nil {
			r := wire.NewReader(payload)
			decode(r)
			err = r.Err()
		}
		if _, refused := errors.AsType[refusal](err); err == nil || refused {
			t.release(p, c)
			return t.note(p, true, err)
		}
		t.drop(c)
		for c := p.takeIdle(); c != nil; c = p.takeIdle() { // they have most likely gone the same way
			t.drop(c)
		}
		if !reused || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
			return t.note(p, false, err)
		}
	}
}

func (p *peer) takeIdle() *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		c := p.idle[len(p.idle)-1]
		if p.idle = p.idle[:len(p.idle)-1]; !c.interrupted.Load() {
			return c
		}
	}
	return nil
}

func (t *Transport) release(p *peer, c *conn) {
	p.mu.Lock()
	keep := len(p.idle) < maxIdleConns
	if keep {
		p.idle = append(p.idle, c)
	}
	p.mu.Unlock()
	if !keep {
		t.drop(c)
	}
}

// note records how a call went, and logs each change once. It returns err.
func (t *Transport) note(p *peer, reachable bool, err error) error {
	var complaint string
	if r, ok := errors.AsType[refusal](err); ok {
		complaint = string(r)
	} else if err != nil {
		complaint = "unreachable"
	}
	p.mu.Lock()
	before := p.complaint
	// A refusal stands until the connection breaks: heartbeats go on succeeding beside it.
	if err != nil || before == "unreachable" {
		p.complaint = complaint
	}
	changed := p.complaint != before
	p.reachable = reachable
	p.mu.Unlock()
	switch {
	case !changed || t.ctx.Err() != nil:
	case err == nil:
		t.opts.Logger.Info("peer is reachable", "peer", p.id)
	default:
		t.opts.Logger.Warn("call to peer failed", "peer", p.id, "error", err)
	}
	return err
}
