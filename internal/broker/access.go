package broker

import (
	"cmp"
	"errors"
	"math"
	"strings"
	"sync"

	"dlnode/internal/base/acl"
	"dlnode/internal/broker/catalog"
	"dlnode/internal/broker/refusal"
)

// maxGrants bounds what is remembered of a client. One with more is closed at any change of rules.
const maxGrants = 4096

// Deny refuses a request for the sake of access control.
func Deny(why error) error {
	return &refusal.Error{Kind: refusal.Denied, Cause: cmp.Or(refusal.CauseOf(why), refusal.NoRight), Text: "access denied: " + why.Error()}
}

// ErrNotNode is why a client may not make a request that is for nodes.
var ErrNotNode = errors.New("only the nodes of this group may make that request")

// Audience returns who may make the request at all.
func (r *rule[Q]) Audience() Audience { return r.who }

// Admit refuses a caller who is not in an audience. It is for a request that a front end answers itself.
func (c *Client) Admit(who Caller, audience Audience) error {
	return (&rule[None]{who: audience}).Authorize(c, who, None{})
}

// Authorize refuses a request that its caller has no right to. Op.Do calls it. A front end calls it for a
// request that it could not wholly decode, since a caller without the right is not to learn what else is wrong.
func (r *rule[Q]) Authorize(c *Client, who Caller, req Q) error {
	if c.b.opts.Rules == nil || r.who == Anyone || who.Node {
		return nil
	}
	rules := c.b.opts.Rules()
	account, err := rules.Account(who.ID)
	switch {
	case err != nil:
	case r.who == Nobody, r.who == Nodes:
		err = ErrNotNode
	case r.who == Admins:
		err = account.Admin()
	case r.who == FullAdmins:
		err = cmp.Or(account.Admin(), account.ReadsAll())
	}
	rights := c.grants.scratch[:0]
	if err == nil && r.needs != nil && (r.who != Operators || account.Admin() != nil) {
		rights = r.needs(c.b, req, rights)
	}
	for _, right := range rights {
		err = cmp.Or(err, holds(account, right))
	}
	if err == nil && r.lasting {
		c.grants.remember(rules, who.ID, rights)
	}
	if clear(c.grants.scratch[:]); err != nil {
		return Deny(err)
	}
	return nil
}

// holds keeps the broker's own topics, which have every topic's messages, for admins.
func holds(account *acl.Account, right acl.Right) error {
	if !right.Group && catalog.IsReserved(right.Name) && right.Name != catalog.TemplateTopic {
		return account.Admin()
	}
	return account.May(right)
}

// grants are the lasting things that a client has been allowed.
type grants struct {
	scratch [2]acl.Right // for the rights of the request that is being made

	mu       sync.Mutex
	judged   *acl.Rules // under which all of them hold, or nil if there is no one such
	all      map[grant]struct{}
	overflow bool
}

type grant struct {
	caller acl.Caller
	right  acl.Right // zero for being let in at all
}

func (a *grants) remember(under *acl.Rules, caller acl.Caller, rights []acl.Right) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.judged != under {
		a.judged = nil
	}
	if a.all == nil {
		a.all = map[grant]struct{}{}
	}
	add := func(right acl.Right) {
		if _, known := a.all[grant{caller, right}]; known {
			return
		}
		if a.overflow = a.overflow || len(a.all) == maxGrants || len(right.Name) > math.MaxUint8; !a.overflow {
			right.Name = strings.Clone(right.Name)
			a.all[grant{caller, right}] = struct{}{}
		}
	}
	if len(rights) == 0 {
		add(acl.Right{})
	}
	for _, right := range rights {
		add(right)
	}
}

// lost returns something lasting that the client was allowed, and would not be under these rules.
func (a *grants) lost(current *acl.Rules, changed bool) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.judged == current {
		return nil
	}
	a.judged = current
	if a.overflow && changed {
		return errors.New("it has used too many topics and groups to check")
	}
	for g := range a.all {
		account, err := current.Account(g.caller)
		if err == nil && g.right != (acl.Right{}) {
			err = holds(account, g.right)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
