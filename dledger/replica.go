package dledger

import (
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/internal/base/disk"
	"dlnode/transport"
)

var errNotRunning = errors.New("raft is starting or stopping")

// replica is the group as its transport sees it.
type replica struct{ *Group }

// raftState reads Raft's term and state as of one moment. A leader that has resigned is a follower.
func (g *Group) raftState(r *raft.Raft) (term uint64, state raft.RaftState, leader string) {
	for {
		term, state = r.CurrentTerm(), r.State()
		if _, id := r.LeaderWithID(); term == r.CurrentTerm() {
			if state == raft.Leader && term == g.health.resigned.Load() {
				return term, raft.Follower, ""
			}
			return term, state, string(id)
		}
	}
}

// replicaStatus never waits for the disk. A replica that cannot trust its term reports none.
func (g *Group) replicaStatus() transport.Status {
	r, h := g.roster.Load(), &g.health
	s := transport.Status{
		FirstIndex: g.ledger.first(), Voting: g.guard.sure() && g.Err() == nil, Full: g.opts.Full != nil && g.opts.Full(),
		Members: r.members, Counted: r.counted, ConfigIndex: r.index, ConfigCommitted: r.firm, Learner: !r.votes(g.opts.ID),
		Stall: time.Duration(h.lately.Load()), Sick: h.sick.Load(), Prefers: g.opts.PreferredLeader,
	}
	switch lib := g.raft.Load(); {
	case g.guard.lostVote():
	case lib != nil:
		var state raft.RaftState
		s.Term, state, s.Leader = g.raftState(lib)
		s.Leading, s.Campaigning, s.CommitIndex = state == raft.Leader, state == raft.Candidate, lib.CommitIndex()
	default:
		v, _ := g.votes.get()
		s.Term = v.term
	}
	held := g.ledger.upTo(s.CommitIndex)
	if held.end > g.log.Durable() || held.index > s.CommitIndex {
		held.index = 0
	}
	own := g.witness.own(held.index)
	last := g.ledger.last() // after the term: a leader's log is then at least what it was elected with
	s.LastIndex, s.LastTerm, s.End, s.Life, s.Held = last.index, last.term, last.end, own.life, min(own.held, last.index)
	return s
}

func (r replica) Status() transport.Status            { return r.replicaStatus() }
func (r replica) Heard(id string, s transport.Status) { r.heard(id, s) }
func (r replica) Install(base []byte) error           { return r.install(base) }

func (r replica) MayVote(lastIndex, lastTerm uint64) bool {
	return r.Err() == nil && !r.stale.Load() && r.witnessed() && r.guard.allows(point{index: lastIndex, term: lastTerm})
}

func (r replica) Holds(index, term uint64) bool {
	if index <= r.appliedIndex.Load() {
		return true // committed, as every snapshot is; and a damaged copy must not pass for a missing one
	}
	h, err := r.ledger.header(index)
	return err == nil && h.term == term
}

// Encode sends an entry as it is stored.
func (r replica) Encode(dst []byte, entry *raft.Log) ([]byte, error) {
	h, err := r.ledger.header(entry.Index)
	if err == nil && h.term != entry.Term {
		return nil, raft.ErrLeadershipLost
	}
	kept := false
	// Until it is synced, the log's copy is in memory too. After that a read shows whether it still counts toward a majority.
	if err == nil && h.end() > r.log.Durable() {
		dst, kept = r.ledger.recent.appendTo(dst, h)
	}
	if err == nil && !kept {
		// Only what is committed may be patched: the rest can be cut meanwhile.
		if dst, err = r.ledger.read(dst, h); disk.IsDamage(err) && h.index <= max(r.appliedIndex.Load(), r.replicaStatus().CommitIndex) {
			r.noteDamage(h.pos)
		} else if disk.IsDamage(err) {
			r.noteUnsendable(h, err)
		}
	}
	if entry.Index < r.ledger.first() {
		return nil, raft.ErrLogNotFound
	}
	return dst, err
}

func (r replica) Decode(encoded []byte) (*raft.Log, error) {
	h, err := parseEntry(encoded)
	if err == nil && h.kind == raft.LogConfiguration {
		err = checkConfiguration(encoded[headerSize:])
	}
	if err == nil && h.size()+blankSize > r.log.Room(h.pos) {
		err = errMisplaced
	}
	if err != nil {
		return nil, fmt.Errorf("replicated entry: %w", err)
	}
	body := encoded[headerSize:]
	if h.kind == raft.LogConfiguration {
		body = r.showConfig(body)
	}
	return &raft.Log{Index: h.index, Term: h.term, Type: h.kind, Data: body, Extensions: encoded}, nil
}

// Admit finds the disk space before Raft cuts or stores anything.
func (r replica) Admit(entries []*raft.Log) error {
	if err := r.Err(); err != nil {
		return err
	}
	if r.stale.Load() || r.raft.Load() == nil || r.guard.lostVote() {
		return errNotRunning
	}
	if len(entries) == 0 || entries[0].Index > r.ledger.last().index+1 {
		return nil // Raft stores nothing
	}
	end := r.ledger.upTo(entries[0].Index - 1).end
	for _, entry := range entries {
		if entry.Index > r.appliedIndex.Load() {
			size := int64(len(entry.Extensions))
			end = place(r.log, end, size) + size
		} else {
			end = r.ledger.upTo(entry.Index).end
		}
	}
	return r.reserveRoom(end)
}

func (r replica) Sync(index uint64) error {
	if !r.opts.AsyncFlush {
		if err := r.log.Sync(r.ledger.upTo(index).end); err != nil {
			return err
		}
	}
	return r.Err()
}
