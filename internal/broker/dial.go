package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"time"

	"dlnode/internal/base/certs"
	"dlnode/internal/base/proof"
	"dlnode/internal/server/remoting"
)

// peerProtocol is how a node asks the client port for TLS between peers.
const peerProtocol = "dlnode-peer"

// remote is a kind of server that a node makes requests of.
type remote int

const (
	// nameServer gets no signature: it checks none, and could replay one to a broker.
	nameServer remote = iota
	javaBroker
	otherNode
)

// dial connects with the TLS and the identity that such a server needs. Requests then need nothing more.
func (b *Broker) dial(ctx context.Context, addr string, to remote) (*remoting.Client, error) {
	s := &b.opts.Security
	if to == otherNode {
		return s.dialNode(ctx, addr, nil, b.notBelieved)
	}
	nc, err := certs.Dial(ctx, addr, s.ClientTLS)
	if err != nil {
		return nil, err
	}
	client := remoting.NewClient(nc, nil)
	if to == javaBroker && s.Rules != nil {
		client.Sign = func(req *remoting.Command) { s.Rules().Sign(req) }
	}
	return client, nil
}

func (b *Broker) notBelieved(addr string, why error) {
	b.complain("another node does not take this one for a node, and serves it only its clients' signed requests", "node", addr, "why", why)
}

// DialNode connects to a node of the same group, as one of its nodes.
func (s *Security) DialNode(ctx context.Context, addr string) (*remoting.Client, error) {
	return s.dialNode(ctx, addr, nil, func(string, error) {}) // its requests will be refused
}

// dialLimit is how long the leader may take to be reached before it is looked for again.
func (s *Security) dialLimit() time.Duration {
	if s.knowsNodes() || s.ForwardTLS != nil {
		return 2 * dialLimit
	}
	return dialLimit
}

func (s *Security) dialNode(ctx context.Context, addr string, onRequest func(*remoting.Command), refused func(addr string, why error)) (*remoting.Client, error) {
	source := s.ForwardTLS
	if s.PeerTLS != nil {
		source = func() *tls.Config {
			config := s.PeerTLS().Clone()
			config.NextProtos = []string{peerProtocol}
			return config
		}
	}
	connect := func() (*remoting.Client, error) {
		nc, err := certs.Dial(ctx, addr, source)
		if err != nil {
			return nil, err
		}
		return remoting.NewClient(nc, onRequest), nil
	}
	client, err := connect()
	if err != nil || s.Rules == nil || s.PeerTLS != nil {
		return client, err
	}
	req := &remoting.Command{Code: remoting.ProveNode}
	resp, err := client.Call(ctx, req)
	if err == nil && resp.Get("challenge") != "" {
		req.Add("answer", s.Rules().NodeKeys().Prove(proof.Forwarder, proof.Challenge([]byte(addr), resp.Get("challenge"))))
		resp, err = client.Call(ctx, req)
	}
	switch {
	case err != nil:
		client.Close()
		return nil, err
	case resp.Code == remoting.NotSupported: // a release without access control, which takes a Forward only as the first request
		client.Close()
		return connect()
	case resp.Code != remoting.Success:
		refused(addr, errors.New(resp.Remark))
	}
	return client, nil
}
