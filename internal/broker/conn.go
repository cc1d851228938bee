package broker

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"dlnode/internal/server/remoting"
)

// minBodyLimit keeps heartbeats readable under a small MaxMessageSize.
const minBodyLimit = 1 << 20

// conn is one client's connection.
type conn struct {
	b      *Broker
	socket *socket
	out    *remoting.Writer
	gate   gate
	access access
	lane   lane
	parked parking
	reads  slowReads
	sender sender
	calls  calls

	ctx    context.Context // ends with the requests, or when the broker begins to close
	cancel context.CancelFunc

	// Only the first request may change these.
	bornHost  netip.AddrPort
	forwarded bool   // the peer is a follower, speaking for the client at bornHost
	via       string // that follower's client address
	greeted   bool   // the first request has been handled

	// handedBack is set once a forwarded request has gone back to the follower.
	// All later ones follow it, lest they overtake it; the follower dials again.
	handedBack atomic.Bool

	membership atomic.Pointer[membership] // written under groupTable.mu
	swept      time.Time                  // when sweepMembership last announced it
	commits    recentCommits
	resets     resetNotes
	starts     map[queueOfGroup]int64 // see noteStart; only the reader uses it
	creating   sync.Map               // the groups that this connection's pulls are creating
	largeReply sync.Mutex             // orders parked pulls that compete for room in out

	backlogTurn time.Time // see backlogPace

	replica atomic.Bool // another replica polls this one over it
}

func newConn(b *Broker, nc net.Conn) *conn {
	resetOnClose(nc, true)
	c := &conn{b: b, socket: &socket{Conn: nc, idleLimit: b.opts.IdleTimeout, stallLimit: b.opts.stallLimit}}
	if addr, ok := nc.RemoteAddr().(*net.TCPAddr); ok {
		c.bornHost = netip.AddrPortFrom(addr.AddrPort().Addr().Unmap(), addr.AddrPort().Port())
	}
	c.ctx, c.cancel = context.WithCancel(b.serving)
	c.lane.init(c)
	c.reads.turns = make(chan struct{}, asidePerConn)
	c.sender.id = b.repeats.table.Open()
	c.gate.stream, c.gate.opened = c.socket, time.Now()
	c.out = remoting.NewWriter(&c.gate, func(err error) {
		// After any other failure, oneway sends may still be waiting to be read.
		if errors.Is(err, os.ErrDeadlineExceeded) {
			c.socket.cut()
		}
	})
	return c
}

// serve handles requests until they end, finishes those it took, and closes.
func (c *conn) serve() {
	defer context.AfterFunc(c.b.ctx, func() {
		c.socket.cut()
		c.lane.abort()
	})()
	if err := c.readLoop(); errors.Is(err, remoting.ErrMalformed) {
		c.b.complain("closing a client's connection", "client", c.socket.RemoteAddr(), "error", err)
		if errors.Is(err, remoting.ErrGRPC) {
			_ = remoting.RefuseGRPC(c.socket) // it is closed either way
		}
	}
	defer time.AfterFunc(drainLimit, c.socket.cut).Stop()
	c.cancel()
	c.clientGone()
	c.leaveGroups()
	c.calls.close()
	c.parked.wg.Wait()
	c.lane.close()
	c.out.Close()
	c.socket.cut()
}

func (c *conn) readLoop() error {
	r, err := c.open()
	if err != nil {
		return err
	}
	for {
		c.lane.waitRoom()
		c.out.WaitRoom()
		req, err := r.Next()
		switch {
		case req != nil && req.Flag&remoting.FlagResponse != 0:
			c.calls.end(req.Opaque, req, err)
		case errors.Is(err, remoting.ErrBodyTooLarge):
			err = refuse(remoting.MessageIllegal, "%v: maxMessageSize is %d", err, c.b.opts.MaxMessageSize)
		case req == nil:
			return err
		case err == nil:
			err = c.handle(req)
		}
		if err != nil && !errors.Is(err, errUnanswered) {
			c.reply(callerOf(req), failure(err))
		}
		if !c.greeted && req.Code != remoting.ProveNode {
			c.greeted = true
		}
	}
}

// caller is what it takes to answer a request.
type caller struct {
	code     int32
	opaque   int32
	encoding remoting.Encoding
	silent   bool
	cpp      bool // see adaptForCpp
	// onlySuccess says that a refusal must go unanswered: see mistakesRefusal.
	onlySuccess bool
}

func callerOf(req *remoting.Command) caller {
	silent := req.Flag&(remoting.FlagOneway|remoting.FlagResponse) != 0
	return caller{req.Code, req.Opaque, req.Encoding, silent, req.Sender.IsCpp(), mistakesRefusal(req)}
}

// reply queues resp, and never blocks.
func (c *conn) reply(to caller, resp *remoting.Command) {
	c.replyBy((*remoting.Writer).Write, to, resp)
}

func (c *conn) replyBy(write func(*remoting.Writer, *remoting.Command) error, to caller, resp *remoting.Command) {
	if resp.Code != remoting.Success && isHiddenRefusal(to, resp) && !c.visiting() {
		c.logRefusal(to.code, resp)
	}
	if to.silent || to.onlySuccess && resp.Code != remoting.Success && !c.forwarded {
		return
	}
	if to.cpp {
		resp = adaptForCpp(to.code, resp, c.b.opts.StoreHost)
	}
	resp.Opaque, resp.Encoding, resp.Flag = to.opaque, to.encoding, remoting.FlagResponse
	// Any other error means that the client has gone.
	if err := write(c.out, resp); errors.Is(err, remoting.ErrBodyTooLarge) {
		c.reply(to, failure(err))
	}
}

// socket gives every read the idle limit, and every write the stall limit.
type socket struct {
	net.Conn
	idleLimit, stallLimit time.Duration
	stopped               atomic.Bool

	// Only the reader uses these.
	unread []byte
	hurry  time.Time // if set, a deadline that reads do not put off
}

func (s *socket) Read(p []byte) (int, error) {
	if n := copy(p, s.unread); n > 0 {
		s.unread = s.unread[n:]
		return n, nil
	}
	deadline := time.Now().Add(s.idleLimit)
	if !s.hurry.IsZero() && s.hurry.Before(deadline) {
		deadline = s.hurry
	}
	if err := s.SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	if s.stopped.Load() { // checked second, or stopReading's deadline could be overwritten
		return 0, net.ErrClosed
	}
	return s.Conn.Read(p)
}

func (s *socket) Write(p []byte) (int, error) {
	if err := s.SetWriteDeadline(time.Now().Add(s.stallLimit)); err != nil {
		return 0, err
	}
	return s.Conn.Write(p)
}

func (s *socket) WriteBuffers(b *net.Buffers) error {
	err := s.SetWriteDeadline(time.Now().Add(s.stallLimit))
	if err == nil {
		_, err = b.WriteTo(s.Conn)
	}
	return err
}

func (s *socket) stopReading() {
	s.stopped.Store(true)
	_ = s.SetReadDeadline(time.Now()) // fails only if the socket is closed already
}

func (s *socket) cut() {
	resetOnClose(s.Conn, false)
	_ = s.Close()
}
