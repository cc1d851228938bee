package transport

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"

	"dlnode/internal/base/proof"
	"dlnode/internal/base/testutil"
)

// withSecret turns access control on, with no whitelist.
func (f *fake) withSecret(secret string) *proof.Keys {
	keys := &proof.Keys{Secrets: []string{secret}, Whitelisted: func(netip.Addr) bool { return false }}
	f.opts.NodeKeys = func() *proof.Keys { return keys }
	return keys
}

func TestEachEndRefusesOneWithoutTheSecret(t *testing.T) {
	for _, c := range []struct{ dialer, listener, want string }{
		{"same", "same", ""},
		{"one", "another", "peer refused"},
		{"", "one", "peer refused"},
		{"one", "", "turn ACL on there"},
	} {
		a, b := newPair(t)
		for f, secret := range map[*fake]string{a: c.dialer, b: c.listener} {
			if secret != "" {
				f.withSecret(secret)
			}
			f.open(t)
		}
		_, err := a.probe(t.Context(), a.peers["b"])
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestAProofFitsOneConnectionAndOneRole(t *testing.T) {
	a, b := newPair(t)
	keys := b.withSecret("secret")
	a.open(t)
	b.open(t)
	h := a.newHello("b")
	h.nonce = "always the same"
	try := func(answer func(challenge string) string) error {
		socket, err := net.Dial("tcp", b.opts.Peers["b"])
		testutil.Must(t, err)
		defer func() { _ = socket.Close() }()
		c := newConn(proof.NewConn(socket, nil), true)
		testutil.Must(t, c.send(h.appendTo(c.begin(kindHello))))
		nonce, err := c.receiveProof()
		testutil.Must(t, err)
		testutil.Must(t, c.sendProof(answer(proof.Challenge(h.appendTo(nil), nonce))))
		_, err = c.receiveProof()
		return err
	}
	var overheard string
	testutil.Must(t, try(func(challenge string) string {
		overheard = keys.Prove(proof.PeerDialer, challenge)
		return overheard
	}))
	if try(func(string) string { return overheard }) == nil {
		t.Error("a proof was taken a second time")
	}
	for _, role := range []proof.Role{proof.Forwarder, proof.PeerListener, proof.Slave, proof.Master} {
		if try(func(challenge string) string { return keys.Prove(role, challenge) }) == nil {
			t.Errorf("the proof of a %s was taken", role)
		}
	}
}

func TestAListenersProofCoversItsReply(t *testing.T) {
	a, b := newPair(t)
	a.withSecret("secret")
	b.withSecret("secret")
	a.open(t)
	ln, err := net.Listen("tcp", b.opts.Peers["b"])
	testutil.Must(t, err)
	defer func() { _ = ln.Close() }()
	done := make(chan error, 1)
	go func() {
		_, err := a.dial(a.peers["b"])
		done <- err
	}()
	socket, err := ln.Accept()
	testutil.Must(t, err)
	defer func() { _ = socket.Close() }()
	c := newConn(proof.NewConn(socket, b.opts.NodeKeys), false)
	_, payload, err := c.receive()
	testutil.Must(t, err)
	h, err := decodeHello(payload)
	testutil.Must(t, err)
	challenge, err := c.admitDialer(h, payload)
	testutil.Must(t, err)
	h.from, h.to, h.refusal = "b", "a", "it is of another group"
	_, err = c.proveReply(h, challenge)
	testutil.Must(t, err)
	h.refusal = ""
	testutil.Must(t, c.send(h.appendTo(c.begin(kindReply))))
	if err := testutil.Receive(t, "the dial", done); !errors.Is(err, proof.ErrUnproved) {
		t.Errorf("a reply that was changed gave %v", err)
	}
}
