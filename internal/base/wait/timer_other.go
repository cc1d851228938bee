//go:build !linux

package wait

import "time"

// A Timer is Go's own here, where the runtime does not sleep in whole milliseconds.
type Timer struct{ timer *time.Timer }

// NewTimer returns a Timer that is not set.
func NewTimer(ring func()) (*Timer, error) {
	t := &Timer{time.AfterFunc(time.Hour, ring)}
	t.Stop()
	return t, nil
}

// Set has the function called after d, in place of any earlier setting.
func (t *Timer) Set(d time.Duration) { t.timer.Reset(d) }

// Stop takes the setting back.
func (t *Timer) Stop() { t.timer.Stop() }

// Close frees the Timer.
func (t *Timer) Close() { t.Stop() }
