// Client sends a few messages with the stock RocketMQ Go client and consumes them.
// Nothing in it is particular to dlnode.
//
//	go run ./cmd/dlnode dev
//	go run -C examples/client . [-server 127.0.0.1:9876]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

const topic = "Greetings"

func main() {
	server := flag.String("server", "127.0.0.1:9876", "the `address` of any node")
	flag.Parse()
	rlog.SetLogLevel("fatal")
	if err := run(primitive.NewPassthroughResolver([]string{*server})); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", *server, err)
		os.Exit(1)
	}
}

func run(nameServer primitive.NsResolver) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	sent, err := produce(ctx, nameServer)
	if err != nil {
		return fmt.Errorf("produce: %w", err)
	}
	if err := consume(ctx, nameServer, sent); err != nil {
		return fmt.Errorf("consume: %w", err)
	}
	return nil
}

// produce returns the ids of the messages it sent. The first send creates the topic.
func produce(ctx context.Context, nameServer primitive.NsResolver) (sent map[string]bool, err error) {
	p, err := rocketmq.NewProducer(producer.WithNsResolver(nameServer))
	if err != nil {
		return nil, err
	}
	if err := p.Start(); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, p.Shutdown()) }()

	sent = make(map[string]bool)
	for i := range 3 {
		msg := primitive.NewMessage(topic, fmt.Appendf(nil, "hello %d", i))
		res, err := p.SendSync(ctx, msg)
		if err != nil {
			return nil, err
		}
		fmt.Printf("sent %q to queue %d at offset %d\n", msg.Body, res.MessageQueue.QueueId, res.QueueOffset)
		sent[res.MsgID] = true
	}
	return sent, nil
}

// consume prints messages until it has seen every id in wanted.
func consume(ctx context.Context, nameServer primitive.NsResolver, wanted map[string]bool) (err error) {
	c, err := rocketmq.NewPushConsumer(
		consumer.WithNsResolver(nameServer),
		consumer.WithGroupName("greeters"),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	)
	if err != nil {
		return err
	}
	received := make(chan *primitive.MessageExt)
	err = c.Subscribe(topic, consumer.MessageSelector{}, func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, msg := range msgs {
			received <- msg
		}
		return consumer.ConsumeSuccess, nil
	})
	if err != nil {
		return err
	}
	if err := c.Start(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Shutdown()) }() // commits the group's offsets

	for len(wanted) > 0 {
		select {
		case msg := <-received:
			fmt.Printf("received %q from queue %d at offset %d\n", msg.Body, msg.Queue.QueueId, msg.QueueOffset)
			delete(wanted, msg.MsgId)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
