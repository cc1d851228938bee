// Package wait has the ways in which dlnode's goroutines wait for each other and for time.
package wait

import (
	"context"
	"time"
)

// Wake wakes the goroutine that waits on ch, a channel of capacity 1. It never
// blocks: calls that come before the goroutine has looked count as one.
func Wake(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// For waits for a value on ch, such as Wake's, and returns false if ctx ends first.
func For[T any](ctx context.Context, ch <-chan T) bool {
	select {
	case <-ctx.Done():
		return false
	case <-ch:
		return true
	}
}

// Sleep waits for d, and returns false if ctx has ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// Every calls work after each interval, until ctx ends.
func Every(ctx context.Context, interval time.Duration, work func()) {
	for Sleep(ctx, interval) {
		work()
	}
}
