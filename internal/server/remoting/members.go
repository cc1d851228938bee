package remoting

import "time"

// dlnode's own requests about a Raft group. Any member takes them.
const (
	ListMembers    = 9020 // answered with a list of MemberState
	AddMember      = 9021 // fields id and addr
	RemoveMember   = 9022 // field id
	TransferLeader = 9023 // field id, optional
	PlanRecovery   = 9024 // answered with a RecoveryPlan
	Recover        = 9025 // field maxOffset, from the plan
)

// MemberState is one member of a group, as JSON. Scripts depend on it.
type MemberState struct {
	ID          string `json:"id"`
	Role        string `json:"role"` // leader, follower or learner
	PeerAddr    string `json:"peerAddr"`
	ClientAddr  string `json:"clientAddr"`
	Reachable   bool   `json:"reachable"`
	Voting      bool   `json:"voting"`
	DiskStalled bool   `json:"diskStalled"`
	MaxOffset   int64  `json:"maxOffset"`
	// Lag is how many bytes of the leader's log it lacks, and Progress the share that it has, in percent.
	Lag      int64 `json:"lag"`
	Progress int   `json:"progress"`
}

// RecoveryPlan is store.RecoveryPlan as JSON. Scripts depend on it.
type RecoveryPlan struct {
	ID              string        `json:"id"`
	MaxOffset       int64         `json:"maxOffset"`
	CommittedOffset int64         `json:"committedOffset"`
	NewestRecord    time.Time     `json:"newestRecord,omitzero"`
	Fenced          []MemberState `json:"fenced"`
}
