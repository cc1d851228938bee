package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"github.com/xrash/smetrics"
)

// helpTemplate takes UsageText for the examples.
const helpTemplate = `{{.HelpName}}: {{.Usage}}

USAGE:
   {{.HelpName}}{{if .VisibleCommands}} COMMAND [options]{{else}} [options]{{with .ArgsUsage}} {{.}}{{end}}{{end}}{{with .Description}}

   {{wrap . 3}}{{end}}

EXAMPLES:
   {{wrap .UsageText 3}}{{if .VisibleCommands}}

COMMANDS:{{template "visibleCommandTemplate" .}}{{end}}

OPTIONS:{{template "visibleFlagTemplate" .}}
`

func init() {
	cli.AppHelpTemplate = strings.Replace(helpTemplate, "COMMAND [options]", "[COMMAND] [options]", 1)
	cli.CommandHelpTemplate, cli.SubcommandHelpTemplate = helpTemplate, helpTemplate
}

// examples makes a command's UsageText. Each is a whole line for a shell, which a test holds against the flags.
func examples(lines ...string) string { return strings.Join(lines, "\n") }

// family makes a command that only holds others. Its examples are the first of each.
func family(name, usage string, members ...*cli.Command) *cli.Command {
	var firsts []string
	for _, m := range members {
		first, _, _ := strings.Cut(m.UsageText, "\n")
		firsts = append(firsts, first)
	}
	names := commandNames(members)
	return &cli.Command{Name: name, Usage: usage, UsageText: examples(firsts...), ArgsUsage: "COMMAND", Subcommands: members, Action: func(c *cli.Context) error {
		if word := c.Args().First(); word != "" {
			return usagef("%s has no command %q: want one of %s%s", name, word, strings.Join(names, ", "), didYouMean(word, names))
		}
		return usagef("%s needs a command: one of %s", name, strings.Join(names, ", "))
	}}
}

// helpCommand replaces the library's, which knows only one word.
func helpCommand() *cli.Command {
	return &cli.Command{Name: "help", Aliases: []string{"h"}, Hidden: true, ArgsUsage: "[COMMAND]", Action: func(c *cli.Context) error {
		command := &cli.Command{Subcommands: c.App.Commands}
		for _, word := range c.Args().Slice() {
			names := commandNames(command.Subcommands)
			if command = command.Command(word); command == nil || command.Hidden {
				return fmt.Errorf("no help for %q%s", word, cmp.Or(didYouMean(word, names), "; see dlnode --help"))
			}
		}
		return newApp().RunContext(c.Context, slices.Concat([]string{"dlnode"}, c.Args().Slice(), []string{"--help"}))
	}}
}

func commandNames(commands []*cli.Command) (names []string) {
	for _, command := range commands {
		if !command.Hidden {
			names = append(names, command.Name)
		}
	}
	return names
}

func flagNames(flags []cli.Flag) (names []string) {
	for _, f := range flags {
		names = append(names, "--"+f.Names()[0])
	}
	return names
}

// prepare gives commands what all have in common.
func prepare(commands []*cli.Command) {
	for _, command := range commands {
		command.OnUsageError = onUsageError
		command.HideHelpCommand = true // "help" is a message body like any other
		command.Before = func(c *cli.Context) error {
			if err := checkCommandLine(c); err != nil {
				return err
			}
			return readEnv(c)
		}
		prepare(command.Subcommands)
	}
}

// checkCommandLine refuses what a command would otherwise pass over in silence.
func checkCommandLine(c *cli.Context) error {
	if early := c.Lineage()[1].LocalFlagNames(); len(early) > 0 {
		return usagef("--%s comes before %q: a command's flags follow its name", early[0], c.Command.Name)
	}
	word, flags, hint := c.Args().First(), flagNames(c.Command.Flags), ""
	if c.Command.ArgsUsage != "" || !c.Args().Present() {
		for _, arg := range c.Args().Tail() {
			if flag, _, _ := strings.Cut(arg, "="); slices.Contains(flags, flag) && c.Command.Subcommands == nil {
				return usagef("%s takes one %s, after its flags: put %s before %.40q", c.Command.Name, strings.Trim(c.Command.ArgsUsage, "[]"), flag, word)
			}
		}
		return nil
	}
	for _, flag := range []string{"--group", "--topic", "--store", "--config", "--server"} {
		if hint == "" && slices.Contains(flags, flag) && !c.IsSet(flag[2:]) {
			hint = fmt.Sprintf("; did you mean %s %s?", flag, text(word))
		}
	}
	return usagef("%s takes no argument, but got %q%s", c.Command.Name, word, hint)
}

// onUsageError improves on the flag package's error, which does not say what is wanted.
// That error has no type to tell the flag by, so this looks for it on the command line.
func onUsageError(c *cli.Context, err error, _ bool) error {
	args := os.Args[1:]
	if c.Command.Name != c.App.Name {
		args = c.Lineage()[1].Args().Tail()
	}
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		name, value, joined := strings.Cut(strings.TrimLeft(args[0], "-"), "=")
		i := slices.IndexFunc(c.Command.Flags, func(f cli.Flag) bool { return slices.Contains(f.Names(), name) })
		if i < 0 {
			if hint := didYouMean("--"+name, flagNames(c.Command.Flags)); hint != "" {
				return usagef("%w%s", err, hint)
			}
			break
		}
		f := c.Command.Flags[i]
		args = args[1:]
		if f.(cli.DocGenerationFlag).TakesValue() && !joined {
			if len(args) == 0 {
				break
			}
			value, args = args[0], args[1:]
		}
		if want := wantedInstead(f, value); want != "" {
			return usagef("--%s: %q: want %s", name, value, want)
		}
	}
	return usagef("%w; see %s --help", err, c.Command.HelpName)
}

// wantedInstead says what a flag takes, or is empty if it takes this value.
func wantedInstead(f cli.Flag, value string) string {
	switch f := f.(type) {
	case *envFlag:
		return wantedInstead(f.valueFlag, value)
	case *cli.DurationFlag:
		if _, err := time.ParseDuration(value); err != nil {
			return "a time with its unit, such as 10s"
		}
	case *cli.IntFlag, *cli.Int64Flag:
		if _, err := strconv.ParseInt(value, 0, 64); errors.Is(err, strconv.ErrSyntax) {
			return "a whole number"
		}
	}
	return ""
}

// unknownCommand is the error for a first word that names no command.
func unknownCommand(c *cli.Context, word string) error {
	names := commandNames(c.App.Commands)
	hint := didYouMean(word, names)
	for _, parent := range c.App.Commands {
		if hint == "" && parent.Command(word) != nil {
			hint = "; did you mean " + parent.Name + " " + word + "?"
		}
	}
	return usagef("unknown command %q%s", word, cmp.Or(hint, "; see dlnode --help"))
}

// didYouMean names the choice that word misspells or begins, if there is one.
func didYouMean(word string, choices []string) (hint string) {
	word = strings.ToLower(word)
	letters := len(strings.TrimLeft(word, "-"))
	least := min(letters/2, 2) + 1
	for _, choice := range choices {
		distance := smetrics.WagnerFischer(fmt.Sprintf("%.40s", word), choice, 1, 1, 1)
		if letters > 2 && strings.HasPrefix(choice, word) {
			distance = min(distance, 1)
		}
		if distance < least {
			least, hint = distance, "; did you mean "+choice+"?"
		}
	}
	return hint
}
