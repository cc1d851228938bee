package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"dlnode/internal/broker"
	"dlnode/store"
)

// maxBody is the most that any node can be set to take.
const maxBody = broker.MessageSizeLimit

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
