package dledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/internal/base/wait"
	"dlnode/transport"
)

const (
	// MaxMembers limits a group, learners included.
	MaxMembers = 9
	maxAddr    = 300
	// changeTime bounds the wait for a leader, and the leader's work on an order.
	changeTime = 5 * time.Second
	// surveyTime is how long members have to show that they are up.
	surveyTime = time.Second
	orderRetry = 25 * time.Millisecond

	orderSubject = "members"
	opAdd        = "add"
	opRemove     = "remove"
	opList       = "list"
	opTransfer   = "transfer"
	opVouch      = "vouch"
)

// order is a request that only the leader can carry out.
type order struct {
	Op   string `json:"op"`
	ID   string `json:"id,omitempty"`
	Addr string `json:"addr,omitempty"`
}

// report answers an order.
type report struct {
	Error     string `json:"error,omitempty"`
	NotLeader bool   `json:"notLeader,omitempty"`
	Unknown   bool   `json:"unknown,omitempty"`

	Members     []Member `json:"members,omitempty"`
	LastIndex   uint64   `json:"lastIndex,omitempty"`
	LastTerm    uint64   `json:"lastTerm,omitempty"`
	ConfigIndex uint64   `json:"configIndex,omitempty"`
}

// reportedError is the leader's error, on another member.
type reportedError struct{ said report }

func (e reportedError) Error() string { return e.said.Error }

func (e reportedError) Is(target error) bool {
	return target == ErrNotLeader && e.said.NotLeader || target == ErrUnknownOutcome && e.said.Unknown
}

// AddMember makes a node a learner, which the leader promotes once it has caught
// up. For a member it records a new address. Like RemoveMember and Transfer it
// works on any member, and has had no effect after any error but ErrUnknownOutcome.
func (g *Group) AddMember(ctx context.Context, id, addr string) error {
	_, err := g.submit(ctx, order{opAdd, id, addr})
	return err
}

// RemoveMember refuses if the voters that would be left have no majority that is
// up and voting. A leader hands over first. The member stops with ErrRemoved.
func (g *Group) RemoveMember(ctx context.Context, id string) error {
	_, err := g.submit(ctx, order{Op: opRemove, ID: id})
	if id == g.opts.ID && errors.Is(g.Err(), removed) {
		return nil // it learnt of that before the answer came
	}
	return err
}

// Members returns the members as the leader sees them now.
func (g *Group) Members(ctx context.Context) ([]Member, error) {
	r, err := g.submit(ctx, order{Op: opList})
	return r.Members, err
}

// Transfer makes a voter the leader, or with "" any other than the present one.
func (g *Group) Transfer(ctx context.Context, id string) error {
	_, err := g.submit(ctx, order{Op: opTransfer, ID: id})
	return err
}

// submit takes an order to whoever leads.
func (g *Group) submit(ctx context.Context, o order) (r report, err error) {
	patience, cancel := context.WithTimeout(ctx, changeTime)
	defer cancel()
	for {
		leader, _, waitErr := g.WaitLeader(patience)
		switch {
		case waitErr != nil && g.Err() != nil:
			return r, g.Err()
		case waitErr != nil:
			return r, fmt.Errorf("%w, and knows of none", ErrNotLeader)
		case leader == g.opts.ID:
			r, err = g.carryOut(ctx, o)
		default:
			r, err = g.askLeader(ctx, leader, o)
		}
		if !errors.Is(err, ErrNotLeader) || !wait.Sleep(patience, orderRetry) {
			return r, err
		}
	}
}

func (g *Group) askLeader(ctx context.Context, leader string, o order) (r report, err error) {
	request, _ := json.Marshal(o)
	answer, err := g.Ask(ctx, leader, orderSubject, request)
	if err == nil {
		err = json.Unmarshal(answer, &r)
	}
	switch {
	case err != nil && o.Op == opList:
		return r, fmt.Errorf("%w: %s", ErrNotLeader, err.Error())
	case err != nil:
		return r, fmt.Errorf("%w: %s", ErrUnknownOutcome, err.Error())
	case r.Error != "":
		return r, reportedError{r}
	}
	return r, nil
}

func (g *Group) answerOrder(_ string, request []byte) ([]byte, error) {
	var o order
	if err := json.Unmarshal(request, &o); err != nil {
		return nil, err
	}
	r, err := g.carryOut(g.ctx, o)
	if err != nil {
		r = report{Error: err.Error(), NotLeader: errors.Is(err, ErrNotLeader), Unknown: errors.Is(err, ErrUnknownOutcome)}
	}
	return json.Marshal(r)
}

func (g *Group) carryOut(ctx context.Context, o order) (report, error) {
	if g.leadTerm.Load() == 0 {
		return report{}, ErrNotLeader
	}
	ctx, cancel := context.WithTimeout(ctx, changeTime)
	defer cancel()
	switch o.Op {
	case opList:
		return report{Members: g.survey(ctx)}, nil
	case opVouch:
		return g.vouch(ctx, o.ID)
	}
	select {
	case g.changing <- struct{}{}:
		defer func() { <-g.changing }()
	case <-ctx.Done():
		return report{}, errors.New("another change of the group is under way")
	}
	for !g.roster.Load().firm {
		if g.leadTerm.Load() == 0 {
			return report{}, ErrNotLeader
		}
		if !wait.Sleep(ctx, drainPoll) {
			return report{}, errors.New("the last change of the group is not committed yet")
		}
	}
	switch o.Op {
	case opAdd:
		return report{}, g.add(ctx, o.ID, o.Addr)
	case opRemove:
		return report{}, g.remove(ctx, o.ID)
	case opTransfer:
		return report{}, g.transfer(ctx, o.ID)
	}
	return report{}, fmt.Errorf("unknown order %.40q", o.Op)
}

// poll returns the statuses of the members that answer in time, and this replica's.
func (g *Group) poll(ctx context.Context) map[string]transport.Status {
	ctx, cancel := context.WithTimeout(ctx, surveyTime)
	defer cancel()
	heard := map[string]transport.Status{}
	for id, s := range g.transport.Probe(ctx, everyone) {
		heard[id] = s
	}
	heard[g.opts.ID] = g.replicaStatus()
	return heard
}

// survey is Status().Members after a round of probes.
func (g *Group) survey(ctx context.Context) []Member {
	heard, members := g.poll(ctx), g.Status().Members
	for i, m := range members {
		_, members[i].Reachable = heard[m.ID]
	}
	return members
}

// vouch tells a learner where the log of a confirmed leader ends.
func (g *Group) vouch(ctx context.Context, id string) (report, error) {
	r := g.roster.Load()
	if !r.firm || !r.has(id) || r.votes(id) {
		return report{}, fmt.Errorf("%.70q is no learner", id)
	}
	if err := g.ConfirmLeader(ctx); err != nil {
		return report{}, err
	}
	last := g.ledger.last()
	return report{LastIndex: last.index, LastTerm: last.term, ConfigIndex: r.index}, nil
}

func (g *Group) add(ctx context.Context, id, addr string) error {
	if _, _, err := net.SplitHostPort(addr); err != nil || !transport.ValidID(id) || len(addr) > maxAddr {
		return fmt.Errorf("member %.70q at %.70q: want an id of 1 to 64 letters, digits, dots and underscores, and a host:port", id, addr)
	}
	r := g.roster.Load()
	for _, other := range r.ids(true) {
		if s, _ := r.find(other); other != id && (string(s.Address) == addr || g.member(other).Addr == addr) {
			return fmt.Errorf("%s is the address of %s", addr, other)
		}
	}
	s, listed := r.find(id)
	switch {
	case string(s.Address) == addr:
		return nil
	case !listed && len(r.servers) >= MaxMembers:
		return fmt.Errorf("the group has %d members, which is the limit", MaxMembers)
	}
	g.opts.Logger.Info("adding a member", "id", id, "addr", addr)
	return g.reconfigure(ctx, r, func(lib *raft.Raft) {
		lib.AddNonvoter(raft.ServerID(id), raft.ServerAddress(addr), r.index, surveyTime)
	})
}

func (g *Group) remove(ctx context.Context, id string) error {
	r := g.roster.Load()
	if !r.has(id) {
		return fmt.Errorf("%.70q is not a member: the group is %s", id, r.members)
	}
	if r.votes(id) {
		left, heard := slices.DeleteFunc(slices.Clone(r.voters), func(v string) bool { return v == id }), g.poll(ctx)
		able := func(id string) bool { return heard[id].Voting && !heard[id].Sick }
		if len(left) == 0 {
			return fmt.Errorf("%s is the last voter", id)
		}
		if !majority(left, able) {
			return fmt.Errorf("removing %s would break the quorum: it needs %d of %v, and %v are down or not voting",
				id, len(left)/2+1, left, slices.DeleteFunc(slices.Clone(left), able))
		}
	}
	if id == g.opts.ID {
		// Its successor removes it: a leader's log is synced for a commit only while it is a voter.
		if err := g.handOver(ctx, ""); err != nil {
			return err
		}
		return ErrNotLeader
	}
	g.opts.Logger.Info("removing a member", "id", id)
	return g.reconfigure(ctx, r, func(lib *raft.Raft) { lib.RemoveServer(raft.ServerID(id), r.index, surveyTime) })
}

// reconfigure has Raft change the configuration from r, and waits until that is
// applied. As with writes, the future is not waited for.
func (g *Group) reconfigure(ctx context.Context, r *roster, change func(*raft.Raft)) error {
	term := g.leadTerm.Load()
	if err := g.ConfirmLeader(ctx); err != nil {
		return err
	}
	if err := g.reserveRoom(g.log.End() + reserve(g.log)); err != nil {
		return err
	}
	lib := g.raft.Load()
	if lib == nil {
		return ErrNotLeader
	}
	change(lib)
	for {
		// Within one term, changing keeps any other change out.
		applied, leading := g.roster.Load().applied.index > r.index, g.leadTerm.Load() == term
		if applied && leading {
			return nil
		}
		if !leading || !wait.Sleep(ctx, drainPoll) {
			return fmt.Errorf("%w: the change was not seen to be committed", ErrUnknownOutcome)
		}
	}
}

func (g *Group) transfer(ctx context.Context, id string) error {
	r := g.roster.Load()
	switch {
	case id == g.opts.ID:
		return g.ConfirmLeader(ctx)
	case id == "" && len(r.voters) == 1:
		return errors.New("the group has no other voter")
	case id != "" && !r.votes(id):
		return fmt.Errorf("%.70q is not a voter: they are %v", id, r.voters)
	case id != "":
		if s := g.poll(ctx)[id]; !s.Voting || s.Sick { // before writes are held for it
			return fmt.Errorf("%s is down, not voting yet, or its disk does not answer", id)
		}
	}
	if g.leadTerm.Load() == 0 {
		return ErrNotLeader
	}
	if err := g.handOver(ctx, id); err != nil {
		return err
	}
	if leader, _ := g.Leader(); id != "" && leader != id {
		return fmt.Errorf("%w: %s did not win the election", ErrUnknownOutcome, id)
	}
	return nil
}
