package client

import (
	"context"

	"dlnode/internal/broker"
	"dlnode/internal/server/remoting"
)

// CopiesByKey returns the newest records that have a key and belong to a topic, or with "" to any.
func (c *Client) CopiesByKey(ctx context.Context, topic, key string) (broker.Copies, error) {
	return ask[broker.Copies](ctx, c, remoting.NewCommand(remoting.FindCopies, "key", key, "topic", topic))
}

// CopyAt returns the record at a position in the log, if one is there.
func (c *Client) CopyAt(ctx context.Context, pos int64) (broker.Copies, error) {
	return ask[broker.Copies](ctx, c, remoting.NewCommand(remoting.FindCopies, "offset", pos))
}

// Readers returns the groups that have an offset in a queue's topic or subscribe to it, or else the one that is named.
func (c *Client) Readers(ctx context.Context, topic string, queue int32, consumerGroup string) (broker.Readers, error) {
	req := queueRequest(remoting.GetReaders, topic, queue).With("consumerGroup", consumerGroup)
	return ask[broker.Readers](ctx, c, req)
}
