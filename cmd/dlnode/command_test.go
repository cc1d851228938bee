package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"dlnode/internal/testutil"
	"dlnode/store"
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
			if err != nil || got != name && !(isParent && strings.HasPrefix(got, name)) {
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

// inTerminal runs a shell command with a terminal for its input and output.
func inTerminal(t *testing.T, line string) *exec.Cmd {
	if err := exec.Command("script", "--version").Run(); err != nil && os.Getenv("CI") != "true" {
		t.Skip("util-linux's script is not installed")
	}
	cmd := exec.CommandContext(t.Context(), "script", "--quiet", "--return", "--command", line, os.DevNull)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "TERM=xterm", "SHELL=/bin/sh", "HISTFILE=/dev/null", "INPUTRC=/dev/null")
	return cmd
}

func TestTabCompletesInBash(t *testing.T) {
	t.Parallel()
	cmd := inTerminal(t, "bash --norc --noprofile")
	testutil.Must(t, os.WriteFile(filepath.Join(cmd.Dir, "broker.conf"), nil, 0o600))
	typed := `source <(dlnode completion bash)` + "\n"
	want := map[string]string{
		"dlnode top\tcr\t--que\t3":            "dlnode topic create --queues 3",
		"dlnode consume --from f\t":           "dlnode consume --from first",
		"dlnode --set flushDiskT\tSYNC_FLUSH": "dlnode --set flushDiskType=SYNC_FLUSH",
		"dlnode config check -c bro\t":        "dlnode config check -c broker.conf",
		"dlnode verify --store=bro\t":         "dlnode verify --store=broker.conf",
		"dlnode send -- --top\t":              "dlnode send -- --top",
	}
	for keys := range want {
		typed += keys + "\x01echo >>lines \n" // Ctrl-A goes to the line's start
	}
	stdin, err := cmd.StdinPipe()
	testutil.Must(t, err)
	_, err = io.WriteString(stdin, typed+"exit\n")
	testutil.Must(t, err)
	screen, err := cmd.CombinedOutput()
	testutil.Must(t, err)
	lines, err := os.ReadFile(filepath.Join(cmd.Dir, "lines"))
	testutil.Must(t, err)
	for keys, line := range want {
		if !strings.Contains(string(lines), line+"\n") {
			t.Errorf("%q does not become %q:\n%s\n%s", keys, line, lines, screen)
		}
	}
}

func TestBarIsForTerminalsAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, err := store.Open(store.Options{Dir: dir, SegmentSize: 1 << 20, Dispatch: store.DispatchOptions{NoIndex: true}})
	testutil.Must(t, err)
	_, err = s.Put(t.Context(), &store.Message{Topic: "T", Body: []byte("body")})
	testutil.Must(t, errors.Join(err, s.Close()))
	for flags, want := range map[string]bool{"": true, "--json": false, "2>&1 | cat": false} {
		screen, err := inTerminal(t, "dlnode verify --store '"+dir+"' "+flags).CombinedOutput()
		if err != nil || strings.Contains(string(screen), "verifying") != want || !strings.Contains(string(screen), "sound") {
			t.Errorf("with %q: %v: %q", flags, err, screen)
		}
	}
}
