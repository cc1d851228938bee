package broker

import (
	"dlnode/internal/remoting"
	"dlnode/store"
)

// nodeStatus is the body of a response to GetStatus. Scripts depend on it.
type nodeStatus struct {
	ID           string         `json:"id"`
	Role         string         `json:"role"`
	Leader       string         `json:"leader"`
	Term         uint64         `json:"term"`
	MinPos       int64          `json:"minOffset"`
	MaxPos       int64          `json:"maxOffset"`
	CommittedPos int64          `json:"committedOffset"`
	Voting       bool           `json:"voting"`
	Members      []memberStatus `json:"members"`
	SlaveState   string         `json:"slaveState,omitempty"`
	Problem      string         `json:"problem,omitempty"`
	SlaveLag     int64          `json:"slaveLag,omitempty"`

	Damage  []remoting.Damage `json:"damage,omitempty"`
	Repairs remoting.Repairs  `json:"repairs,omitzero"`
}

type memberStatus struct {
	ID         string `json:"id"`
	PeerAddr   string `json:"peerAddr"`
	ClientAddr string `json:"clientAddr"`
	Reachable  bool   `json:"reachable"`
	Learner    bool   `json:"learner,omitempty"`
}

func (b *Broker) status() *remoting.Command {
	s := b.store.Status()
	body := nodeStatus{
		s.ID, string(s.Role), s.Leader, s.Term, s.MinPos, s.MaxPos, s.CommittedPos, s.Voting, nil, string(s.SlaveState), s.Problem, 0,
		describeDamage(s.Damage), remoting.Repairs(s.Repairs),
	}
	if s.Role == store.RoleMaster && len(s.Members) > 1 {
		body.SlaveLag = b.store.SlaveLag()
	}
	for _, m := range s.Members {
		body.Members = append(body.Members, memberStatus{m.ID, m.PeerAddr, m.ClientAddr, m.Reachable, m.Learner})
	}
	return &remoting.Command{Body: toJSON(body)}
}
