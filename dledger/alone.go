package dledger

import (
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/transport"
)

// The guard keeps a replica from elections by refusing to carry its requests
// for votes. An only voter sends none, and the log of a group that grew from one
// says just that of its founder, until a refill has got past the growth.

const waitingAlone = "its log has it as the only voter, but the group may have grown since: " +
	"waiting to hear from a member of the group. If there is none, run dlnode recover"

func (g *Group) onlyVoter() bool { return slices.Equal(g.roster.Load().voters, []string{g.opts.ID}) }

// showConfig returns a configuration as Raft is to see it. While the replica is
// unsure, one in which it votes alone gets a second voter, who never answers.
// See advanceGuard for the way back.
func (g *Group) showConfig(body []byte) []byte {
	c := parseConfig(0, body)
	if g.guard.sure() || !slices.Equal(c.ids(false), []string{g.opts.ID}) {
		return body
	}
	return raft.EncodeConfiguration(raft.Configuration{Servers: append(c.servers, raft.Server{ID: nobody, Address: nobody})})
}

// waitsAlone reports whether an only voter, whose log is the best that it has
// heard of, must expect a better one.
func (g *Group) waitsAlone(heard map[string]transport.Status, noVote bool, age time.Duration) bool {
	if g.roster.Load().index < g.joined.Load() {
		return true // it has seen a later configuration
	}
	if !noVote {
		return false
	}
	g.who.mu.Lock()
	defer g.who.mu.Unlock()
	for id, peer := range g.who.met {
		if _, ok := heard[id]; !ok && !peer.Blank {
			return true // its status is on the way
		}
	}
	return len(heard) == 0 && (g.opts.Join || age < g.opts.FoundingWait)
}
