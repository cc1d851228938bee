package clientport

import (
	"context"
	"encoding/json"

	"dlnode/internal/broker"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

func encodePulse(_ *exchange, p broker.Pulse) *remoting.Command {
	t := p.Traffic
	return jsonBody(remoting.Pulse{
		Status: jsonBody(statusOf(p.NodeStatus)).Body, MessagesIn: t.MessagesIn, BytesIn: t.BytesIn, MessagesOut: t.MessagesOut, Sends: t.Send.Buckets[:],
	})
}

// Pulse is the inverse of encodePulse. It leaves out which messages are damaged.
func (n otherNode) Pulse(ctx context.Context) (p broker.Pulse, _ error) {
	var body remoting.Pulse
	if _, err := n.ask(ctx, remoting.NewCommand(remoting.GetPulse), &body); err != nil {
		return p, err
	}
	var s remoting.NodeStatus
	if err := json.Unmarshal(body.Status, &s); err != nil {
		return p, err
	}
	p.SlaveLag, p.Status = s.SlaveLag, store.Status{
		ID: s.ID, Role: store.Role(s.Role), Leader: s.Leader, Term: s.Term, Voting: s.Voting,
		MinPos: s.MinOffset, MaxPos: s.MaxOffset, CommittedPos: s.CommittedOffset,
		SlaveState: store.SlaveState(s.SlaveState), Problem: s.Problem, Disk: s.Disk, Repairs: store.Repairs(s.Repairs),
	}
	for _, m := range s.Members {
		p.Members = append(p.Members, store.Member(m))
	}
	for _, d := range s.Damage {
		p.Damage = append(p.Damage, store.Damage{From: d.From, To: d.To, Everywhere: d.Everywhere})
	}
	p.Traffic.MessagesIn, p.Traffic.BytesIn, p.Traffic.MessagesOut = body.MessagesIn, body.BytesIn, body.MessagesOut
	copy(p.Traffic.Send.Buckets[:], body.Sends)
	return p, nil
}
