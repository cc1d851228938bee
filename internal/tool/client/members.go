package client

import (
	"context"
	"strconv"

	"dlnode/internal/server/remoting"
)

// Members lists the group as its leader sees it.
func (c *Client) Members(ctx context.Context) (members []remoting.MemberState, err error) {
	err = c.readJSON(ctx, &remoting.Command{Code: remoting.ListMembers}, &members)
	return members, err
}

// AddMember makes a node a learner, or records a member's new peer address.
func (c *Client) AddMember(ctx context.Context, id, addr string) error {
	return c.changeGroup(ctx, remoting.AddMember, "id", id, "addr", addr)
}

// RemoveMember takes a member out of the group. Its process then ends.
func (c *Client) RemoveMember(ctx context.Context, id string) error {
	return c.changeGroup(ctx, remoting.RemoveMember, "id", id)
}

// TransferLeader makes that member the leader, or with "" any other than the present one.
func (c *Client) TransferLeader(ctx context.Context, id string) error {
	return c.changeGroup(ctx, remoting.TransferLeader, "id", id)
}

// PlanRecovery says what Recover would do on this node.
func (c *Client) PlanRecovery(ctx context.Context) (plan remoting.RecoveryPlan, err error) {
	err = c.readJSON(ctx, &remoting.Command{Code: remoting.PlanRecovery}, &plan)
	return plan, err
}

// Recover makes this node the only member of a group that has lost its majority.
func (c *Client) Recover(ctx context.Context, plan remoting.RecoveryPlan) error {
	return c.changeGroup(ctx, remoting.Recover, "id", plan.ID, "maxOffset", strconv.FormatInt(plan.MaxOffset, 10))
}

func (c *Client) changeGroup(ctx context.Context, code int32, fields ...string) error {
	req := &remoting.Command{Code: code}
	for i := 0; i < len(fields); i += 2 {
		req.Add(fields[i], fields[i+1])
	}
	_, err := c.write(ctx, req)
	return err
}
