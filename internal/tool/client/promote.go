package client

import (
	"context"

	"dlnode/internal/server/remoting"
)

// Promote makes a classic slave an ASYNC_MASTER, or with sync a SYNC_MASTER.
// Without force, a slave that is connected to its master refuses.
func (c *Client) Promote(ctx context.Context, sync, force bool) error {
	role := "ASYNC_MASTER"
	if sync {
		role = "SYNC_MASTER"
	}
	return c.change(ctx, remoting.NewCommand(remoting.Promote, "brokerRole", role, "force", force))
}
