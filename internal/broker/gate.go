package broker

import (
	"container/list"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"dlnode/internal/base/certs"
	"dlnode/internal/server/remoting"
)

const (
	defaultMaxConnections = 50_000
	// maxWaiting bounds the connections beyond the limit, which stay only to be
	// told so, or to show that they are a node's. A newer one pushes out the oldest.
	maxWaiting = 256
	// waitingLimit is how long they stay. Stock clients give a request 3 s.
	waitingLimit = 3 * time.Second
	// strangerHeader bounds a header until access control has let a request through.
	strangerHeader = 256 << 10
	// tlsHandshake is the first byte of TLS. No frame is long enough to start with it.
	tlsHandshake = 0x16
)

var errNeedsTLS = refuse(remoting.SystemError, "this broker takes only TLS connections: its tls.server.mode is enforcing")

// seat is what a connection counts as.
type seat int

const (
	waitingSeat seat = iota
	clientSeat
	nodeSeat
)

// seats counts connections. Nodes have their own count, so clients cannot lock them out.
type seats struct {
	limits [3]int

	mu      sync.Mutex
	taken   [3]int
	waiting list.List // of *conn, the oldest first
}

// setLimits leaves the store a fifth of the process's descriptors. A follower needs
// two for each client, and a leader one for its own and one for each of its followers'.
func (b *Broker) setLimits() {
	const followers = 8
	var files syscall.Rlimit
	room := math.MaxInt32
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		room = int(min(files.Cur, math.MaxInt32)) / 5 * 2
	}
	wanted := b.opts.MaxConnections
	if wanted > room {
		b.log.Warn("the limit on open files allows fewer connections than maxConnections", "connections", room)
	} else if wanted == 0 {
		wanted = defaultMaxConnections
	}
	b.seats.limits = [3]int{min(maxWaiting, room/8+1), min(wanted, room), min(followers*(wanted+1), room)}
}

// enter seats a new connection as a client, or lets it wait.
func (s *seats) enter(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.moveLocked(c, clientSeat) {
		return
	}
	if s.waiting.Len() == s.limits[waitingSeat] {
		s.waiting.Remove(s.waiting.Front()).(*conn).socket.cut()
	}
	c.gate.place = s.waiting.PushBack(c)
	c.gate.barred.Store(true)
}

func (s *seats) move(c *conn, to seat) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.moveLocked(c, to)
}

// moveLocked always lets a connection go to waitingSeat, which is how it leaves.
func (s *seats) moveLocked(c *conn, to seat) bool {
	g := &c.gate
	if to != waitingSeat && s.taken[to] >= s.limits[to] {
		return false
	}
	if g.place != nil {
		s.waiting.Remove(g.place) // does nothing if it was pushed out
	}
	s.taken[g.seat]--
	s.taken[to]++
	g.seat, g.place = to, nil
	return true
}

func (s *seats) full() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.taken[clientSeat] >= s.limits[clientSeat]
}

// gate is a connection's way in. Only its reader uses it, but for the parts that say otherwise.
type gate struct {
	stream  io.ReadWriter // the socket, or TLS over it
	opened  time.Time
	inClear bool // though TLS is required
	trusted bool // access control has let a request through

	seat  seat          // written under seats.mu
	place *list.Element // under seats.mu

	spoke  atomic.Bool // a whole header has arrived
	barred atomic.Bool // its requests are refused, whatever they are
}

func (g *gate) Write(p []byte) (int, error) { return g.stream.Write(p) }

func (g *gate) WriteBuffers(b *net.Buffers) error {
	if plain, ok := g.stream.(*socket); ok {
		return plain.WriteBuffers(b)
	}
	_, err := b.WriteTo(g.stream)
	return err
}

// open waits for the first byte, and does the TLS handshake if it starts one.
// Some clients connect long before they need to, so the clock starts only then.
func (c *conn) open() (*remoting.Reader, error) {
	first := make([]byte, 1)
	if _, err := io.ReadFull(c.socket, first); err != nil {
		return nil, err
	}
	c.socket.unread = first
	c.socket.hurry = time.Now().Add(c.b.opts.greetingLimit)
	s := &c.b.opts.Security
	if first[0] != tlsHandshake {
		c.gate.inClear = s.RequireTLS && !c.visiting()
	} else if err := c.handshake(s); err != nil {
		c.b.complain("a TLS handshake failed", "client", c.socket.RemoteAddr(), "error", err)
		return nil, err
	}
	r := remoting.NewReader(c.gate.stream, max(c.b.opts.MaxMessageSize, minBodyLimit))
	r.Screen = c.screen
	r.MaxHeader = func() int {
		if s.Rules != nil && !c.gate.trusted && !c.access.node.Load() {
			return strangerHeader
		}
		return remoting.MaxFrameSize
	}
	return r, nil
}

func (c *conn) handshake(s *Security) error {
	var peer bool
	stream := tls.Server(c.socket, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		switch peer = s.PeerTLS != nil && slices.Contains(hello.SupportedProtos, peerProtocol); {
		case peer:
			return certs.Mutual(s.PeerTLS()), nil
		case s.ServerTLS == nil:
			return nil, errors.New("tls.server.mode is disabled")
		}
		return s.ServerTLS(), nil
	}})
	if err := stream.Handshake(); err != nil {
		return err
	}
	c.gate.stream = stream
	c.access.node.Store(peer)
	c.socket.hurry = time.Time{} // it may be idle again
	return nil
}

// errUnanswered refuses a request without a word.
var errUnanswered = errors.New("unanswered")

// screen judges a frame by its header, before its body takes any memory.
func (c *conn) screen(req *remoting.Command, bodySize int) error {
	g := &c.gate
	if !g.spoke.Load() {
		g.spoke.Store(true)
		c.socket.hurry = time.Time{}
	}
	if req.Flag&remoting.FlagResponse != 0 {
		if c.b.opts.Security.Rules != nil && !g.trusted && !c.access.node.Load() { // it was never called
			return errUnanswered
		}
		return nil
	}
	err := c.takeSeat(req)
	if barred := err != nil || g.seat == waitingSeat; barred != g.barred.Load() {
		g.barred.Store(barred)
	}
	if err == nil {
		err = c.screenAccess(req, bodySize)
	}
	if err == nil {
		return nil
	}
	if req.Code == remoting.Forward {
		c.access.relayed.Store(true)
	}
	c.logRefusal(req.Code, failure(err))
	if g.barred.Load() && !req.Sender.IsCpp() && (req.Code == remoting.QueryConsumerOffset || req.Code == remoting.GetConsumerList) {
		return errUnanswered // clients take an error to these for a fact
	}
	return err
}

func (c *conn) takeSeat(req *remoting.Command) error {
	g, seats := &c.gate, &c.b.seats
	claims := !c.b.opts.Security.knowsNodes() && rules[req.Code].who == nodes
	switch {
	case g.inClear:
		return errNeedsTLS
	case g.seat != nodeSeat && (claims || c.access.node.Load()) && seats.move(c, nodeSeat):
	case g.seat != waitingSeat, req.Code == remoting.ProveNode, seats.move(c, clientSeat):
	default:
		return refuse(remoting.SystemBusy, "too many connections: this node takes %d (maxConnections)", seats.limits[clientSeat])
	}
	return nil
}

// sweepGates closes the connections that have been refused, and while there is no
// room also those that have not said anything.
func (b *Broker) sweepGates(now time.Time) {
	full := b.seats.full()
	for _, c := range b.connections() {
		g := &c.gate
		if age := now.Sub(g.opened); g.barred.Load() && age > waitingLimit || full && !g.spoke.Load() && age > b.opts.greetingLimit {
			c.socket.cut()
		}
	}
}
