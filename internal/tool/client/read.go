package client

import (
	"context"
	"math"
	"time"

	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// Pull returns some messages of a queue from offset on, and the offset to pull
// next. If there are none yet, the node waits up to wait for one.
func (c *Client) Pull(ctx context.Context, topic string, queue int32, offset int64, wait time.Duration) (messages []store.Message, next int64, err error) {
	flags := int64(remoting.PullSubscription)
	if wait > 0 {
		flags |= remoting.PullSuspend
	}
	req := queueRequest(remoting.PullMessage, topic, queue)
	req.Add("consumerGroup", group)
	req.AddInt("queueOffset", offset)
	req.AddInt("maxMsgNums", 32)
	req.AddInt("sysFlag", flags)
	req.AddInt("commitOffset", 0)
	req.AddInt("suspendTimeoutMillis", wait.Milliseconds())
	req.Add("subscription", "*")
	req.AddInt("subVersion", 0)
	req.Add("expressionType", "TAG")
	resp, err := c.read(ctx, req)
	if err != nil && (resp == nil || resp.Code < remoting.PullNotFound || resp.Code > remoting.PullOffsetMoved) {
		return nil, 0, err
	}
	if next, err = resp.Int("nextBeginOffset"); err != nil {
		return nil, 0, err
	}
	messages, err = store.Records(resp.Body).Messages()
	return messages, next, err
}

// Query returns the newest messages of a topic that have key, as many as the node
// allows, in the order of the log. A message's unique id counts as a key.
func (c *Client) Query(ctx context.Context, topic, key string) ([]store.Message, error) {
	req := remoting.NewCommand(remoting.QueryMessage, "topic", topic, "key", key, "maxNum", math.MaxInt32, "beginTimestamp", 0, "endTimestamp", math.MaxInt64)
	resp, err := c.read(ctx, req)
	if HasCode(err, remoting.QueryNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return store.Records(resp.Body).Messages()
}

// Lookup returns the message at a position in the log.
func (c *Client) Lookup(ctx context.Context, pos int64) ([]store.Message, error) {
	resp, err := c.read(ctx, remoting.NewCommand(remoting.ViewMessageByID, "offset", pos))
	if err != nil {
		return nil, err
	}
	return store.Records(resp.Body).Messages()
}
