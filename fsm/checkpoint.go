package fsm

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/wait"
)

// A checkpoint is also due after this much. It bounds the time that a restart
// takes, and the memory that holds what is not written yet.
const (
	checkpointBytes   = 512 << 20
	checkpointRecords = 512 << 10
	// A checkpoint writes a page for each queue with news. Beyond this many
	// queues the bounds grow in step, up to maxStretch times.
	queuesPerStretch = 2000
	maxStretch       = 8
	// restFactor keeps timed checkpoints from taking more than a tenth of the time.
	restFactor = 9
)

// checkpoints has the checkpoint file, and decides when the next checkpoint is due.
type checkpoints struct {
	fsys disk.FS
	path string
	due  chan struct{} // capacity 1
	stop func()        // ends the loop, and waits for it

	// These are guarded by the FSM's saveMu.
	savedAt     int64 // the position in the file, or -1 if the file is outdated
	savedLazily bool  // the index's slots lag on disk

	// These count what was applied since the last checkpoint began. They are written under the FSM's applyMu.
	newBytes   int64
	newRecords atomic.Int64
}

func (c *checkpoints) read() (*state, error) { return readState(c.fsys, c.path) }
func (c *checkpoints) write(s *state) error  { return c.fsys.WriteFileAll(c.path, s.encode()) }

// outdate says that the state has changed though its position has not.
func (c *checkpoints) outdate() { c.savedAt = -1 }

// isCurrent reports whether a checkpoint at pos would add nothing.
func (c *checkpoints) isCurrent(pos int64, lazy bool) bool {
	return c.savedAt == pos && (lazy || !c.savedLazily)
}

// count takes what was just applied to d, and calls for a checkpoint if too much is unsaved.
func (c *checkpoints) count(bytes, records int64, d *derived) {
	c.newBytes += bytes
	entries := max(c.newRecords.Add(records), d.newKeys)
	if c.newBytes <= checkpointBytes && entries <= checkpointRecords {
		return
	}
	stretch := int64(min(max(d.queues.Len()/queuesPerStretch, 1), maxStretch))
	if c.newBytes > stretch*checkpointBytes || entries > stretch*checkpointRecords {
		wait.Wake(c.due)
	}
}

// begin says that a checkpoint has captured all that was counted.
func (c *checkpoints) begin() {
	c.newBytes = 0
	c.newRecords.Store(0)
	select {
	case <-c.due:
	default:
	}
}

// start has save called whenever a checkpoint is due, until stop is called or ctx ends.
func (c *checkpoints) start(ctx context.Context, opts *Options, save func() error) {
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() { c.loop(ctx, opts, save) })
	c.stop = func() {
		cancel()
		wg.Wait()
	}
}

func (c *checkpoints) loop(ctx context.Context, opts *Options, save func() error) {
	timer := time.NewTimer(opts.CheckpointInterval)
	defer timer.Stop()
	for last, postponed := time.Now(), false; ; {
		select {
		case <-ctx.Done():
			return
		case <-c.due:
		case <-timer.C:
			if c.newRecords.Load() < opts.CheckpointRecords && !postponed && time.Since(last) < opts.ThoroughInterval {
				timer.Reset(opts.CheckpointInterval)
				continue
			}
		}
		last = time.Now()
		err := save()
		if ctx.Err() != nil {
			return
		}
		if err != nil && !postponed {
			opts.Logger.Warn("the checkpoint is postponed", "error", err)
		}
		postponed = err != nil
		timer.Reset(max(opts.CheckpointInterval, min(restFactor*time.Since(last), time.Minute)))
	}
}
