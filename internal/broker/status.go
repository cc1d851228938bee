package broker

import (
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

func (b *Broker) status() *remoting.Command {
	s := b.store.Status()
	body := remoting.NodeStatus{
		ID: s.ID, Role: string(s.Role), Leader: s.Leader, Term: s.Term, Voting: s.Voting,
		MinOffset: s.MinPos, MaxOffset: s.MaxPos, CommittedOffset: s.CommittedPos,
		SlaveState: string(s.SlaveState), Problem: s.Problem, Disk: s.Disk,
		Damage: describeDamage(s.Damage), Repairs: remoting.Repairs(s.Repairs),
	}
	if s.Role == store.RoleMaster && len(s.Members) > 1 {
		body.SlaveLag = b.store.SlaveLag()
	}
	for _, m := range s.Members {
		body.Members = append(body.Members, remoting.Member{
			ID: m.ID, PeerAddr: m.PeerAddr, ClientAddr: m.ClientAddr, Reachable: m.Reachable, Learner: m.Learner,
		})
	}
	return &remoting.Command{Body: toJSON(body)}
}
