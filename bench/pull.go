package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	"dlnode/internal/base/record"
	"dlnode/internal/server/remoting"
)

// pullsInFlight bounds the queues that are read at once.
const pullsInFlight = 16

// A puller reads a topic as a stock consumer does: over one connection, with one long
// poll for 32 messages in flight to each queue. It writes each request as soon as it has
// the last one's answer: requests that gathered for a common write would leave the broker idle.
type puller struct {
	conn          net.Conn
	topic         string
	offsets, ends []int64
	visit         func(record.Record) error
	req           remoting.Command
	frame         []byte
}

// pull calls visit for each queue's messages from the first up to its end. It checks their order and their bodies' CRCs.
func pull(ctx context.Context, addr, topic string, ends []int64, visit func(record.Record) error) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	hangUp := func() { _ = conn.Close() } // no answer that counts is still to come
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	p := &puller{conn: conn, topic: topic, offsets: make([]int64, len(ends)), ends: ends, visit: visit}
	if err := p.run(); err != nil {
		return fmt.Errorf("read %s: %w", topic, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

func (p *puller) run() error {
	begun := min(len(p.ends), pullsInFlight)
	for queue := range begun {
		if err := p.ask(queue); err != nil {
			return err
		}
	}
	answers := remoting.NewReader(p.conn, remoting.MaxFrameSize)
	for ended := 0; ended < len(p.ends); {
		resp, err := answers.Next()
		if err != nil {
			return err
		}
		if resp.Flag&remoting.FlagResponse == 0 {
			continue
		}
		queue := int(resp.Opaque)
		if err := p.take(queue, resp); err != nil {
			return fmt.Errorf("queue %d at %d: %w", queue, p.offsets[queue], err)
		}
		if p.offsets[queue] == p.ends[queue] {
			if ended++; begun == len(p.ends) {
				continue
			}
			queue = begun
			begun++
		}
		if err := p.ask(queue); err != nil {
			return err
		}
	}
	return nil
}

func (p *puller) ask(queue int) error {
	req := &p.req
	req.Reset()
	req.Code, req.Opaque = remoting.PullMessage, int32(queue)
	req.Add("consumerGroup", "TOOLS_CONSUMER")
	req.Add("topic", p.topic)
	req.AddInt("queueId", int64(queue))
	req.AddInt("queueOffset", p.offsets[queue])
	req.Add("maxMsgNums", "32")
	if p.offsets[queue] < p.ends[queue] {
		req.AddInt("sysFlag", remoting.PullSubscription|remoting.PullSuspend)
	} else {
		req.AddInt("sysFlag", remoting.PullSubscription) // an empty queue
	}
	req.Add("commitOffset", "0")
	req.AddInt("suspendTimeoutMillis", (15 * time.Second).Milliseconds())
	req.Add("subscription", "*")
	req.Add("subVersion", "0")
	req.Add("expressionType", "TAG")
	p.frame = req.AppendFrame(p.frame[:0])
	_, err := p.conn.Write(p.frame)
	return err
}

func (p *puller) take(queue int, resp *remoting.Command) error {
	switch resp.Code {
	case remoting.PullNotFound, remoting.PullRetryImmediately:
		return nil
	case remoting.Success:
	default:
		return fmt.Errorf("code %d: %q", resp.Code, resp.Remark)
	}
	for rest := resp.Body; len(rest) > 0 && p.offsets[queue] < p.ends[queue]; p.offsets[queue]++ {
		r, after, err := record.Parse(rest)
		if err != nil {
			return err
		}
		if r.QueueOffset() != p.offsets[queue] {
			return fmt.Errorf("the message has the offset %d", r.QueueOffset())
		}
		if err := r.CheckBody(); err != nil {
			return err
		}
		if err := p.visit(r); err != nil {
			return err
		}
		rest = after
	}
	return nil
}
