package acl

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"

	"dlnode/internal/remoting"
)

// A node shows that it is one by answering a challenge with what no ordinary
// client has: an admin's secret, or the secrets of all accounts together. A
// signature would not do, since one that is overheard fits any request code.

// maxProofs bounds the answer to a challenge. Any one of its proofs will do, so
// nodes stay in touch while their files are changed one after another.
const maxProofs = 8

func (r *Rules) nodeSecrets() (secrets []string) {
	var all []string
	for _, a := range r.ordered {
		if all = append(all, a.secret); a.admin {
			secrets = append(secrets, a.secret)
		}
	}
	slices.Sort(all)
	if all = slices.Compact(all); len(all) > 1 {
		secrets = slices.Insert(secrets, 0, strings.Join(all, "\x00"))
	}
	return secrets
}

func proof(secret, challenge string) string {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte("dlnode node\x00" + challenge))
	return hex.EncodeToString(mac.Sum(nil))
}

// Prove answers another node's challenge.
func (r *Rules) Prove(challenge string) string {
	var proofs []string
	for _, secret := range r.secrets[:min(len(r.secrets), maxProofs)] {
		proofs = append(proofs, proof(secret, challenge))
	}
	return strings.Join(proofs, ",")
}

// IsNode judges an answer to a challenge. From the global whitelist any will do.
func (r *Rules) IsNode(addr netip.Addr, challenge, answer string) bool {
	if r.white.has(addr) {
		return true
	}
	proofs := strings.SplitN(answer, ",", maxProofs)
	return slices.ContainsFunc(r.secrets, func(secret string) bool {
		want := []byte(proof(secret, challenge))
		return slices.ContainsFunc(proofs, func(given string) bool { return hmac.Equal(want, []byte(given)) })
	})
}

// KnowsNodes reports whether these rules have any way to tell a node from a client.
func (r *Rules) KnowsNodes() bool { return len(r.secrets) > 0 || len(r.white) > 0 }

// Sign signs a node's request to a Java broker: as the first admin, or else as the first account.
func (r *Rules) Sign(req *remoting.Command) {
	if len(r.ordered) > 0 {
		a := r.ordered[max(slices.IndexFunc(r.ordered, func(a *Account) bool { return a.admin }), 0)]
		Sign(req, a.key, a.secret)
	}
}
