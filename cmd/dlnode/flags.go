package main

import (
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"dlnode/store"
)

// clientFlags returns the flags of every command that talks to a node, and more.
func clientFlags(more ...cli.Flag) []cli.Flag {
	return slices.Concat(more, fromEnv(
		&cli.StringFlag{Name: "server", Value: devAddr, Usage: "the client `ADDR` of any node"},
		&cli.DurationFlag{Name: "timeout", Value: 10 * time.Second, Usage: "wait this `DURATION` for an answer", Action: positive[time.Duration]("timeout")},
	), []cli.Flag{jsonFlag()}, securityFlags())
}

// jsonFlag is every command's. See printRows and printResult.
func jsonFlag() cli.Flag {
	return &cli.BoolFlag{Name: "json", Usage: "print JSON, one object to a line", DisableDefaultText: true}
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

// required returns a usage error if one of the flags is missing or empty.
func required(c *cli.Context, flags ...string) error {
	for _, name := range flags {
		if c.String(name) == "" {
			return usagef("%s needs --%s", c.Command.Name, name)
		}
	}
	return nil
}
