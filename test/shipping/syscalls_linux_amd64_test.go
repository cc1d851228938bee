package shipping_test

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// notInANode lists the functions that are linked in but that a node never calls.
var notInANode = []string{
	"syscall.forkAndExecInChild1", // dlnode dev starts processes
	"syscall.Fchown",              // a method of os.File
}

var (
	function = regexp.MustCompile(`^TEXT (\S+)\(SB\)`)
	// A call's number is a constant in AX or, for a wrapper that is written in assembly, on the stack.
	loadsNumber = regexp.MustCompile(`\tMOV[LQ] \$(0x[0-9a-f]+), (AX|0\(SP\))`)
	callsKernel = regexp.MustCompile(`\tSYSCALL|\tCALL \S+\.(Raw|raw|rawVfork)?Syscall(6|NoError)?[.(]`)
)

// systemCalls returns the name of each system call in the binary's machine code, with a function that makes it.
func systemCalls(t *testing.T) map[string]string {
	dir := clone(t)
	names := map[int64]string{}
	table := read(t, strings.TrimSpace(run(t, dir, "go", "list", "-f", "{{.Dir}}", "golang.org/x/sys/unix")), "zsysnum_linux_amd64.go")
	for _, m := range regexp.MustCompile(`SYS_(\w+) += (\d+)`).FindAllStringSubmatch(table, -1) {
		number, _ := strconv.ParseInt(m[2], 10, 64)
		names[number] = strings.ToLower(m[1])
	}
	// The release's binary is the same but for its symbols, which the disassembler needs.
	binary := t.TempDir() + "/dlnode"
	run(t, dir, "env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-o", binary, "./cmd/dlnode")
	calls := map[string]string{}
	var caller, call string
	for line := range strings.Lines(run(t, dir, "sh", "-c", `go tool objdump "$0" | grep -E '^TEXT|MOV[LQ] [$]|Syscall|SYSCALL'`, binary)) {
		if m := function.FindStringSubmatch(line); m != nil {
			caller, call = m[1], ""
		} else if m := loadsNumber.FindStringSubmatch(line); m != nil {
			number, _ := strconv.ParseInt(m[1], 0, 64)
			call = names[number]
		} else if call != "" && callsKernel.MatchString(line) && !slices.Contains(notInANode, caller) {
			calls[call], call = caller, ""
		}
	}
	return calls
}

// allowedBy returns the system calls that a unit's filter lets through.
func allowedBy(t *testing.T, unit string) map[string]bool {
	sets := map[string][]string{}
	for text := range strings.SplitSeq(run(t, "", "systemd-analyze", "syscall-filter"), "\n\n") {
		if words := strings.Fields(regexp.MustCompile(`#.*`).ReplaceAllString(text, "")); len(words) > 0 {
			sets[words[0]] = words[1:]
		}
	}
	allowed := map[string]bool{}
	var mark func(names []string, allow bool)
	mark = func(names []string, allow bool) {
		for _, name := range names {
			allowed[name] = allow
			mark(sets[name], allow)
		}
	}
	for _, m := range regexp.MustCompile(`(?m)^SystemCallFilter=(~?)(.*)$`).FindAllStringSubmatch(unit, -1) {
		mark(strings.Fields(m[2]), m[1] == "")
	}
	return allowed
}

func TestTheUnitAllowsEverySystemCallInTheBinary(t *testing.T) {
	t.Parallel()
	need(t, "systemd-analyze")
	calls, allowed := systemCalls(t), allowedBy(t, read(t, clone(t), "deploy/dlnode.service"))
	for _, known := range []string{"futex", "accept4", "fdatasync", "mincore"} {
		if calls[known] == "" {
			t.Fatalf("the search has missed %s, and found %v", known, slices.Sorted(maps.Keys(calls)))
		}
	}
	for call, caller := range calls {
		if !allowed[call] {
			t.Errorf("the unit blocks %s, which %s calls", call, caller)
		}
	}
	if allowed["mount"] || allowed["setuid"] {
		t.Error("the unit allows privileged calls")
	}
}
