package main

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"dlnode/internal/tool/client"
	"dlnode/store"
)

func consumeCommand() *cli.Command {
	return &cli.Command{
		Name:      "consume",
		Usage:     "print a topic's messages, without joining a group or committing offsets",
		UsageText: examples("dlnode consume --topic orders", "dlnode consume --topic orders --from first --no-wait --json"),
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
