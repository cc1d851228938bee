package wait

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Timer calls a function after waits of less than a millisecond, too. Go's own do
// not in an idle process, which sleeps in epoll_wait for whole milliseconds.
type Timer struct {
	file    *os.File
	raw     syscall.RawConn
	stopped chan struct{}
}

// NewTimer returns a Timer that is not set.
func NewTimer(ring func()) (*Timer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create a timer: %w", err)
	}
	t := &Timer{file: os.NewFile(uintptr(fd), "timer"), stopped: make(chan struct{})}
	// NewFile does not report that the runtime cannot poll the file. The Timer would then never ring.
	if err := t.file.SetReadDeadline(time.Time{}); err != nil {
		return nil, errors.Join(fmt.Errorf("poll a timer: %w", err), t.file.Close())
	}
	t.raw, _ = t.file.SyscallConn() // fails only for a nil file
	go func() {
		defer close(t.stopped)
		for rings := make([]byte, 8); ; ring() {
			if _, err := t.file.Read(rings); err != nil {
				return
			}
		}
	}()
	return t, nil
}

// Set has the function called after d, in place of any earlier setting. As with Stop, a call that was already due may still come.
func (t *Timer) Set(d time.Duration) { t.set(max(d, 1)) }

// Stop takes the setting back.
func (t *Timer) Stop() { t.set(0) }

// set fails only after Close.
func (t *Timer) set(d time.Duration) {
	_ = t.raw.Control(func(fd uintptr) {
		_ = unix.TimerfdSettime(int(fd), 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil)
	})
}

// Close frees the Timer, which then does nothing.
func (t *Timer) Close() {
	_ = t.file.Close()
	<-t.stopped
}
