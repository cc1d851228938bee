package ha

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"dlnode/internal/base/proof"
	"dlnode/internal/base/wire"
)

// A master with access control puts a nonce in its greeting. A slave answers that with a frame
// at posProof, and gets the master's proof or its refusal. An end that proves nothing, as a Java
// slave cannot, is admitted only from a whitelisted address. admitMaster has the one exception.

// admitSlave sends a greeting, and returns the frame that says what the slave has come for.
func admitSlave(c timedConn, in io.Reader, g greeting) (kind int64, body []byte, err error) {
	g.nonce = c.Nonce
	opening := g.frame()
	if _, err := c.Write(opening); err != nil {
		return 0, nil, err
	}
	// Heartbeats alone must not let a stranger keep one of the port's connections.
	overdue := time.AfterFunc(c.limit, func() { _ = c.Close() })
	kind, body, err = readExtension(in, maxIntroduction)
	if overdue.Stop(); err != nil {
		return 0, nil, err
	}
	if kind != posProof {
		return kind, body, c.Admit(proof.Slave, "", "")
	}
	r := wire.NewReader(body)
	challenge := proof.Challenge(opening[headerSize:], r.Text())
	if err := c.Admit(proof.Slave, challenge, r.Text()); err != nil {
		_, _ = c.Write(answerFrame(nil, err)) // it is closed either way
		return 0, nil, err
	}
	if _, err := c.Write(answerFrame([]byte(c.Prove(proof.Master, challenge)), nil)); err != nil {
		return 0, nil, err
	}
	return readExtension(in, maxIntroduction)
}

var errRefused = errors.New("the master refuses this slave")

// connect wraps a new connection, in either direction.
func (e *endpoint) connect(socket net.Conn) timedConn {
	return timedConn{proof.NewConn(socket, e.opts.NodeKeys), e.opts.Housekeeping}
}

// admitMaster reads the first frame of a link that began with reportNothing, and leaves it to be read again.
//
// A Java master can prove nothing, and is followed all the same. But anyone can pose as one,
// so a slave whose log came from a dlnode takes a Java master only from a whitelisted address.
func (e *endpoint) admitMaster(l *link) error {
	first, err := l.next()
	if l.unread = true; err != nil {
		return err
	}
	if first.pos != posGreeting {
		if e.pairState().Lineage == "" {
			return nil
		}
		return l.conn.Admit(proof.Master, "", "")
	}
	g, err := parseGreeting(first.data)
	switch {
	case err != nil:
		return err
	case g.name != e.opts.Name:
		return wrongMaster(fmt.Sprintf("its brokerClusterName/brokerName is %q, and this slave's is %q", g.name, e.opts.Name))
	case g.nonce == "":
		return l.conn.Admit(proof.Master, "", "")
	}
	challenge := proof.Challenge(first.data, l.conn.Nonce)
	if err := l.write(appendFrame(posProof, wire.AppendBytes(wire.AppendBytes(nil, l.conn.Nonce), l.conn.Prove(proof.Slave, challenge)))); err != nil {
		return err
	}
	_, body, err := readExtension(l.in, maxIntroduction)
	if err != nil {
		return err
	}
	answer, err := parseAnswer(body)
	if err != nil {
		return fmt.Errorf("%w: %w", errRefused, err)
	}
	return l.conn.Admit(proof.Master, challenge, string(answer))
}

// logUnproved logs an end that was not admitted, at most once a second. It reports whether cause is about one.
func (e *endpoint) logUnproved(cause error) bool {
	if !errors.Is(cause, proof.ErrUnproved) {
		return false
	}
	if now := time.Now().Unix(); e.unprovedLogged.Swap(now) != now {
		e.opts.Logger.Warn("refused a connection to the HA port", "cause", cause)
	}
	return true
}
