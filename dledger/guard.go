package dledger

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/transport"
)

// nobody is no valid id. A member that cannot recall its vote in a term records one for nobody, and so gives no second.
const nobody = "-"

// guard keeps a member that may have forgotten something from voting on it.
//
// Raft assumes that a member remembers every entry that it acknowledged and every vote that
// it gave. That fails for one that is new, has lost its log or its vote file, is an older copy
// of itself, or stopped uncleanly under AsyncFlush.
//
// Forgotten entries: whatever it acknowledged, a leader had first. So the best log among the
// other voters, or the log of a current leader, is at least as long as its own was. That is the
// floor. The member votes only for logs that reach the floor, and is trusted again when its own does.
//
// A forgotten vote: it could follow a deposed leader, or vote twice in a term. So it runs no
// Raft until every other voter has told it their term. Its own idea of the voters may be
// outdated, so it takes that of the best log. A new group starts the same way. A learner
// needs only the word of a confirmed leader, since no vote of its own counts.
type guard struct {
	id string

	mu          sync.Mutex
	logInDoubt  bool   // the log may lack entries that were acknowledged
	voteInDoubt bool   // the term and vote prove nothing; implies logInDoubt
	doubted     bool   // voteInDoubt has been set in this process, which covers every earlier loss
	floor       *point // nil until enough peers have been heard
	waiting     string // what is missing for a floor, in words for an operator

	// The last status of each peer since this process started, and when it came.
	heard   map[string]transport.Status
	heardAt map[string]time.Time
}

func lastOf(s transport.Status) point { return point{index: s.LastIndex, term: s.LastTerm} }

func (d *guard) trusted() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.logInDoubt
}

func (d *guard) distrustsVote() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.voteInDoubt
}

// doubtVote distrusts both vote and log, once in a process. It reports whether this was that once.
func (d *guard) doubtVote() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.doubted {
		return false
	}
	d.logInDoubt, d.voteInDoubt, d.doubted, d.floor = true, true, true, nil
	return true
}

// allows reports whether a log that ends at last may get this member's vote.
func (d *guard) allows(last point) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.logInDoubt || d.floor != nil && !last.before(*d.floor)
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
	d.logInDoubt, d.voteInDoubt, d.floor = false, false, nil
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
	case !d.logInDoubt:
		return ""
	case d.floor == nil && d.waiting != "":
		return "this store is new or may have lost writes: " + d.waiting
	}
	return "this store is new or may have lost writes: it votes once it has caught up"
}

// showConfig returns a configuration as Raft is to see it.
//
// The guard stops elections by refusing to carry requests for votes, but an only voter sends
// none. And the log of a group that grew from one member begins with just such a configuration.
// So while the log is in doubt, Raft is shown a second voter that never answers. Raft is
// restarted to show it the true configuration again.
func (d *guard) showConfig(body []byte) []byte {
	c := parseConfig(0, body)
	if d.trusted() || !slices.Equal(c.ids(false), []string{d.id}) {
		return body
	}
	return raft.EncodeConfiguration(raft.Configuration{Servers: append(c.servers, raft.Server{ID: nobody, Address: nobody})})
}
