package broker

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"dlnode/internal/base/acl"
	"dlnode/internal/base/certs"
	"dlnode/internal/base/proof"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// Every node that a request passes judges it by its own rules: a follower
// forwards a client's signature, and names the client's address. Only a
// connection that has proved to be a node's is believed about that address, or
// may make requests that no client signed.

const (
	// ownRemark starts the remark of a request that a follower makes for a client
	// whom it has checked. The access key of the client's heartbeats follows.
	ownRemark = "node "
	// maxGrants bounds what is remembered of a connection. One with more is closed at any change of rules.
	maxGrants = 4096
)

// Security says who may use the client port, and how a node dials others. The zero value lets anyone.
type Security struct {
	Rules      func() *acl.Rules // nil without access control
	ServerTLS  certs.Source      // offered to clients
	RequireTLS bool
	PeerTLS    certs.Source // to and from other nodes
	ForwardTLS certs.Source // to other nodes, without PeerTLS
	ClientTLS  certs.Source // to name servers and Java brokers
}

// Exposes reports whether other machines could use a TCP port at addr without showing anything.
func (s *Security) Exposes(addr net.Addr) bool {
	return s.Rules == nil && !addr.(*net.TCPAddr).IP.IsLoopback()
}

// NodeKeys returns what replicas prove themselves with. It is nil without access
// control, and with PeerTLS, whose certificates are proof enough.
func (s *Security) NodeKeys() proof.Source {
	if s.Rules == nil || s.PeerTLS != nil {
		return nil
	}
	return func() *proof.Keys { return s.Rules().NodeKeys() }
}

// knowsNodes reports whether nodes can be told from clients.
func (s *Security) knowsNodes() bool { return s.Rules != nil || s.PeerTLS != nil }

// access is what a connection has shown, and has been allowed.
type access struct {
	node atomic.Bool
	// relayed is set once it has claimed to forward and was refused. Its
	// address is then not its clients', so no whitelist applies.
	relayed   atomic.Bool
	challenge string
	rights    []acl.Right // the reader's scratch space

	mu       sync.Mutex
	judged   *acl.Rules // under which all below holds, or nil if there is no one such
	grants   map[grant]struct{}
	overflow bool
	proof    func(*acl.Rules) bool // of being a node
	member   acl.Caller            // who sent the last heartbeat
}

type grant struct {
	caller acl.Caller
	right  acl.Right // zero for being let in at all
}

// denied has RocketMQ's code for it.
func denied(why error) error { return refuse(remoting.SystemError, "access denied: %v", why) }

var errNotNode = errors.New("only the nodes of this group may make that request")

// clientAddr is the address that whitelists are held against.
func (c *conn) clientAddr() netip.Addr {
	if c.access.relayed.Load() || c.bornHost == visitorHost {
		return netip.Addr{}
	}
	return c.bornHost.Addr()
}

// isOwn reports whether a request is another node's own, and not one of its clients'.
func (c *conn) isOwn(req *remoting.Command) bool {
	return c.access.node.Load() && !c.access.relayed.Load() && (!c.forwarded || strings.HasPrefix(req.Remark, ownRemark))
}

// screenAccess refuses what a request's header is enough to refuse.
func (c *conn) screenAccess(req *remoting.Command, bodySize int) error {
	s := &c.b.opts.Security
	switch who := rules[req.Code].who; {
	case !s.knowsNodes():
	case who == nodes && !c.access.node.Load():
		return denied(errNotNode)
	case s.Rules == nil, c.isOwn(req), who == nodes, who == anyone && bodySize == 0:
	default:
		if err := s.Rules().Screen(req, c.clientAddr()); err != nil {
			return denied(err)
		}
	}
	return nil
}

// authorize holds a request that has passed screenAccess to its rule.
func (c *conn) authorize(req *remoting.Command) error {
	if c.b.opts.Security.Rules == nil {
		return nil
	}
	current, r := c.b.opts.Security.Rules(), rules[req.Code]
	switch {
	case r.who == nobody:
		return denied(fmt.Errorf("request code %d has no rule", req.Code))
	case r.who == anyone, req.Code == remoting.Forward:
		return nil
	case c.isOwn(req):
		if req.Code == remoting.Heartbeat {
			c.access.setMember(current.Vouched(strings.TrimPrefix(req.Remark, ownRemark), c.clientAddr()))
		}
		return nil
	}
	caller, account, err := current.Identify(req, c.clientAddr())
	switch {
	case err != nil:
		return denied(err)
	case r.who == nodes: // it came through a follower, from a client
		return denied(errNotNode)
	case (r.who == admins || r.who == fullAdmins) && account.Admin() != nil:
		return denied(account.Admin())
	case r.who == fullAdmins && account.ReadsAll() != nil:
		return denied(account.ReadsAll())
	}
	rights := c.access.rights[:0]
	if r.needs != nil && (r.who != operators || account.Admin() != nil) {
		if rights, err = r.needs(c.b, req, rights); err != nil {
			return err
		}
	}
	for _, right := range rights {
		err = cmp.Or(err, holds(account, right))
	}
	if err != nil {
		return denied(err)
	}
	if r.lasting {
		c.access.remember(current, caller, rights)
	}
	if req.Code == remoting.Heartbeat {
		c.access.setMember(caller)
	}
	if len(rights) <= 2 {
		clear(rights)
		c.access.rights = rights
	}
	c.gate.trusted = true
	return nil
}

// holds keeps the broker's own topics, which have every topic's messages, for admins.
func holds(account *acl.Account, right acl.Right) error {
	if !right.Group && reserved(right.Name) && right.Name != templateTopic {
		return account.Admin()
	}
	return account.May(right)
}

// checkHalf holds the end of a transaction to the right to send its half. It needs a
// leader that is current, lest a half that it has yet to see be ended unchecked.
func (c *conn) checkHalf(req *remoting.Command, pos int64) error {
	records, err := c.b.store.Lookup(pos)
	if errors.Is(err, store.ErrNotFound) {
		if c.b.store.ConfirmLeader(c.b.ctx) != nil {
			return store.ErrNotLeader
		}
		records, err = c.b.store.Lookup(pos)
	}
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrCorrupt) {
		return refuse(remoting.SystemError, "%v", err)
	} else if err != nil {
		return err
	}
	return c.checkRecord(req, records, func(sender viewer, m *store.Message) error {
		if !sender.holds(acl.Topic(boundFor(m), acl.Pub)) {
			return errors.New("the message's topic needs PUB permission") // which topic is not theirs to know
		}
		return nil
	})
}

// memberSends reports whether the client whose heartbeats come on c may send to any topic.
func (c *conn) memberSends() bool { return c.member().has((*acl.Account).Sends) }

func (a *access) setMember(caller acl.Caller) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.member = caller
}

func (a *access) lastMember() acl.Caller {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.member
}

// own marks a request that this follower makes on a client's behalf.
func (c *conn) own(req *remoting.Command) *remoting.Command {
	if req.Remark = ""; c.b.opts.Security.Rules != nil {
		req.Remark = ownRemark + c.access.lastMember().AccessKey()
	}
	return req
}

func (a *access) remember(under *acl.Rules, caller acl.Caller, rights []acl.Right) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.judged != under {
		a.judged = nil
	}
	if a.grants == nil {
		a.grants = map[grant]struct{}{}
	}
	add := func(right acl.Right) {
		if _, known := a.grants[grant{caller, right}]; known {
			return
		}
		if a.overflow = a.overflow || len(a.grants) == maxGrants || len(right.Name) > maxGroupName; !a.overflow {
			right.Name = strings.Clone(right.Name)
			a.grants[grant{caller, right}] = struct{}{}
		}
	}
	if len(rights) == 0 {
		add(acl.Right{})
	}
	for _, right := range rights {
		add(right)
	}
}

// lost returns something lasting that the connection was allowed, and would not be under these rules.
func (a *access) lost(current *acl.Rules, changed bool) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.judged == current {
		return nil
	}
	a.judged = current
	if a.overflow && changed {
		return errors.New("it has used too many topics and groups to check")
	}
	if a.proof != nil && !a.proof(current) {
		return errors.New("its proof of being a node no longer holds")
	}
	for g := range a.grants {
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

// revoke closes the connections that have lost a right, which ends their parked
// pulls and memberships. last is what the previous call was told.
func (b *Broker) revoke(last **acl.Rules) {
	if b.opts.Security.Rules == nil {
		return
	}
	current := b.opts.Security.Rules()
	for _, c := range b.connections() {
		if err := c.access.lost(current, current != *last); err != nil {
			b.log.Warn("closing a connection that has lost a right", "client", c.socket.RemoteAddr(), "why", err)
			c.socket.cut()
		}
	}
	*last = current
}

func init() { serve(map[int32]handler{remoting.ProveNode: (*conn).proveNode}) }

// proveNode gives a challenge, and then takes its answer. A node that needs no proof gives none.
func (c *conn) proveNode(req *remoting.Command) error {
	s, a, resp := &c.b.opts.Security, &c.access, new(remoting.Command)
	switch {
	case c.greeted:
		return errors.New("a node must prove itself before any other request")
	case s.Rules == nil || a.node.Load():
	case s.PeerTLS != nil:
		return denied(errors.New("nodes need a certificate for peers (tls.peer.certPath)"))
	case a.challenge == "":
		a.challenge = rand.Text()
		resp.Add("challenge", a.challenge)
	default:
		addr, challenge, answer := c.bornHost.Addr(), a.challenge, strings.Clone(req.Get("answer"))
		// The proof covers the address that was dialled. Whoever takes a dead node's address cannot pass it on to a live one.
		own := []string{c.b.opts.Advertise, c.socket.LocalAddr().String()}
		proved := func(r *acl.Rules) bool {
			return slices.ContainsFunc(own, func(dialled string) bool {
				return r.NodeKeys().Accepts(addr, proof.Forwarder, proof.Challenge([]byte(dialled), challenge), answer)
			})
		}
		if a.challenge = ""; !proved(s.Rules()) {
			return denied(errors.New("the two nodes' ACL files share no secret key of an admin with SUB on every topic, and this node's does not whitelist the other"))
		}
		a.mu.Lock()
		a.proof, a.judged = proved, nil
		a.mu.Unlock()
		a.node.Store(true)
	}
	c.reply(callerOf(req), resp)
	return nil
}
