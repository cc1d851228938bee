package main

import (
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"dlnode/internal/base/testutil"
)

// eachCommand visits the commands that help lists, each with its whole name.
func eachCommand(name string, commands []*cli.Command, visit func(name string, command *cli.Command)) {
	for _, command := range commands {
		if !command.Hidden {
			visit(name+" "+command.Name, command)
			eachCommand(name+" "+command.Name, command.Subcommands, visit)
		}
	}
}

// reached has a shell split an example, and returns the command that would then act. All flags are checked on the way.
func reached(t *testing.T, example string) (name string, err error) {
	_, line, _ := strings.Cut(example, "dlnode")
	for _, end := range []string{" |", " <", " >"} {
		line, _, _ = strings.Cut(line, end)
	}
	words, err := exec.Command("sh", "-c", `printf '%s\n' dlnode`+line).Output()
	testutil.Must(t, err)
	app := newApp()
	stub := func(c *cli.Context) error {
		if name = c.Command.HelpName; name == "dlnode" && c.Args().Present() {
			return fmt.Errorf("no command %s", c.Args().First())
		}
		if slices.ContainsFunc(c.Args().Slice(), func(arg string) bool { return strings.HasPrefix(arg, "--") }) {
			return fmt.Errorf("a flag follows an argument in %q", c.Args().Slice())
		}
		return nil
	}
	app.Action, app.Writer = stub, io.Discard
	eachCommand("", app.Commands, func(_ string, command *cli.Command) { command.Action = stub })
	err = app.Run(strings.Split(strings.TrimSuffix(string(words), "\n"), "\n"))
	return name, err
}

func TestEveryCommandHasJSONAndExamplesThatParse(t *testing.T) {
	check := func(name, usageText string, isParent bool) {
		if usageText == "" {
			t.Errorf("%s has no examples", name)
		}
		for example := range strings.Lines(usageText) {
			got, err := reached(t, strings.TrimSpace(example))
			if err != nil || got != name && (!isParent || !strings.HasPrefix(got, name)) {
				t.Errorf("an example of %s reaches %q, %v: %s", name, got, err, example)
			}
		}
	}
	app := newApp()
	check("dlnode", app.UsageText, true)
	eachCommand("dlnode", app.Commands, func(name string, command *cli.Command) {
		isParent := len(command.Subcommands) > 0
		check(name, command.UsageText, isParent)
		if !isParent && !slices.Contains(flagNames(command.Flags), "--json") && name != "dlnode completion" { // which prints a script
			t.Errorf("%s has no --json", name)
		}
	})
	for _, bad := range []string{"dlnode send --topik T", "dlnode bench --size 0", "dlnode status now", "dlnode serve", "dlnode trace k --json"} {
		if _, err := reached(t, bad); err == nil {
			t.Errorf("%s passes for an example", bad)
		}
	}
}
