package main

import (
	"context"
	"fmt"
	"time"

	"dlnode/internal/record"
	"dlnode/internal/remoting"
)

// pullsInFlight bounds the queues that are read at once.
const pullsInFlight = 16

// A puller reads a topic as a stock consumer does: over one connection, with one
// long poll for 32 messages in flight to each queue.
type puller struct {
	conn  *remoting.Client
	topic string
	ends  []int64
	visit func(record.Record) error
	begun int // queues; after the start, only callbacks use it
	ended chan error
}

// A cursor reads one queue after another.
type cursor struct {
	*puller
	req    remoting.Command
	queue  int
	offset int64
}

// pull calls visit, from one goroutine, for each queue's messages from the first
// up to its end. It checks their order and their bodies' CRCs.
func pull(ctx context.Context, addr, topic string, ends []int64, visit func(record.Record) error) error {
	conn, err := remoting.Dial(ctx, addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	width := min(len(ends), pullsInFlight)
	p := &puller{conn: conn, topic: topic, ends: ends, visit: visit, begun: width, ended: make(chan error, width)}
	for queue := range width {
		(&cursor{puller: p, queue: queue}).ask()
	}
	for range width {
		select {
		case <-ctx.Done():
			return fmt.Errorf("read %s: %w", topic, context.Cause(ctx))
		case err := <-p.ended:
			if err != nil {
				return fmt.Errorf("read %s: %w", topic, err)
			}
		}
	}
	return nil
}

func (c *cursor) ask() {
	req := &c.req
	req.Reset()
	req.Code = remoting.PullMessage
	req.Add("consumerGroup", "TOOLS_CONSUMER")
	req.Add("topic", c.topic)
	req.AddInt("queueId", int64(c.queue))
	req.AddInt("queueOffset", c.offset)
	req.Add("maxMsgNums", "32")
	if c.offset < c.ends[c.queue] {
		req.AddInt("sysFlag", remoting.PullSubscription|remoting.PullSuspend)
	} else {
		req.AddInt("sysFlag", remoting.PullSubscription) // an empty queue
	}
	req.Add("commitOffset", "0")
	req.AddInt("suspendTimeoutMillis", (15 * time.Second).Milliseconds())
	req.Add("subscription", "*")
	req.Add("subVersion", "0")
	req.Add("expressionType", "TAG")
	if err := c.conn.Go(req, c.answered); err != nil {
		c.ended <- err
	}
}

func (c *cursor) answered(resp *remoting.Command, err error) {
	if err == nil {
		err = c.take(resp)
	}
	switch {
	case err != nil:
		c.ended <- fmt.Errorf("queue %d at %d: %w", c.queue, c.offset, err)
	case c.offset < c.ends[c.queue]:
		c.ask()
	case c.begun < len(c.ends):
		c.queue, c.offset = c.begun, 0
		c.begun++
		c.ask()
	default:
		c.ended <- nil
	}
}

func (c *cursor) take(resp *remoting.Command) error {
	switch resp.Code {
	case remoting.PullNotFound, remoting.PullRetryImmediately:
		return nil
	case remoting.Success:
	default:
		return fmt.Errorf("code %d: %q", resp.Code, resp.Remark)
	}
	for rest := resp.Body; len(rest) > 0 && c.offset < c.ends[c.queue]; c.offset++ {
		r, after, err := record.Parse(rest)
		if err != nil {
			return err
		}
		if r.QueueOffset() != c.offset {
			return fmt.Errorf("the message has the offset %d", r.QueueOffset())
		}
		if err := r.CheckBody(); err != nil {
			return err
		}
		if err := c.visit(r); err != nil {
			return err
		}
		rest = after
	}
	return nil
}
