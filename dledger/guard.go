package dledger

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"dlnode/internal/base/wait"
	"dlnode/transport"
)

// nobody is no valid id. A vote for it uses up a term.
const nobody = "-"

const laterMember = "a member that has the later configurations"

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

// keepGuard acts on what the peers say. It alone of the watchers waits for the disk.
func (g *Group) keepGuard() {
	began, saved, complaint := time.Now(), time.Now(), ""
	for {
		age := time.Since(began)
		err := g.advanceGuard(age)
		due := time.Since(saved) >= notesPeriod
		if due {
			saved = time.Now()
		}
		if err == nil {
			err = g.saveNotes(due)
		}
		if err != nil {
			g.fail(err)
		}
		pause := notesPeriod
		if problem := g.guard.problem(); problem != "" {
			pause = probePause(time.Since(began))
			if age < g.opts.FoundingWait {
				pause = min(pause, g.opts.FoundingWait-time.Since(began))
			}
			if problem != complaint && time.Since(began) > 3*time.Second {
				complaint = problem
				g.opts.Logger.Warn("not voting yet: " + problem)
			}
		}
		select {
		case <-g.ctx.Done():
			return
		case <-g.news:
		case <-time.After(pause):
		}
	}
}

// finding is what a replica must assume of its past.
type finding struct {
	floor  point
	term   uint64
	joined uint64 // the index of a configuration that lists it
}

// advanceGuard takes the steps that what has been heard allows.
func (g *Group) advanceGuard(age time.Duration) error {
	g.guardMu.Lock()
	defer g.guardMu.Unlock()
	d := &g.guard
	d.mu.Lock()
	unsure, noVote, floor, heard := d.unsure, d.noVote, d.floor, maps.Clone(d.heard)
	d.mu.Unlock()
	if !unsure {
		return nil
	}
	if noVote {
		g.lifeMu.Lock()
		g.stopRaft()
		g.lifeMu.Unlock()
	}
	found, waiting := g.findFloor(heard, noVote, age)
	if found == nil && floor == nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.waiting = waiting
		return nil
	}
	if noVote {
		if err := g.settle(*found); err != nil {
			return err
		}
	}
	// Every floor that can be found is safe, so the lowest counts: a busy leader's
	// keeps rising, and the best log may lose its tail before anyone has copied it.
	if found != nil && floor != nil && found.floor.before(*floor) {
		g.opts.Logger.Warn("the best log in the group is shorter than it was: entries that were not synced anywhere may be lost",
			"was", floor.index, "now", found.floor.index)
	}
	if floor == nil || found != nil && found.floor.before(*floor) {
		floor = &found.floor
	}
	caughtUp := !g.ledger.last().before(*floor)
	if caughtUp {
		if err := g.log.Sync(g.log.End()); err != nil {
			return err
		}
		// With AsyncFlush only a clean stop clears it.
		if err := g.votes.update(func(v *vote) { v.unsure = g.opts.AsyncFlush }); err != nil {
			return err
		}
	}
	restart := caughtUp && g.onlyVoter() // see showConfig
	if restart {
		g.lifeMu.Lock()
		defer g.lifeMu.Unlock()
		g.stopRaft()
	}
	d.mu.Lock()
	if !d.noVote { // or a peer has only now shown that the store was rolled back
		d.floor, d.unsure = floor, !caughtUp
	}
	d.mu.Unlock()
	if restart {
		return g.startRaft()
	}
	return nil
}

// findFloor returns what is missing until enough has been heard.
func (g *Group) findFloor(heard map[string]transport.Status, noVote bool, age time.Duration) (_ *finding, waiting string) {
	own, _ := g.votes.get()
	best := g.replicaStatus() // of the logs whose owners say who the members are
	f := finding{term: max(own.term, best.LastTerm)}
	leader, alone := "", g.onlyVoter()
	for id, s := range heard {
		if f.floor.before(lastOf(s)) {
			f.floor = lastOf(s)
		}
		if s.Members != "" && (lastOf(best).before(lastOf(s)) || lastOf(best) == lastOf(s) && s.ConfigCommitted) {
			best, alone = s, alone && lastOf(s) == lastOf(best)
		}
		if f.term = max(f.term, s.Term); s.Leading && (leader == "" || s.Term > heard[leader].Term) {
			leader = id
		}
	}
	if best.Members == "" {
		_, best.Members = splitGroupName(g.groupName())
		best.Counted = best.Members
	}
	counted := splitIDs(best.Counted)
	missing := slices.DeleteFunc(slices.Clone(counted), func(id string) bool {
		_, ok := heard[id]
		return ok || id == g.opts.ID
	})
	// A refill that a restart has interrupted has got only to the voters of some time ago.
	if len(missing) == 0 && max(best.LastIndex, f.floor.index) < g.joined.Load() {
		missing = append(missing, laterMember)
	}
	switch {
	case alone && g.waitsAlone(heard, noVote, age):
		return nil, waitingAlone
	case alone && !noVote: // configurations are synced, so it has promoted no learner
		return &finding{}, ""
	case !slices.Contains(splitIDs(best.Members), g.opts.ID) && !slices.Contains(counted, g.opts.ID):
		return nil, fmt.Sprintf("the group is %s; run dlnode member add to let %s join it", best.Members, g.opts.ID)
	case len(missing) == 0:
		if f.joined = best.ConfigIndex; !slices.Contains(splitIDs(best.Members), g.opts.ID) {
			f.joined-- // its removal is under way
		}
		if f.floor.index == 0 && best.LastIndex == 0 {
			waiting = g.whyNotFound(age)
		}
		if waiting != "" {
			return nil, waiting
		}
		return &f, ""
	case leader != "" && !noVote && heard[leader].Term >= own.term:
		return &finding{floor: lastOf(heard[leader])}, ""
	case leader != "" && noVote:
		if found := g.askAsLearner(leader); found != nil {
			return found, ""
		}
	}
	return nil, "waiting to hear from " + strings.Join(missing, ", ")
}

// whyNotFound says what keeps a blank replica, whose peers are all blank, from founding a group.
func (g *Group) whyNotFound(age time.Duration) string {
	own := g.groupName()
	g.who.mu.Lock()
	defer g.who.mu.Unlock()
	if g.opts.Join || age < g.opts.FoundingWait || g.who.adopted {
		return "waiting to hear from a member of the group"
	}
	for id, peer := range g.who.met {
		if _, listed := g.opts.Peers[id]; listed && peer.Blank && peer.Group != own {
			return fmt.Sprintf("%s would found %q, and this node %q: give all founders the same peers", id, peer.Group, own)
		}
	}
	return ""
}

func (g *Group) askAsLearner(leader string) *finding {
	ctx, cancel := context.WithTimeout(g.ctx, time.Second)
	defer cancel()
	a, err := g.askLeader(ctx, leader, order{Op: opVouch, ID: g.opts.ID})
	if err != nil {
		return nil
	}
	return &finding{point{index: a.LastIndex, term: a.LastTerm}, a.LastTerm, a.ConfigIndex}
}

// settle gives the replica a group, a term and a spent vote, and starts Raft.
func (g *Group) settle(f finding) error {
	g.lifeMu.Lock()
	defer g.lifeMu.Unlock()
	g.stopRaft()
	w := &g.who
	w.mu.Lock()
	wasBlank, founders, uid, epoch := w.blank, w.founders, w.uid, w.epoch
	w.blank = false
	w.mu.Unlock()
	if wasBlank {
		if err := g.writeVersion(g.log.Dirs()); err != nil {
			return err
		}
		// Others get entry 1 from the leader: its members may be long gone.
		if f.floor.index <= 1 {
			if err := g.writeFirstEntry(founders); err != nil {
				return err
			}
		}
		if epoch > 0 {
			g.transport.Disconnect() // from the fenced members that it met first
		}
	}
	g.noteConfig(max(f.joined, 1), true)
	term := max(f.term, g.ledger.last().term)
	err := g.votes.update(func(v *vote) {
		v.term, v.votedTerm, v.votedFor, v.unsure, v.outdated = term, term, nobody, true, false
		v.uid, v.epoch, v.joined, v.left, v.firmConfig = uid, epoch, g.joined.Load(), 0, 0
	})
	if err != nil {
		return err
	}
	g.guard.mu.Lock()
	g.guard.noVote = false
	g.guard.mu.Unlock()
	wait.Wake(g.reprobe)
	return g.startRaft()
}
