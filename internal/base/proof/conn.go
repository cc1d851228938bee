package proof

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"sync/atomic"
)

// ErrUnproved is in every error of Conn.Admit.
var ErrUnproved = errors.New("has not proved to be a node")

var errRevoked = errors.New("the ACL rules have changed, and the other end has to prove itself again")

// Conn is a connection between replicas, on which both ends prove themselves:
//
//  1. One end sends its protocol's opening message, with its Nonce in it.
//  2. The other sends its own Nonce. The two make the Challenge.
//  3. The end that dialled sends its proof. The listener sends its own only once it has
//     admitted the dialler, so that a stranger gets nothing to guess secrets against.
//
// Once the keys have changed so that Admit would refuse the other end, reads and writes fail.
type Conn struct {
	net.Conn
	// Nonce is empty without access control.
	Nonce string

	keys     Source
	admitted atomic.Pointer[admission]
}

// admission is what the other end showed, and the latest keys that accept it.
type admission struct {
	role              Role
	challenge, answer string
	under             *Keys
}

// NewConn takes a connection on which nothing has been proved yet.
func NewConn(socket net.Conn, keys Source) *Conn {
	c := &Conn{Conn: socket, keys: keys}
	if keys != nil {
		c.Nonce = rand.Text()
	}
	return c
}

// Challenge joins a message of the handshake and a text with a nonce, for a proof to cover both.
// The message says which node is meant, so a proof that is passed on to another is refused.
func Challenge(message []byte, fresh string) string {
	return strconv.Itoa(len(message)) + ":" + string(message) + fresh
}

// Prove returns this end's answer, which is empty without access control.
func (c *Conn) Prove(role Role, challenge string) string {
	if c.keys == nil {
		return ""
	}
	return c.keys().Prove(role, challenge)
}

// Admit judges the other end by its answer, which is empty if it gave none.
func (c *Conn) Admit(role Role, challenge, answer string) error {
	if c.keys == nil {
		return nil
	}
	switch keys, addr := c.keys(), c.remoteIP(); {
	case keys.Accepts(addr, role, challenge, answer):
		c.admitted.Store(&admission{role, challenge, answer, keys})
		return nil
	case answer == "":
		return fmt.Errorf("%s %w: turn ACL on there, with the same ACL file; "+
			"or, for a Java broker, add that address to globalWhiteRemoteAddresses", addr, ErrUnproved)
	default:
		return fmt.Errorf("%s %w: give both nodes' ACL files an admin account with the same secret key, and with SUB on every topic", addr, ErrUnproved)
	}
}

func (c *Conn) remoteIP() netip.Addr {
	tcp, _ := c.RemoteAddr().(*net.TCPAddr)
	return tcp.AddrPort().Addr().Unmap()
}

// Read checks the keys after it has waited, so it never returns what came after a change.
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if revoked := c.recheck("read"); revoked != nil {
		return 0, revoked
	}
	return n, err
}

func (c *Conn) Write(p []byte) (int, error) {
	if err := c.recheck("write"); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

// recheck fails as a broken connection does, since the remedy is the same: to dial again.
func (c *Conn) recheck(op string) error {
	if a := c.admitted.Load(); a != nil && a.under != c.keys() && c.Admit(a.role, a.challenge, a.answer) != nil {
		return &net.OpError{Op: op, Net: "tcp", Addr: c.RemoteAddr(), Err: errRevoked}
	}
	return nil
}
