package dledger

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/raft"

	"dlnode/internal/base/wire"
	"dlnode/transport"
)

// config is a configuration entry. A member's address in it is its id, unless
// AddMember gave one. The group's uid and epoch follow Raft's encoding, where
// the library does not look; entry 1 has neither.
type config struct {
	index   uint64
	servers []raft.Server
	uid     string
	epoch   uint64
}

func parseConfig(index uint64, body []byte) config {
	if len(body) == 0 {
		return config{}
	}
	c := raft.DecodeConfiguration(body)
	r := wire.NewReader(body[min(len(raft.EncodeConfiguration(c)), len(body)):])
	uid, epoch := r.Text(), r.Uint()
	return config{index, c.Servers, uid[:min(len(uid), maxUID)], epoch}
}

// signConfig appends the group's identity to Raft's encoding of a configuration.
func signConfig(encoded []byte, uid string, epoch uint64) []byte {
	return wire.AppendUint(wire.AppendBytes(slices.Clip(encoded), uid), epoch)
}

func (c config) find(id string) (raft.Server, bool) {
	if i := slices.IndexFunc(c.servers, func(s raft.Server) bool { return string(s.ID) == id }); i >= 0 {
		return c.servers[i], true
	}
	return raft.Server{}, false
}

func (c config) has(id string) bool {
	_, ok := c.find(id)
	return ok
}

// ids returns the voters, and the learners if asked, in order.
func (c config) ids(learners bool) (ids []string) {
	for _, s := range c.servers {
		if learners || s.Suffrage == raft.Voter {
			ids = append(ids, string(s.ID))
		}
	}
	slices.Sort(ids)
	return ids
}

// roster is who belongs to the group, as this replica's log has it. It is replaced, never changed.
type roster struct {
	config  // the latest, which is the one that Raft goes by
	applied config
	firm    bool // the latest is known to be committed
	voters  []string
	// members and counted are for transport.Status.
	members, counted string
}

func (r *roster) votes(id string) bool { return slices.Contains(r.voters, id) }

// majority reports whether the voters for which counts holds are one.
func majority(voters []string, counts func(id string) bool) bool {
	n := 0
	for _, id := range voters {
		if counts(id) {
			n++
		}
	}
	return n > len(voters)/2
}

func splitIDs(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

// refreshRoster follows a configuration that has been stored, cut or, if it is given, applied.
func (g *Group) refreshRoster(applied *config) {
	g.rosterMu.Lock()
	defer g.rosterMu.Unlock()
	r := &roster{applied: g.roster.Load().applied}
	if applied != nil {
		r.applied = *applied
	}
	notes, _ := g.votes.get()
	// Until a configuration is known to be committed, the one before may elect a leader too.
	var inForce []config
	for i, c := range append([]config{r.applied}, g.ledger.configsAfter(r.applied.index)...) {
		if r.firm = i == 0 || c.index == 1 || c.index == notes.firmConfig || c.epoch > r.epoch; r.firm {
			inForce = nil
		}
		r.config, inForce = c, append(inForce, c)
	}
	var counted []string
	for _, c := range inForce {
		// One voter of two can promote a learner without the other's knowledge.
		counted = append(counted, c.ids(len(c.ids(false)) <= 2)...)
	}
	slices.Sort(counted)
	r.voters, r.members, r.counted = r.ids(false), strings.Join(r.ids(true), ","), strings.Join(slices.Compact(counted), ",")
	g.roster.Store(r)
	g.tellTransport()
}

// tellTransport is called with rosterMu held.
func (g *Group) tellTransport() {
	if g.transport == nil {
		return
	}
	r := g.roster.Load()
	var members []transport.Member
	for _, id := range g.knownIDs(r) {
		members = append(members, transport.Member{ID: id, Addrs: g.addresses(r, id), Voter: r.votes(id)})
	}
	g.transport.SetMembers(members)
}

// knownIDs returns the members. A newcomer, whose log has yet to reach its own
// joining, also goes by its options.
func (g *Group) knownIDs(r *roster) []string {
	ids := r.ids(true)
	if !r.has(g.opts.ID) {
		ids = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(ids, maps.Keys(g.opts.Peers)))))
	}
	return ids
}

// addresses returns the option's, then the log's: either may be outdated. A restored
// log begins with another group's configurations, whose members must not be called.
func (g *Group) addresses(r *roster, id string) (addrs []string) {
	if addr := g.opts.Peers[id]; addr != "" {
		addrs = append(addrs, addr)
	}
	uid, _, _ := g.who.own()
	if s, ok := r.find(id); ok && string(s.Address) != id && (uid == "" || uid == r.uid) {
		addrs = append(addrs, string(s.Address))
	}
	return slices.Compact(addrs)
}
