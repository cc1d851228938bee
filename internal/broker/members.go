package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// groupChangeLimit bounds a request about the group, during which its connection is not read.
const groupChangeLimit = 15 * time.Second

// The store takes these to the leader itself, over the peer port.
func init() {
	serve(map[int32]handler{
		remoting.ListMembers:  onThisNode(noFields, (*Broker).listMembers),
		remoting.PlanRecovery: onThisNode(noFields, (*Broker).planRecovery),
		remoting.AddMember: changeGroup((*store.Store).AddMember, func(f *fields) store.Peer {
			return store.Peer{ID: strings.Clone(f.text("id")), Addr: strings.Clone(f.text("addr"))}
		}),
		remoting.RemoveMember:   changeGroup((*store.Store).RemoveMember, func(f *fields) string { return strings.Clone(f.text("id")) }),
		remoting.TransferLeader: changeGroup((*store.Store).TransferLeader, func(f *fields) string { return strings.Clone(f.req.Get("id")) }),
		remoting.Recover: changeGroup((*store.Store).Recover, func(f *fields) store.RecoveryPlan {
			return store.RecoveryPlan{ID: strings.Clone(f.text("id")), MaxPos: f.int64("maxOffset")}
		}),
	})
}

func changeGroup[A any](change func(*store.Store, context.Context, A) error, parse func(*fields) A) handler {
	return onThisNode(parse, func(b *Broker, args A) (*remoting.Command, error) {
		ctx, cancel := context.WithTimeout(b.ctx, groupChangeLimit)
		defer cancel()
		return new(remoting.Command), groupRefusal(change(b.store, ctx, args))
	})
}

func groupRefusal(err error) error {
	switch {
	case errors.Is(err, store.ErrUnknownOutcome):
		return fmt.Errorf("%s: %s", remoting.OutcomeUnknown, strings.TrimPrefix(err.Error(), remoting.OutcomeUnknown+": "))
	case errors.Is(err, store.ErrNotLeader):
		return refuse(remoting.ServiceNotAvailable, "%v", errNoLeader)
	}
	return err
}

func (b *Broker) listMembers(nothing) (*remoting.Command, error) {
	ctx, cancel := context.WithTimeout(b.ctx, groupChangeLimit)
	defer cancel()
	members, err := b.store.Members(ctx)
	if err != nil {
		return nil, groupRefusal(err)
	}
	status := b.store.Status()
	if i := slices.IndexFunc(members, func(m store.MemberState) bool { return m.Leading && m.Reachable }); i >= 0 {
		status.MaxPos = members[i].MaxPos
	}
	return &remoting.Command{Body: toJSON(memberStates(members, status.MinPos, status.MaxPos))}, nil
}

// memberStates measures the members against a log that spans start to end.
func memberStates(members []store.MemberState, start, end int64) []remoting.MemberState {
	states := []remoting.MemberState{}
	for _, m := range members {
		s := remoting.MemberState{
			ID: m.ID, Role: string(store.RoleFollower), PeerAddr: m.PeerAddr, ClientAddr: m.ClientAddr, Reachable: m.Reachable,
			Voting: m.Voting, DiskStalled: m.DiskStalled, MaxOffset: m.MaxPos, Lag: max(end-max(m.MaxPos, start), 0),
		}
		s.Progress = int(100 * (1 - float64(s.Lag)/float64(max(end-start, 1))))
		if m.Learner {
			s.Role = "learner"
		} else if m.Leading && m.Reachable {
			s.Role = string(store.RoleLeader)
		}
		states = append(states, s)
	}
	return states
}

func (b *Broker) planRecovery(nothing) (*remoting.Command, error) {
	plan, err := b.store.PlanRecovery(b.ctx)
	if err != nil {
		return nil, err
	}
	status := b.store.Status()
	return &remoting.Command{Body: toJSON(remoting.RecoveryPlan{
		ID: plan.ID, MaxOffset: plan.MaxPos, CommittedOffset: plan.CommittedPos, NewestRecord: plan.NewestRecord.UTC(),
		Fenced: memberStates(plan.Fenced, status.MinPos, plan.MaxPos),
	})}, nil
}
