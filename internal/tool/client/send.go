package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// NewTopicQueues is the number of queues that a send asks for if it creates its
// topic. Stock producers ask for the same.
const NewTopicQueues = 4

// A Receipt says where a send's messages are.
type Receipt struct {
	IDs         []string // the offset id of each
	QueueID     int32
	QueueOffset int64 // of the first
	// Code is 0, or 10 to 12 if a classic master has the messages, but not as safely as it is set to.
	Code int32
}

// Send stores one message, or several as a batch, in the first one's queue.
func (c *Client) Send(ctx context.Context, messages ...store.Message) (Receipt, error) {
	first := &messages[0]
	req := &remoting.Command{Code: remoting.SendMessageV2, Fields: make([]remoting.Field, 0, 10)}
	req.Add("a", group)
	req.Add("b", first.Topic)
	req.Add("c", "TBW102")
	req.AddInt("d", NewTopicQueues)
	req.AddInt("e", int64(first.QueueID))
	req.AddInt("f", int64(first.SysFlag))
	req.AddInt("g", time.Now().UnixMilli())
	req.AddInt("h", int64(first.Flag))
	if len(messages) == 1 {
		req.Add("i", string(first.Properties))
		req.Body = first.Body
	} else {
		req.Code = remoting.SendBatch
		req.Add("m", "true")
		for _, m := range messages {
			req.Body = remoting.AppendBatchEntry(req.Body, remoting.BatchEntry{Flag: m.Flag, Body: m.Body, Properties: string(m.Properties)})
		}
	}
	resp, err := c.write(ctx, req)
	// RocketMQ's clients take the response codes in this range for a stored message.
	if err != nil && (resp == nil || resp.Code < remoting.FlushDiskTimeout || resp.Code > remoting.FlushSlaveTimeout) {
		return Receipt{}, err
	}
	queue, queueErr := resp.Int("queueId")
	offset, offsetErr := resp.Int("queueOffset")
	if err := errors.Join(queueErr, offsetErr); err != nil {
		return Receipt{}, fmt.Errorf("%w: the answer from %s: %w", store.ErrUnknownOutcome, c.addr, err)
	}
	return Receipt{strings.Split(resp.Get("msgId"), ","), int32(queue), offset, resp.Code}, nil
}
