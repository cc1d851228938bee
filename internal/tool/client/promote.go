package client

import (
	"context"
	"strconv"

	"dlnode/internal/server/remoting"
)

// Promote makes a classic slave an ASYNC_MASTER, or with sync a SYNC_MASTER.
// Without force, a slave that is connected to its master refuses.
func (c *Client) Promote(ctx context.Context, sync, force bool) error {
	role := "ASYNC_MASTER"
	if sync {
		role = "SYNC_MASTER"
	}
	req := &remoting.Command{Code: remoting.Promote}
	req.Add("brokerRole", role)
	req.Add("force", strconv.FormatBool(force))
	_, err := c.write(ctx, req)
	return err
}
