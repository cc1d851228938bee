package main

import (
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	defaultSlack, monitorSlack = 50 * time.Microsecond, time.Millisecond
	// waitingThreads is about how many a loaded node has in system calls.
	waitingThreads = 10
)

// calmMonitor lets the kernel end the sleeps of Go's monitor thread up to monitorSlack late.
//
// While goroutines sit in fsync that thread wakes every 20 µs and its slack, which took a
// tenth of a loaded group's CPU time. It is running before main is, and an unprivileged
// thread can set only its own slack. So the program replaces itself, once: the slack
// outlasts exec. Any other slack than these two is the operator's choice, and stays.
func calmMonitor() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	switch timerSlack() {
	case defaultSlack:
		if self, err := os.Executable(); err == nil && setTimerSlack(monitorSlack) {
			_ = syscall.Exec(self, os.Args, os.Environ()) // if it fails, the node is only slower
			setTimerSlack(defaultSlack)
		}
	case monitorSlack:
		setTimerSlack(defaultSlack)
		_ = os.WriteFile("/proc/self/comm", []byte(filepath.Base(os.Args[0])), 0) // exec has named it after a link's target
		hastenThreads(runtime.GOMAXPROCS(0) + waitingThreads)
	}
}

// hastenThreads gives n threads the default slack back: one that runs goroutines naps before it
// takes over another's. Idle threads are used before new ones are made, so all of today's are among them.
func hastenThreads(n int) {
	var locked, ended sync.WaitGroup
	locked.Add(n)
	for range n {
		ended.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			setTimerSlack(defaultSlack)
			locked.Done()
			locked.Wait()
		})
	}
	ended.Wait()
}

func timerSlack() time.Duration {
	ns, _ := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0) // -1 after an error
	return time.Duration(ns)
}

func setTimerSlack(d time.Duration) (took bool) {
	return unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(d), 0, 0, 0) == nil && timerSlack() == d
}
