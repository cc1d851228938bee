package main

import (
	"os"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const defaultSlack, nodeSlack = 50 * time.Microsecond, time.Millisecond

// slackenTimers lets the kernel end this process's sleeps up to nodeSlack late.
//
// While goroutines sit in fsync, Go's monitor thread wakes every 20 µs and its slack,
// which took a tenth of a loaded group's CPU time. That thread is running before main is, and
// an unprivileged thread can set only its own slack. So the program replaces itself, once:
// the slack outlasts exec. Any but the kernel's default is the operator's choice, and stays.
func slackenTimers() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	self, err := os.Executable()
	if err != nil || timerSlack() != defaultSlack {
		return
	}
	if unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(nodeSlack), 0, 0, 0) == nil && timerSlack() == nodeSlack {
		_ = syscall.Exec(self, os.Args, os.Environ()) // if it fails, the node is only slower
	}
}

func timerSlack() time.Duration {
	ns, _ := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0) // -1 after an error
	return time.Duration(ns)
}
