package main

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"dlnode/internal/base/testutil"
	"dlnode/store"
)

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
