package client

import (
	"context"
	"math"

	"dlnode/internal/server/remoting"
)

// Pulse needs a connection that was dialled as a node.
func (c *Client) Pulse(ctx context.Context) (p remoting.Pulse, err error) {
	err = c.readJSON(ctx, &remoting.Command{Code: remoting.GetPulse}, &p)
	return p, err
}

// Resend gives the message at a position in the log to one group once more, through its retry
// topic and after the shortest delay. The message's count of tries goes on from where it was.
func (c *Client) Resend(ctx context.Context, consumerGroup string, pos int64) error {
	req := requestWith(remoting.SendBack, "group", consumerGroup)
	req.AddInt("offset", pos)
	req.AddInt("delayLevel", 1)
	req.AddInt("maxReconsumeTimes", math.MaxInt32)
	_, err := c.write(ctx, req)
	return err
}
