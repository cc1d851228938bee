package dledger

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/transport"
)

// nobody is no valid id. A vote for it uses up a term.
const nobody = "-"

// guard keeps a replica that may have forgotten something from acting on it.
//
// Such a replica is new, or has lost its vote file or its log, or is an older
// copy of itself, or stopped uncleanly while it acknowledged unsynced entries.
// Whatever it acknowledged, a leader had first. So the best log among the other
// members, or the log of a current leader, is a floor: it votes only for logs
// that reach the floor, and is sure of itself again when its own does.
//
// Without its true vote it could also follow a deposed leader or vote twice in
// a term. So it runs no Raft until every other voter has told it their term. Its
// own idea of the voters may be outdated, so it takes that of the best log. A
// new group starts the same way. A learner needs only a confirmed leader's word:
// no vote of its own counts in that configuration.
type guard struct {
	id string

	mu      sync.Mutex
	unsure  bool
	noVote  bool // its term and vote are not to be trusted
	doubted bool // noVote has been set since this process started, which covers all that came before
	floor   *point
	heard   map[string]transport.Status // since this process started
	heardAt map[string]time.Time
	waiting string // what it lacks for a floor
}

func lastOf(s transport.Status) point { return point{index: s.LastIndex, term: s.LastTerm} }

func (d *guard) sure() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.unsure
}

func (d *guard) lostVote() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.noVote
}

// doubtVote reports whether that is news.
func (d *guard) doubtVote() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.doubted {
		return false
	}
	d.unsure, d.noVote, d.doubted, d.floor = true, true, true, nil
	return true
}

func (d *guard) allows(last point) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.unsure || d.floor != nil && !last.before(*d.floor)
}

func (d *guard) hear(id string, s transport.Status) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.heard[id], d.heardAt[id] = s, time.Now()
}

// heardSince returns the statuses that are newer than that.
func (d *guard) heardSince(since time.Time) map[string]transport.Status {
	d.mu.Lock()
	defer d.mu.Unlock()
	recent := maps.Clone(d.heard)
	maps.DeleteFunc(recent, func(id string, _ transport.Status) bool { return d.heardAt[id].Before(since) })
	return recent
}

// trust ends all doubt: a recovery has given up whatever was forgotten.
func (d *guard) trust() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unsure, d.noVote, d.floor = false, false, nil
}

func (d *guard) lastHeard(id string) transport.Status {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.heard[id]
}

func (d *guard) forget(match func(id string) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.heard, func(id string, _ transport.Status) bool { return match(id) })
}

// problem says why the replica does not vote, or "".
func (d *guard) problem() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case !d.unsure:
		return ""
	case d.floor == nil && d.waiting != "":
		return "this store is new or may have lost writes: " + d.waiting
	}
	return "this store is new or may have lost writes: it votes once it has caught up"
}

// showConfig returns a configuration as Raft is to see it. While the replica is
// unsure, one in which it votes alone gets a second voter, who never answers.
// See advanceGuard for the way back.
func (d *guard) showConfig(body []byte) []byte {
	c := parseConfig(0, body)
	if d.sure() || !slices.Equal(c.ids(false), []string{d.id}) {
		return body
	}
	return raft.EncodeConfiguration(raft.Configuration{Servers: append(c.servers, raft.Server{ID: nobody, Address: nobody})})
}
