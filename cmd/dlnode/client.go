package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"dlnode/internal/broker"
	"dlnode/internal/client"
	"dlnode/store"
)

// maxBody is the most that any node can be set to take.
const maxBody = broker.MessageSizeLimit

// clientFlags returns the flags of every command that talks to a node, and more.
func clientFlags(more ...cli.Flag) []cli.Flag {
	return append(append(more,
		&cli.StringFlag{Name: "server", Value: devAddr, Usage: "the client `ADDR` of any node"},
		&cli.DurationFlag{Name: "timeout", Value: 10 * time.Second, Usage: "how long to wait for an answer", Action: positive[time.Duration]("timeout")},
		&cli.BoolFlag{Name: "json", Usage: "print JSON, one object to a line", DisableDefaultText: true},
	), securityFlags()...)
}

func topicFlag(byDefault string) cli.Flag {
	return &cli.StringFlag{Name: "topic", Value: byDefault, Usage: "the topic's `NAME`", Action: func(_ *cli.Context, name string) error {
		if err := store.CheckTopic(name); err != nil {
			return usagef("--topic: %w", err)
		}
		return nil
	}}
}

func positive[T ~int | ~int64](flag string) func(*cli.Context, T) error {
	return func(_ *cli.Context, v T) error {
		if v <= 0 {
			return usagef("--%s: %v: want more than 0", flag, v)
		}
		return nil
	}
}

func between(flag string, lowest, highest int) func(*cli.Context, int) error {
	return func(_ *cli.Context, v int) error {
		if v < lowest || v > highest {
			return usagef("--%s: %d: want %d to %d", flag, v, lowest, highest)
		}
		return nil
	}
}

// connect returns a client of --server, and a context that ends at --timeout.
func connect(c *cli.Context) (ctx context.Context, node *client.Client, done func()) {
	ctx, cancel := context.WithTimeout(c.Context, c.Duration("timeout"))
	node = newClient(c, c.String("server"))
	return ctx, node, func() {
		cancel()
		node.Close()
	}
}

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:  "status",
		Usage: "show a node's role, log and members",
		Flags: clientFlags(),
		Action: func(c *cli.Context) error {
			ctx, node, done := connect(c)
			defer done()
			status, err := node.Status(ctx)
			if err != nil {
				return err
			}
			if c.Bool("json") {
				return printJSON(status)
			}
			return printStatus(status)
		},
	}
}

func sendCommand() *cli.Command {
	return &cli.Command{
		Name:      "send",
		Usage:     "send one message; a BODY of - is read from standard input",
		ArgsUsage: "BODY",
		Flags: clientFlags(
			topicFlag(""),
			&cli.StringFlag{Name: "tag", Usage: "the message's `TAG`"},
			&cli.StringSliceFlag{Name: "key", Usage: "a `KEY` to find the message by; may be repeated"},
			&cli.IntFlag{Name: "queue", Usage: "the queue's `ID`", Action: between("queue", 0, 1<<31-1)},
			&cli.IntFlag{Name: "delay-level", Usage: "deliver it after the delay of this `LEVEL`; by default 1 is 1 s and 18 is 2 h", DefaultText: "none", Action: between("delay-level", 0, 1<<31-1)},
		),
		Action: runSend,
	}
}

func runSend(c *cli.Context) error {
	if c.NArg() != 1 {
		return usagef("send takes one BODY, after its flags, but got %d arguments", c.NArg())
	}
	if err := required(c, "topic"); err != nil {
		return err
	}
	m := store.Message{Topic: c.String("topic"), QueueID: int32(c.Int("queue")), Body: []byte(c.Args().First())}
	uniqueKey := rand.Text()
	m.Properties = m.Properties.With("UNIQ_KEY", uniqueKey)
	if level := c.Int("delay-level"); level > 0 {
		m.Properties = m.Properties.With("DELAY", strconv.Itoa(level))
	}
	for _, label := range []struct{ flag, property, value string }{
		{"tag", "TAGS", c.String("tag")},
		{"key", "KEYS", strings.Join(c.StringSlice("key"), " ")},
	} {
		if strings.ContainsAny(label.value, "\x01\x02") {
			return usagef("--%s: %q: the bytes 1 and 2 separate properties, and cannot be in one", label.flag, label.value)
		}
		if label.value != "" {
			m.Properties = m.Properties.With(label.property, label.value)
		}
	}
	if c.Args().First() == "-" {
		var err error
		if m.Body, err = readStdin(c.Context); err != nil {
			return err
		}
	}

	ctx, node, done := connect(c)
	defer done()
	receipt, err := node.Send(ctx, m)
	if err != nil {
		return err
	}
	sent := struct {
		place
		Status string `json:"status,omitempty"`
	}{place{receipt.IDs[0], m.Topic, receipt.QueueID, receipt.QueueOffset}, shortfalls[receipt.Code]}
	if c.Bool("json") {
		err = printJSON(sent)
	} else {
		_, err = fmt.Println(cmp.Or(sent.Status, "SEND_OK"), sent.place)
	}
	if err == nil && sent.Status != "" {
		err = fmt.Errorf("%w: %s: the master has the message, but it could still be lost", store.ErrUnknownOutcome, sent.Status)
	}
	return err
}

// shortfalls are RocketMQ's names for the response codes of a send that is stored, but not safely.
var shortfalls = map[int32]string{10: "FLUSH_DISK_TIMEOUT", 11: "SLAVE_NOT_AVAILABLE", 12: "FLUSH_SLAVE_TIMEOUT"}

// readStdin reads a body. It gives way to Ctrl-C, which a read by itself does not.
func readStdin(ctx context.Context) ([]byte, error) {
	var body []byte
	read := make(chan error, 1)
	go func() {
		var err error
		body, err = io.ReadAll(io.LimitReader(os.Stdin, maxBody+1))
		read <- err
	}()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case err := <-read:
		if len(body) > maxBody {
			return nil, fmt.Errorf("the body is over %d bytes, the most that send takes", maxBody)
		}
		return body, err
	}
}

func consumeCommand() *cli.Command {
	return &cli.Command{
		Name:  "consume",
		Usage: "print a topic's messages, without joining a group or committing offsets",
		Flags: clientFlags(
			topicFlag(""),
			&cli.StringFlag{Name: "from", Value: "last", Usage: "first: begin with the stored messages; last: print only new ones"},
			&cli.Int64Flag{Name: "count", Usage: "stop after `N` messages", DefaultText: "at Ctrl-C", Action: positive[int64]("count")},
			&cli.BoolFlag{Name: "no-wait", Usage: "with --from first, stop after the stored messages", DisableDefaultText: true},
		),
		Action: runConsume,
	}
}

func runConsume(c *cli.Context) error {
	if err := required(c, "topic"); err != nil {
		return err
	}
	from := c.String("from")
	if from != "first" && from != "last" {
		return usagef("--from: %q: want first or last", from)
	}
	if c.Bool("no-wait") && from != "first" {
		return usagef("--no-wait would print nothing: it needs --from first")
	}
	node := newClient(c, c.String("server"))
	defer node.Close()
	errEnough := errors.New("enough")
	var printed int64
	count, asJSON := c.Int64("count"), c.Bool("json")
	consumer := client.Consumer{Topic: c.String("topic"), FromFirst: from == "first", Follow: !c.Bool("no-wait"), Patience: c.Duration("timeout")}
	err := node.Consume(c.Context, consumer, func(m *store.Message) (err error) {
		if v := newView(m); asJSON {
			err = printJSON(v)
		} else {
			_, err = fmt.Println(text(v.body()))
		}
		if printed++; err == nil && printed == count {
			return errEnough
		}
		return err
	})
	if errors.Is(err, errEnough) || c.Err() != nil {
		return nil
	}
	return err
}

func queryCommand() *cli.Command {
	return &cli.Command{
		Name:  "query",
		Usage: "find messages by --topic and --key, or one by --id",
		Flags: clientFlags(
			topicFlag(""),
			&cli.StringFlag{Name: "key", Usage: "a `KEY` of the messages, or the unique id that a producer gave one"},
			&cli.StringFlag{Name: "id", Usage: "the offset `ID` that send printed"},
		),
		Action: runQuery,
	}
}

func runQuery(c *cli.Context) error {
	ctx, node, done := connect(c)
	defer done()
	var found []store.Message
	var err error
	switch topic, key, id := c.String("topic"), c.String("key"), c.String("id"); {
	case id == "" && topic != "" && key != "":
		found, err = node.Query(ctx, topic, key)
	case id != "" && key == "":
		_, pos, parseErr := store.ParseID(id)
		if parseErr != nil {
			return usagef("--id: %w", parseErr)
		}
		found, err = node.Lookup(ctx, pos)
		// Only the position is looked up, and another group's id may share it.
		if len(found) > 0 && (!strings.EqualFold(found[0].ID(), id) || topic != "" && found[0].Topic != topic) {
			found = nil
		}
	default:
		return usagef("query needs --topic and --key, or --id")
	}
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return errors.New("no such message")
	}
	for i := range found {
		if v := newView(&found[i]); c.Bool("json") {
			err = printJSON(v)
		} else {
			_, err = fmt.Println(v.line())
		}
		if err != nil {
			return err
		}
	}
	return nil
}
