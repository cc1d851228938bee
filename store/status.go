package store

import (
	"cmp"
	"context"

	"dlnode/internal/storage/ha"
)

// Role is a node's part in replication.
type Role string

// The roles. A Raft member is the leader only once it takes writes.
const (
	RoleLeader    Role = "leader"
	RoleFollower  Role = "follower"
	RoleCandidate Role = "candidate"
	RoleMaster    Role = "master"
	RoleSlave     Role = "slave"
)

// SlaveState is how a slave stands with its master.
type SlaveState string

// The states of a slave.
const (
	SlaveConnecting SlaveState = "connecting"
	SlaveFollowing  SlaveState = "following"
	// SlaveDiverged means that its log is not a prefix of the master's. That takes an operator.
	SlaveDiverged SlaveState = "diverged"
)

// Member is one node of a group, or a classic node or one that is connected to it.
type Member struct {
	ID, PeerAddr string
	// ClientAddr is its Options.Advertise, or "" until it has been heard from.
	ClientAddr string
	// Reachable says whether the last exchange with it worked.
	Reachable bool
	// Learner is set from AddMember until it has caught up.
	Learner bool
}

// Status is a node's view of itself and its group.
type Status struct {
	ID   string
	Role Role
	// Leader is the id of the node that takes writes, or "" while none is known.
	Leader string
	Term   uint64
	// MinPos and MaxPos span the log. Readers see it up to CommittedPos.
	MinPos, MaxPos, CommittedPos int64
	Members                      []Member
	// Voting is false while a member is new or may have lost writes, until it has caught up.
	Voting bool
	// SlaveState is set on a slave. If that is not following, Problem says why.
	// A master has a Problem while it takes no writes, since a slave may have more than it does.
	// A member has one while it is not Voting, or its disk does not answer.
	SlaveState SlaveState
	Problem    string
	// Disk is set while the disk is filling or messages are refused for lack of room.
	// It says what keeps the oldest segment, and what to do.
	Disk string
	// Damage is what is wrong with the log, and cannot be repaired just now.
	Damage  []Damage
	Repairs Repairs
}

func (s *Store) self() Member {
	return Member{ID: s.opts.ID, ClientAddr: s.opts.Advertise, Reachable: true}
}

// Status never waits for the disk or the network.
func (s *Store) Status() (st Status) {
	defer s.addDamage(&st)
	st = Status{ID: s.opts.ID, MinPos: s.log.Start(), CommittedPos: s.fsm.Applied(), MaxPos: s.log.End(), Disk: s.retention.diskProblem()}
	if s.group == nil {
		return s.classicStatus(st)
	}
	g := s.group.Status()
	st.Role, st.Leader, st.Term, st.Voting, st.Problem = RoleFollower, g.Leader, g.Term, g.Voting, g.Problem
	if g.Leader == st.ID {
		st.Role = RoleLeader
	} else if g.Campaigning {
		st.Role = RoleCandidate
	}
	for _, m := range g.Members {
		st.Members = append(st.Members, groupMember(m))
	}
	return st
}

func (s *Store) classicStatus(st Status) Status {
	c := s.classic.Status()
	st.Role, st.Members, st.Voting = RoleMaster, []Member{s.self()}, true
	leader, _, _ := s.classicLeader(c)
	if st.Leader, st.Problem = leader.ID, c.Problem; c.Slave {
		st.Role, st.SlaveState = RoleSlave, SlaveState(c.State)
		if c.Master.Addr != "" {
			st.Members = []Member{classicMember(c.Master), s.self()}
		}
	}
	slaves, _ := s.classic.Slaves()
	for _, p := range slaves {
		st.Members = append(st.Members, classicMember(p))
	}
	return st
}

// classicMember names a peer that gave no id, as a Java broker does not, by its address.
func classicMember(p ha.Peer) Member {
	return Member{ID: cmp.Or(p.ID, p.Addr), PeerAddr: p.Addr, ClientAddr: p.ClientAddr, Reachable: true}
}

func (s *Store) classicLeader(c ha.Status) (leader Member, self, ok bool) {
	switch {
	case !c.Slave && !c.Held:
		return s.self(), true, true
	case c.Led():
		return classicMember(c.Master), false, true
	}
	return Member{}, false, false
}

// Leader returns the node that takes writes, and whether that is this one. It
// is cheap, and may be a moment out of date; ok is false while none is known.
// A slave knows its master while that is up, unless the two have diverged.
func (s *Store) Leader() (leader Member, self, ok bool) {
	if s.group == nil {
		return s.classicLeader(s.classic.Status())
	}
	id, announced := s.group.Leader()
	return s.leaderMember(id, announced), id == s.opts.ID, id != ""
}

// LeaderAddr is Leader for the path of every send, where the rest of a Member would cost too much.
func (s *Store) LeaderAddr() (clientAddr string, self, ok bool) {
	if s.group == nil {
		m, self, ok := s.Leader()
		return m.ClientAddr, self, ok
	}
	id, announced := s.group.Leader()
	return announced, id == s.opts.ID, id != ""
}

func (s *Store) follows() bool {
	_, self, ok := s.Leader()
	return ok && !self
}

// WaitLeader is Leader once one is known.
func (s *Store) WaitLeader(ctx context.Context) (leader Member, self bool, err error) {
	if s.group == nil {
		c, err := s.classic.WaitMaster(ctx)
		leader, self, _ = s.classicLeader(c)
		return leader, self, err
	}
	id, announced, err := s.group.WaitLeader(ctx)
	return s.leaderMember(id, announced), id == s.opts.ID, err
}

func (s *Store) leaderMember(id, announced string) Member {
	if id == "" {
		return Member{}
	}
	return Member{ID: id, PeerAddr: s.group.PeerAddr(id), ClientAddr: announced, Reachable: true}
}

// ConfirmLeader returns nil if this node takes writes and has applied every
// one that was acknowledged before the call, so that a read after it is not
// stale. Otherwise it returns ErrNotLeader. In a group it takes one round trip.
func (s *Store) ConfirmLeader(ctx context.Context) error {
	if s.group != nil {
		return s.group.ConfirmLeader(ctx)
	}
	return s.classic.Writable(ctx)
}

// Handover gives leadership to an up-to-date follower, within two seconds. It
// returns nil at once if this node does not lead, or is alone.
func (s *Store) Handover(ctx context.Context) error {
	if s.group == nil {
		return nil
	}
	return s.group.Handover(ctx)
}
