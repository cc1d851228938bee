package dledger

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"dlnode/commitlog"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/wait"
	"dlnode/transport"
)

// rejoiner makes a member that may have forgotten something a full voter again: it finds the
// guard's floor in what the peers report, and lifts the guard once the log has reached it.
// It also keeps the vote file up to date, since it alone of the background loops may wait for the disk.
type rejoiner struct {
	local
	log          *commitlog.Log
	votes        *voteFile
	guard        *guard
	witness      *witness
	who          *identity
	members      *membership
	raft         *runner
	transport    *network
	lastEntry    func() point
	status       func() transport.Status
	join         bool
	foundingWait time.Duration
	asyncFlush   bool
	news         chan struct{} // wakes run
	reprobe      chan struct{} // wakes Group.watchPeers

	mu sync.Mutex // held during a step, and by a recovery; taken before runner.mu
}

const laterMember = "a member that has the later configurations"

const waitingAlone = "its log has it as the only voter, but the group may have grown since: " +
	"waiting to hear from a member of the group. If there is none, run dlnode recover"

// finding is what a replica must assume of its past.
type finding struct {
	floor  point
	term   uint64
	joined uint64 // the index of a configuration that lists it
}

// run acts on what the peers say. It alone of the watchers waits for the disk.
func (j *rejoiner) run() {
	began, saved, complaint := time.Now(), time.Now(), ""
	for {
		age := time.Since(began)
		err := j.advance(age)
		due := time.Since(saved) >= notesPeriod
		if due {
			saved = time.Now()
		}
		if err == nil {
			err = j.saveNotes(due)
		}
		if err != nil {
			j.fail(err)
		}
		pause := notesPeriod
		if problem := j.guard.problem(); problem != "" {
			pause = probePause(time.Since(began))
			if age < j.foundingWait {
				pause = min(pause, j.foundingWait-time.Since(began))
			}
			if problem != complaint && time.Since(began) > 3*time.Second {
				complaint = problem
				j.logger.Warn("not voting yet: " + problem)
			}
		}
		select {
		case <-j.ctx.Done():
			return
		case <-j.news:
		case <-time.After(pause):
		}
	}
}

// advance takes the steps that what has been heard allows.
func (j *rejoiner) advance(age time.Duration) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	d := j.guard
	d.mu.Lock()
	unsure, noVote, floor, heard := d.unsure, d.noVote, d.floor, maps.Clone(d.heard)
	d.mu.Unlock()
	if !unsure {
		return nil
	}
	if noVote {
		j.raft.halt()
	}
	found, waiting := j.findFloor(heard, noVote, age)
	if found == nil && floor == nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.waiting = waiting
		return nil
	}
	if noVote {
		if err := j.settle(*found); err != nil {
			return err
		}
	}
	// Every floor that can be found is safe, so the lowest counts: a busy leader's
	// keeps rising, and the best log may lose its tail before anyone has copied it.
	if found != nil && floor != nil && found.floor.before(*floor) {
		j.logger.Warn("the best log in the group is shorter than it was: entries that were not synced anywhere may be lost",
			"was", floor.index, "now", found.floor.index)
	}
	if floor == nil || found != nil && found.floor.before(*floor) {
		floor = &found.floor
	}
	caughtUp := !j.lastEntry().before(*floor)
	if caughtUp {
		if err := j.log.Sync(j.log.End()); err != nil {
			return err
		}
		// With AsyncFlush only a clean stop clears it.
		if err := j.votes.update(func(v *vote) { v.unsure = j.asyncFlush }); err != nil {
			return err
		}
	}
	restart := caughtUp && j.members.onlyVoter() // see showConfig
	if restart {
		j.raft.mu.Lock()
		defer j.raft.mu.Unlock()
		j.raft.stop()
	}
	d.mu.Lock()
	if !d.noVote { // or a peer has only now shown that the store was rolled back
		d.floor, d.unsure = floor, !caughtUp
	}
	d.mu.Unlock()
	if restart {
		return j.raft.start()
	}
	return nil
}

// findFloor returns what is missing until enough has been heard.
func (j *rejoiner) findFloor(heard map[string]transport.Status, noVote bool, age time.Duration) (_ *finding, waiting string) {
	own, _ := j.votes.get()
	best := j.status() // of the logs whose owners say who the members are
	f := finding{term: max(own.term, best.LastTerm)}
	leader, alone := "", j.members.onlyVoter()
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
		_, best.Members = splitGroupName(j.who.groupName())
		best.Counted = best.Members
	}
	counted := splitIDs(best.Counted)
	missing := slices.DeleteFunc(slices.Clone(counted), func(id string) bool {
		_, ok := heard[id]
		return ok || id == j.id
	})
	// A refill that a restart has interrupted has got only to the voters of some time ago.
	if len(missing) == 0 && max(best.LastIndex, f.floor.index) < j.members.joined.Load() {
		missing = append(missing, laterMember)
	}
	switch {
	case alone && j.waitsAlone(heard, noVote, age):
		return nil, waitingAlone
	case alone && !noVote: // configurations are synced, so it has promoted no learner
		return &finding{}, ""
	case !slices.Contains(splitIDs(best.Members), j.id) && !slices.Contains(counted, j.id):
		return nil, fmt.Sprintf("the group is %s; run dlnode member add to let %s join it", best.Members, j.id)
	case len(missing) == 0:
		if f.joined = best.ConfigIndex; !slices.Contains(splitIDs(best.Members), j.id) {
			f.joined-- // its removal is under way
		}
		if f.floor.index == 0 && best.LastIndex == 0 {
			waiting = j.who.whyNotFound(j.join || age < j.foundingWait)
		}
		if waiting != "" {
			return nil, waiting
		}
		return &f, ""
	case leader != "" && !noVote && heard[leader].Term >= own.term:
		return &finding{floor: lastOf(heard[leader])}, ""
	case leader != "" && noVote:
		if found := j.askAsLearner(leader); found != nil {
			return found, ""
		}
	}
	return nil, "waiting to hear from " + strings.Join(missing, ", ")
}

// waitsAlone reports whether an only voter, whose log is the best that it has
// heard of, must expect a better one.
func (j *rejoiner) waitsAlone(heard map[string]transport.Status, noVote bool, age time.Duration) bool {
	if j.members.current.Load().index < j.members.joined.Load() {
		return true // it has seen a later configuration
	}
	if !noVote {
		return false
	}
	return j.who.awaitsStatus(heard) || len(heard) == 0 && (j.join || age < j.foundingWait)
}

func (j *rejoiner) askAsLearner(leader string) *finding {
	ctx, cancel := context.WithTimeout(j.ctx, time.Second)
	defer cancel()
	a, err := askLeader(ctx, j.transport, leader, order{Op: opVouch, ID: j.id})
	if err != nil {
		return nil
	}
	return &finding{point{index: a.LastIndex, term: a.LastTerm}, a.LastTerm, a.ConfigIndex}
}

// settle gives the replica a group, a term and a spent vote, and starts Raft.
func (j *rejoiner) settle(f finding) error {
	j.raft.mu.Lock()
	defer j.raft.mu.Unlock()
	j.raft.stop()
	wasBlank, founders, uid, epoch := j.who.commit()
	if wasBlank {
		if err := j.who.writeVersion(j.log.Dirs()); err != nil {
			return err
		}
		// Others get entry 1 from the leader: its members may be long gone.
		if f.floor.index <= 1 {
			if err := j.members.writeFirstEntry(founders); err != nil {
				return err
			}
		}
		if epoch > 0 {
			j.transport.Disconnect() // from the fenced members that it met first
		}
	}
	j.members.noteConfig(max(f.joined, 1), true)
	term := max(f.term, j.lastEntry().term)
	err := j.votes.update(func(v *vote) {
		v.term, v.votedTerm, v.votedFor, v.unsure, v.outdated = term, term, nobody, true, false
		v.uid, v.epoch, v.joined, v.left, v.firmConfig = uid, epoch, j.members.joined.Load(), 0, 0
	})
	if err != nil {
		return err
	}
	j.guard.mu.Lock()
	j.guard.noVote = false
	j.guard.mu.Unlock()
	wait.Wake(j.reprobe)
	return j.raft.start()
}

// saveNotes brings the vote file up to date with what is not Raft's.
func (j *rejoiner) saveNotes(traces bool) error {
	saved, known := j.votes.get()
	uid, epoch, blank := j.who.own()
	if !known || blank {
		return nil
	}
	r, w := j.members.current.Load(), j.witness
	life := j.witness.nextLife() // before the guard is read: a life is never saved without the doubt that came before it
	if traces || w.isUrgent() {
		saved.traces = w.encode(r.ids(true))
	}
	birth := saved.birth
	if birth == 0 {
		birth = disk.Birth(j.votes.path)
	}
	err := j.votes.update(func(v *vote) {
		v.uid, v.epoch, v.life, v.traces, v.birth = uid, epoch, life, saved.traces, birth
		v.firmConfig, v.joined = max(v.firmConfig, r.applied.index), max(v.joined, j.members.joined.Load())
		if j.guard.lostVote() {
			v.unsure, v.outdated = true, true
		}
	})
	if err == nil {
		w.setLife(life)
	}
	return err
}
