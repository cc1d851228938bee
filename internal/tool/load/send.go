package load

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"time"

	"dlnode/internal/base/wait"
	"dlnode/internal/server/remoting"
	"dlnode/internal/tool/client"
	"dlnode/store"
)

// A Target is where a load of sends goes, and what they carry.
type Target struct {
	Addr        string
	Topic       string // created if it does not exist
	BodySize    int
	Connections int
	Encoding    remoting.Encoding
	Dial        client.Dialer // nil for neither TLS nor signatures
	Patience    time.Duration // how long answers are awaited after the run's end
}

// Send runs a load through a node's client port. As from a stock producer, each
// message has a unique key, and the topic's queues take turns. Send then
// requires the topic to have grown by at least what was acked.
func Send(ctx context.Context, o Options, t Target) (Result, error) {
	// Ending ctx starts no more sends, but those in flight are still answered.
	callCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), o.Duration+t.Patience)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(t.Patience, cancel) })()

	var clients []*client.Client
	for range t.Connections {
		c := client.New(t.Addr)
		if c.Encoding = t.Encoding; t.Dial != nil {
			c.Dial = t.Dial
		}
		defer c.Close()
		clients = append(clients, c)
	}
	queues, before, err := prepare(ctx, clients[0], t)
	if err != nil {
		return Result{}, err
	}

	body := make([]byte, t.BodySize)
	_, _ = rand.Read(body) // never fails
	keyPrefix := rand.Text()[:20]
	result, err := Run(ctx, o, func(writer int, seq int64) error {
		m := store.Message{Topic: t.Topic, QueueID: int32(seq % int64(queues)), Body: body}
		m.Properties = m.Properties.With("UNIQ_KEY", keyPrefix+strconv.FormatInt(1<<44+seq, 16))
		_, err := clients[writer%len(clients)].Send(callCtx, m)
		return err
	})
	if err != nil {
		return result, fmt.Errorf("after %d acked sends: %w", result.Acked, err)
	}
	for { // a follower may be a moment behind
		after, err := clients[0].Total(callCtx, t.Topic, queues)
		if err != nil {
			return result, fmt.Errorf("count back the %d acked messages: %w", result.Acked, err)
		}
		if after-before >= result.Acked {
			return result, nil
		}
		if !wait.Sleep(callCtx, 10*time.Millisecond) {
			return result, fmt.Errorf("%d messages were acked, but the topic grew by %d", result.Acked, after-before)
		}
	}
}

// prepare returns the topic's number of queues and of messages.
func prepare(ctx context.Context, c *client.Client, t Target) (queues int, total int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, t.Patience)
	defer cancel()
	queues, err = c.Queues(ctx, t.Topic)
	if client.HasCode(err, remoting.TopicNotExist) {
		return client.NewTopicQueues, 0, c.CreateTopic(ctx, t.Topic, client.NewTopicQueues)
	}
	if err != nil {
		return 0, 0, err
	}
	total, err = c.Total(ctx, t.Topic, queues)
	return queues, total, err
}
