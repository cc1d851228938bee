// Command dlnode is a RocketMQ broker and name server replicated by Raft, and
// the tools to try it out. docs/cli.md is its manual.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"

	"dlnode/store"
)

// Exit codes. Scripts depend on them.
const (
	exitFailed  = 1
	exitUsage   = 2
	exitUnknown = 3 // a send that may or may not be stored
)

// A usageError is a mistake on the command line, found before anything is done.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := newApp().RunContext(ctx, os.Args)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "dlnode:", text(strings.ReplaceAll(err.Error(), "\n", "; ")))
	if _, ok := errors.AsType[usageError](err); ok {
		return exitUsage
	}
	if errors.Is(err, store.ErrUnknownOutcome) {
		return exitUnknown
	}
	return exitFailed
}

func newApp() *cli.App {
	onUsageError := func(c *cli.Context, err error, _ bool) error {
		return usagef("%w; see %s --help", err, c.Command.HelpName)
	}
	app := &cli.App{
		Name:        "dlnode",
		Usage:       "a RocketMQ broker and name server, replicated by Raft",
		UsageText:   "dlnode --store DIR [--listen ADDR] [--peers LIST --id ID] [--set KEY=VALUE]...\ndlnode -c broker.conf [options]\ndlnode COMMAND [options]",
		Description: "Without a command, dlnode runs one node. To try it out, run: dlnode dev\nFor the keys of --set and broker.conf, run: dlnode config keys",
		Flags:       nodeFlags(),
		Action:      runNode,
		Commands: []*cli.Command{
			devCommand(), statusCommand(), sendCommand(), consumeCommand(), queryCommand(),
			topicCommand(), groupCommand(), memberCommand(), transferCommand(), recoverCommand(), promoteCommand(),
			dumpCommand(), verifyCommand(), benchCommand(), configCommand(),
		},
		DisableSliceFlagSeparator: true, // a value of --set may hold commas
		OnUsageError:              onUsageError,
		ExitErrHandler:            func(*cli.Context, error) {}, // run alone reports and exits
	}
	for _, command := range app.Commands {
		command.OnUsageError = onUsageError
		command.HideHelpCommand = true // "help" is a message body like any other
		command.Before = checkCommandLine
	}
	return app
}

// checkCommandLine refuses what a command would otherwise pass over in silence.
func checkCommandLine(c *cli.Context) error {
	if early := c.Lineage()[1].LocalFlagNames(); len(early) > 0 {
		return usagef("--%s comes before %q: a command's flags follow its name", early[0], c.Command.Name)
	}
	if c.Command.ArgsUsage == "" && c.Args().Present() {
		return usagef("%s takes no argument, but got %q", c.Command.Name, c.Args().First())
	}
	return nil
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
