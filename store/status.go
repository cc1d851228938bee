package store

import "context"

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

// Member is one node of a group, or the classic node itself.
type Member struct {
	ID, PeerAddr string
	// ClientAddr is its Options.Advertise, or "" until it has been heard from.
	ClientAddr string
	// Reachable says whether the last exchange with it worked.
	Reachable bool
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
}

func (s *Store) self() Member {
	return Member{ID: s.opts.ID, ClientAddr: s.opts.Advertise, Reachable: true}
}

// Status never waits for the disk or the network.
func (s *Store) Status() Status {
	st := Status{ID: s.opts.ID, MinPos: s.log.Start(), CommittedPos: s.fsm.Applied(), MaxPos: s.log.End()}
	if s.group == nil {
		st.Role, st.Leader, st.Members, st.Voting = RoleMaster, s.opts.ID, []Member{s.self()}, true
		return st
	}
	g := s.group.Status()
	st.Role, st.Leader, st.Term, st.Voting = RoleFollower, g.Leader, g.Term, g.Voting
	if g.Leader == st.ID {
		st.Role = RoleLeader
	} else if g.Campaigning {
		st.Role = RoleCandidate
	}
	for _, m := range g.Members {
		st.Members = append(st.Members, Member{ID: m.ID, PeerAddr: m.Addr, ClientAddr: m.Announced, Reachable: m.Reachable})
	}
	return st
}

// Leader returns the node that takes writes, and whether that is this one. It
// is cheap, and may be a moment out of date; ok is false while none is known.
func (s *Store) Leader() (leader Member, self, ok bool) {
	if s.group == nil {
		return s.self(), true, true
	}
	id, announced := s.group.Leader()
	return s.leaderMember(id, announced), id == s.opts.ID, id != ""
}

// WaitLeader is Leader once one is known.
func (s *Store) WaitLeader(ctx context.Context) (leader Member, self bool, err error) {
	if s.group == nil {
		return s.self(), true, nil
	}
	id, announced, err := s.group.WaitLeader(ctx)
	return s.leaderMember(id, announced), id == s.opts.ID, err
}

func (s *Store) leaderMember(id, announced string) Member {
	for _, p := range s.opts.Peers {
		if p.ID == id {
			return Member{ID: id, PeerAddr: p.Addr, ClientAddr: announced, Reachable: true}
		}
	}
	return Member{}
}

// ConfirmLeader returns nil if this node takes writes and has applied every
// one that was acknowledged before the call, so that a read after it is not
// stale. Otherwise it returns ErrNotLeader. In a group it takes one round trip.
func (s *Store) ConfirmLeader(ctx context.Context) error {
	if s.group == nil {
		return nil
	}
	return s.group.ConfirmLeader(ctx)
}

// Handover gives leadership to an up-to-date follower, within two seconds. It
// returns nil at once if this node does not lead, or is alone.
func (s *Store) Handover(ctx context.Context) error {
	if s.group == nil {
		return nil
	}
	return s.group.Handover(ctx)
}
