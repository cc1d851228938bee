package cluster

import (
	"context"
	"fmt"
	"time"

	"dlnode/internal/base/fault/control"
)

// WithFaults is the build flag that the methods in this file need. What they
// set outlasts a restart, but for a crash point that has been met.
const WithFaults = "-tags=faults"

// SetClock puts the node's wall clock that far ahead of the machine's.
func (n *Node) SetClock(offset time.Duration) { n.panel.Clock.Store(int64(offset)) }

// SetDisk makes the node's disk calls hang, fail or work. A node exits after a
// failed sync: see AwaitExit.
func (n *Node) SetDisk(state control.Disk) { n.panel.Disk.Store(int64(state)) }

// CrashAt has the node kill itself at that point, once that many more of its
// disk calls have succeeded. Follow it with AwaitExit.
func (n *Node) CrashAt(point control.Point, calls int) {
	n.panel.CrashAfter.Store(int64(calls))
	n.panel.CrashAt.Store(int64(point))
}

// AwaitExit waits for the node to end of its own accord, and then counts it as
// down. Either way it disarms the crash point.
func (n *Node) AwaitExit(ctx context.Context) error {
	defer n.CrashAt(control.Nowhere, 0)
	select {
	case <-n.process.ended:
		n.process, n.paused = nil, false
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%s still runs: %w", n.ID, ctx.Err())
	}
}

// Up reports whether the node is meant to have a process.
func (n *Node) Up() bool { return n.process != nil }

// Paused reports whether that process is stopped.
func (n *Node) Paused() bool { return n.paused }

func (n *Node) panelPath() string { return n.logPath + ".panel" }
