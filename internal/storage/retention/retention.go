// Package retention deletes old segments of the log, and refuses messages before the disk is full.
//
// A Watcher measures the disks and publishes what it finds in a DiskState. A Backlog
// knows which messages are still to be read. A Cleaner deletes, going by both. Each
// node goes by its own disks. At all times:
//
//   - Only the oldest segment is deleted, and never the one with the newest message.
//   - Nothing at or past the floor is deleted: that is the oldest delayed, timed
//     or half message that still waits.
//   - A segment goes before it has expired only under disk pressure, and only
//     if all its messages have been read, unless the policy says DeleteUnread.
//   - Disks that cannot be measured are under no pressure, so nothing is deleted on a guess.
package retention

import (
	"context"
	"time"

	"dlnode/internal/base/disk"

	"github.com/hashicorp/go-hclog"

	"dlnode/cq"
)

// Policy is store.RetentionOptions, which describes the fields, with its defaults filled in.
type Policy struct {
	Watermarks
	Disabled, NeverForce, DeleteUnread bool
	Hours                              []int
	Interval, MaxAge, SegmentPause     time.Duration
}

// Config is what the parts of retention share.
type Config struct {
	FS disk.FS
	Policy
	// Dir is the store's root.
	Dir         string
	SegmentSize int64
	Log         Log
	State       State
	Logger      hclog.Logger
	Clock       func() time.Time
}

// Log is what retention needs of the log. Package commitlog describes the methods.
type Log interface {
	Start() int64
	End() int64
	Allocated() int64
	Dirs() []string
	AwaitingRepair() bool
	PauseAllocation(paused bool)
}

// State is what retention needs of the state machine. Package fsm describes the methods.
type State interface {
	Applied() int64
	// Oldest is the floor, or math.MaxInt64 if nothing waits.
	Oldest() int64
	Queues() []cq.ID
	Offsets(id cq.ID) (minOffset, maxOffset int64)
	Units(id cq.ID, offset int64, units []cq.Unit) (n int, err error)
	Checkpoint() error
}

// Mode is what retention needs of a replication mode.
type Mode interface {
	// FullVoters returns the other voters whose disks are full, and whether the
	// reachable voters with room, this one included, are a majority.
	FullVoters() (ids []string, majorityHasRoom bool)
	// Handover lets another member lead, if this one does and is not alone.
	Handover(ctx context.Context) error
}
