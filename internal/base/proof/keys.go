// Package proof lets the nodes of a group or pair tell each other from strangers.
//
// A node answers a challenge with an HMAC under a secret that no ordinary client has.
// The challenge is fresh and the HMAC also covers a Role, so an answer that is
// overheard is good for no other connection, port or direction.
//
// The proof opens a connection, and does not protect what follows. That takes TLS.
package proof

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"
)

// Role is the port and the end of the connection that a proof is made for.
type Role string

// The roles. Their text is part of the protocol.
const (
	Forwarder    Role = "node" // dials the client port
	PeerDialer   Role = "peer dialer"
	PeerListener Role = "peer listener"
	Slave        Role = "slave"
	Master       Role = "master"
)

// maxProofs bounds the answer to a challenge. Any one of its proofs will do, so
// nodes stay in touch while their secrets are changed one node after another.
const maxProofs = 8

// Keys are what makes a node. They never change once they are made.
type Keys struct {
	Secrets []string
	// Whitelisted reports whether an address needs no proof.
	Whitelisted func(netip.Addr) bool
}

// A Source gives the keys of the moment: another pointer after each change.
// A nil Source means that access control is off, and anyone is taken for a node.
type Source = func() *Keys

func sign(secret string, role Role, challenge string) string {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte("dlnode " + string(role) + "\x00" + challenge))
	return hex.EncodeToString(mac.Sum(nil))
}

// Prove answers another node's challenge.
func (k *Keys) Prove(role Role, challenge string) string {
	var proofs []string
	for _, secret := range k.Secrets[:min(len(k.Secrets), maxProofs)] {
		proofs = append(proofs, sign(secret, role, challenge))
	}
	return strings.Join(proofs, ",")
}

// Accepts judges an answer that came from addr. From a whitelisted address any will do.
func (k *Keys) Accepts(addr netip.Addr, role Role, challenge, answer string) bool {
	if k.Whitelisted(addr) {
		return true
	}
	proofs := strings.SplitN(answer, ",", maxProofs)
	return slices.ContainsFunc(k.Secrets, func(secret string) bool {
		want := []byte(sign(secret, role, challenge))
		return slices.ContainsFunc(proofs, func(given string) bool { return hmac.Equal(want, []byte(given)) })
	})
}
