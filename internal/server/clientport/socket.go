package clientport

import (
	"net"
	"sync/atomic"
	"time"
)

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

// resetOnClose decides whether the end of nc is a reset or an orderly close. A
// client's socket is set to reset, which is what the kernel then does if the
// process dies, and is set back before the broker closes it itself. Java 4.x
// retries a send at once after a reset. After an orderly close it waits out all
// the time it had for retries, and the send fails.
func resetOnClose(nc net.Conn, reset bool) {
	if tcp, ok := nc.(*net.TCPConn); ok {
		seconds := -1
		if reset {
			seconds = 0
		}
		_ = tcp.SetLinger(seconds) // fails only if the socket is closed already
	}
}
