package client

import (
	"context"

	"dlnode/internal/broker"
	"dlnode/internal/server/remoting"
)

// CopiesByKey returns the newest records that have a key and belong to a topic, or with "" to any.
func (c *Client) CopiesByKey(ctx context.Context, topic, key string) (found broker.Copies, err error) {
	req := requestWith(remoting.FindCopies, "key", key)
	req.Add("topic", topic)
	err = c.readJSON(ctx, req, &found)
	return found, err
}

// CopyAt returns the record at a position in the log, if one is there.
func (c *Client) CopyAt(ctx context.Context, pos int64) (found broker.Copies, err error) {
	req := &remoting.Command{Code: remoting.FindCopies}
	req.AddInt("offset", pos)
	err = c.readJSON(ctx, req, &found)
	return found, err
}

// Readers returns the groups that have an offset in a queue's topic or subscribe to it, or else the one that is named.
func (c *Client) Readers(ctx context.Context, topic string, queue int32, consumerGroup string) (readers broker.Readers, err error) {
	req := queueRequest(remoting.GetReaders, topic, queue)
	req.Add("consumerGroup", consumerGroup)
	err = c.readJSON(ctx, req, &readers)
	return readers, err
}
