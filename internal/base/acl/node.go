package acl

import (
	"slices"
	"strings"

	"dlnode/internal/base/proof"
)

// nodeSecrets are those that make a node. A node is given every message, so each is known
// only to someone who may read them all anyway: the secret of an admin that is denied no
// topic, or the secrets of all accounts together.
func (r *Rules) nodeSecrets() (secrets []string) {
	var all []string
	for _, a := range r.ordered {
		if all = append(all, a.secret); a.admin && (a.ReadsAll() == nil || len(r.ordered) == 1) {
			secrets = append(secrets, a.secret)
		}
	}
	slices.Sort(all)
	if all = slices.Compact(all); len(all) > 1 {
		secrets = slices.Insert(secrets, 0, strings.Join(all, "\x00"))
	}
	return secrets
}

// NodeKeys returns what nodes prove themselves with, on every port. The global whitelist needs no proof.
func (r *Rules) NodeKeys() *proof.Keys { return &r.nodeKeys }

// KnowsNodes reports whether these rules have any way to tell a node from a client.
func (r *Rules) KnowsNodes() bool { return len(r.nodeKeys.Secrets) > 0 || len(r.white) > 0 }

// Sign signs a node's request to a Java broker: as the first admin, or else as the first account.
func (r *Rules) Sign(req Request) {
	if len(r.ordered) > 0 {
		a := r.ordered[max(slices.IndexFunc(r.ordered, func(a *Account) bool { return a.admin }), 0)]
		Sign(req, a.key, a.secret)
	}
}
