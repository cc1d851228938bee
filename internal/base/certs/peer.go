// Package certs loads certificates, and makes TLS connections from them.
package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
)

// A Source gives the settings for the next connection, so that certificates can
// change while a node runs. A nil Source means no TLS.
type Source = func() *tls.Config

// ErrHandshake marks a connection that was made, but on which TLS could not be set up.
var ErrHandshake = errors.New("TLS handshake")

// Dial connects, and completes the handshake before ctx ends. An error of the
// connection itself, such as a refused port, is returned as it is.
func Dial(ctx context.Context, addr string, source Source) (net.Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil || source == nil {
		return socket, err
	}
	config := source().Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(addr) // it was dialled
	}
	c := conn{tls.Client(socket, config)}
	if err := c.HandshakeContext(ctx); err != nil {
		_ = c.Close() // the handshake's error says more
		return nil, fmt.Errorf("%w with %s: %w", ErrHandshake, addr, err)
	}
	return c, nil
}

// Mutual returns the server's side of a peer's settings: it takes only clients
// whose certificates are signed by ClientCAs, or failing that by RootCAs.
func Mutual(peer *tls.Config) *tls.Config {
	config := peer.Clone()
	config.ClientAuth, config.SessionTicketsDisabled = tls.RequireAndVerifyClientCert, true
	if config.ClientCAs == nil {
		config.ClientCAs = config.RootCAs
	}
	return config
}

// Listen opens a port for peers. A handshake happens in the first read, under its deadline.
func Listen(addr string, source Source) (net.Listener, error) {
	ln, err := net.Listen("tcp", addr)
	if err != nil || source == nil {
		return ln, err
	}
	return listener{ln, source}, nil
}

type listener struct {
	net.Listener
	source Source
}

func (l listener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return conn{tls.Server(socket, Mutual(l.source()))}, nil
}

// conn closes at once. TLS's goodbye waits up to 5 s for a peer that does not
// read, and every protocol here notices a cut frame by itself.
type conn struct{ *tls.Conn }

func (c conn) Close() error { return c.NetConn().Close() }
