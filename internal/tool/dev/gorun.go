package dev

import (
	"context"
	"fmt"
	"os"

	"dlnode/internal/base/wait"
)

// EndWithGoRun returns a context that also ends when the `go run` that started
// this process does. The go command passes no signal on, so killing it would
// otherwise leave the group running unseen. Any other parent may come and go.
// It takes Linux's /proc to tell which it is.
func EndWithGoRun(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	parent := os.Getppid()
	if name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", parent)); err != nil || string(name) != "go\n" {
		return ctx, cancel
	}
	go func() {
		defer cancel()
		for os.Getppid() == parent {
			if !wait.Sleep(ctx, 4*pollInterval) {
				return
			}
		}
	}()
	return ctx, cancel
}
