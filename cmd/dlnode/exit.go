package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"dlnode/store"
)

// Exit codes. Scripts depend on them.
const (
	exitFailed  = 1
	exitUsage   = 2
	exitUnknown = 3 // a write that may or may not have been made
)

// A usageError is a mistake on the command line, found before anything is done.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// report prints a command's error, and returns its exit code.
func report(err error) int {
	if err == nil {
		return 0
	}
	if e, ok := errors.AsType[jsonError](err); ok {
		e.log()
	} else {
		fmt.Fprintln(os.Stderr, "dlnode:", text(strings.ReplaceAll(err.Error(), "\n", "; ")))
		if next := advice(err); next != "" {
			fmt.Fprintln(os.Stderr, "dlnode:", text(next))
		}
	}
	if is[usageError](err) {
		return exitUsage
	}
	if errors.Is(err, store.ErrUnknownOutcome) {
		return exitUnknown
	}
	return exitFailed
}
