package transport

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"dlnode/internal/base/proof"
	"dlnode/internal/base/wire"
)

const (
	maxIdleConns = 8
	maxProbes    = 4 // at a time to one peer, so that a silent one does not pile up sockets
)

// peer is another member. Each call has a connection to itself, so a heartbeat
// never queues behind entries.
type peer struct {
	id       string
	served   bool // it is or was a member; Transport.peersMu guards this
	probes   chan struct{}
	progress progress

	mu        sync.Mutex
	idle      []*conn
	addrs     []string
	lastGood  string // of addrs
	told      string // its own word for its address
	announced string
	reachable bool
	complaint string // the last problem that was logged
}

func newPeer(id string) *peer {
	return &peer{id: id, probes: make(chan struct{}, maxProbes), progress: progress{moved: make(chan struct{}, 1)}}
}

// address is the first of addresses.
func (p *peer) address() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.addrs) == 0 {
		return p.told
	}
	return p.addrs[max(slices.Index(p.addrs, p.lastGood), 0)]
}

// addresses returns at least one, which is empty if none is known.
func (p *peer) addresses() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.addrs) == 0 {
		return []string{p.told}
	}
	i := max(slices.Index(p.addrs, p.lastGood), 0)
	return slices.Concat(p.addrs[i:], p.addrs[:i])
}

// shortCall is how long a call may take that moves no entries.
func (t *Transport) shortCall() time.Duration { return max(time.Second, 2*t.opts.Timeout) }

func (c *conn) exchange(frame []byte, timeout time.Duration) ([]byte, error) {
	_ = c.SetDeadline(time.Now().Add(timeout))
	if err := c.send(frame); err != nil {
		return nil, err
	}
	k, payload, err := c.receiveAnswer()
	if err == nil && k != kindReply && k != kindAnswer {
		return nil, fmt.Errorf("frame of kind %d in place of a reply", k)
	}
	return payload, err
}

// receiveAnswer is receive, but returns a frame of kindError as a refusal.
func (c *conn) receiveAnswer() (kind, []byte, error) {
	k, payload, err := c.receive()
	if err == nil && k == kindError {
		return k, nil, refusal(payload)
	}
	return k, payload, err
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
		if err != nil {
			t.release(p, c)
			return localError{err}
		}
		timeout := t.shortCall()
		if k == kindInstall || k == kindAppend && len(frame) > 48 { // more than a heartbeat
			timeout = transferTime(len(frame))
		} else if k == kindAsk || k == kindVote { // a vote takes the voter two syncs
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
		t.dropIdle(p) // they have most likely gone the same way
		if !reused || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
			return t.note(p, false, err)
		}
	}
}

func (t *Transport) dropIdle(p *peer) {
	for c := p.takeIdle(); c != nil; c = p.takeIdle() {
		t.drop(c)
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
	} else if errors.Is(err, proof.ErrUnproved) {
		complaint = "unproved"
	} else if err != nil {
		complaint = "unreachable"
	}
	p.mu.Lock()
	before := p.complaint
	// A refusal stands until the connection breaks: heartbeats go on succeeding beside it.
	if err != nil || before == "unreachable" || before == "unproved" {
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
