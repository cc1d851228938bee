package client

import (
	"context"

	"dlnode/internal/server/remoting"
)

// Digest has the node check a stretch of its committed log, and returns that
// stretch's SHA-256 in hex. It returns "" if the node does not hold all of it.
func (c *Client) Digest(ctx context.Context, from, to int64) (string, error) {
	resp, err := c.read(ctx, remoting.NewCommand(remoting.GetDigest, "from", from, "to", to))
	if HasCode(err, remoting.QueryNotFound) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	return resp.Get("sha256"), nil
}
