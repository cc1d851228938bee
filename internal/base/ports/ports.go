// Package ports reserves loopback TCP ports for nodes that are killed and
// started again on the same address.
//
// Asking the kernel for port 0 does not do: while the node is down, any
// outgoing connection may be given its port, even one that is dialling that
// very port. So ports come from below the ephemeral range. The reservation is
// a UDP socket on the same number, which every process that uses this package
// respects and which ends with its holder.
package ports

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strconv"
	"syscall"
)

// Ephemeral ports start at 32768 on Linux and at 49152 on macOS and the BSDs.
const (
	first = 20000
	limit = 32768
	tries = 200
)

// A Set holds reservations until it is closed. The zero value is empty.
type Set struct {
	held []net.PacketConn
}

// Reserve returns a free loopback address.
func (s *Set) Reserve() (addr string, err error) {
	for range tries {
		addr = net.JoinHostPort("127.0.0.1", strconv.Itoa(first+rand.IntN(limit-first)))
		if err = s.Claim(addr); err == nil {
			return addr, nil
		}
	}
	return "", fmt.Errorf("no free port in %d tries: %w", tries, err)
}

// Claim reserves addr, unless it is reserved already or has a listener.
func (s *Set) Claim(addr string) error {
	lock, err := net.ListenPacket("udp", addr)
	if err != nil {
		return err
	}
	if err := probe(lock.LocalAddr().(*net.UDPAddr).AddrPort()); err != nil {
		return errors.Join(&net.OpError{Op: "listen", Net: "tcp", Addr: lock.LocalAddr(), Err: err}, lock.Close())
	}
	s.held = append(s.held, lock)
	return nil
}

// probe fails if addr has a listener. It binds and does not listen: a child that
// is forked meanwhile keeps the socket until its exec, and must not block the port.
func probe(addr netip.AddrPort) error {
	family, at := syscall.AF_INET6, syscall.Sockaddr(&syscall.SockaddrInet6{Addr: addr.Addr().As16(), Port: int(addr.Port())})
	if ip := addr.Addr().Unmap(); ip.Is4() {
		family, at = syscall.AF_INET, &syscall.SockaddrInet4{Addr: ip.As4(), Port: int(addr.Port())}
	}
	fd, err := syscall.Socket(family, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	syscall.CloseOnExec(fd)
	return errors.Join(syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1), syscall.Bind(fd, at), syscall.Close(fd))
}

// Close gives up every reservation.
func (s *Set) Close() error {
	var err error
	for _, lock := range s.held {
		err = errors.Join(err, lock.Close())
	}
	s.held = nil
	return err
}
