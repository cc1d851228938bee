package retention

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/wait"
)

// Segments is how a Cleaner dates and deletes segments.
type Segments struct {
	// FirstStoreTime returns that of the first applied record from a segment boundary on, in Unix milliseconds.
	FirstStoreTime func(boundary int64) (storeTime int64, found bool, err error)
	// Delete removes the segments that end at or before pos and before a checkpoint, with what is derived from them.
	Delete func(pos int64) error
}

// A Cleaner deletes the oldest segments.
type Cleaner struct {
	cfg      Config
	life     context.Context
	segments Segments
	watcher  *Watcher
	backlog  *Backlog

	mu sync.Mutex // one deletion at a time, and none once life has ended

	expired, forced, forcedMessages, forcedUnread atomic.Int64
}

// NewCleaner returns a cleaner that works until life ends.
func NewCleaner(life context.Context, cfg Config, segments Segments, watcher *Watcher, backlog *Backlog) *Cleaner {
	return &Cleaner{cfg: cfg, life: life, segments: segments, watcher: watcher, backlog: backlog}
}

// Deleted counts what a Cleaner has deleted by its policy.
type Deleted struct {
	// Expired and Forced are segments. Forced ones had not expired; the other two count their messages.
	Expired, Forced, ForcedMessages, ForcedUnread int64
}

// Deleted never waits.
func (c *Cleaner) Deleted() Deleted {
	return Deleted{c.expired.Load(), c.forced.Load(), c.forcedMessages.Load(), c.forcedUnread.Load()}
}

// Run cleans at the policy's interval, unless that is disabled. It returns when
// the cleaner's life has ended and no deletion is under way, not even a caller's.
func (c *Cleaner) Run() {
	if !c.cfg.Disabled {
		var last string
		wait.Every(c.life, c.cfg.Interval, func() {
			_, err := c.Clean(c.life, slices.Contains(c.cfg.Hours, c.cfg.Clock().Hour()), !c.cfg.NeverForce)
			if text := fmt.Sprint(err); text != last && c.life.Err() == nil {
				if last = text; err != nil {
					c.cfg.Logger.Warn("retention cannot delete the oldest segment", "error", err)
				}
			}
		})
	}
	<-c.life.Done()
	c.mu.Lock()
	defer c.mu.Unlock()
}

// Clean deletes the oldest segment for as long as there is a reason to. Expired ones go if due
// is set or the disk is filling. Others go only with mayForce, past the watermark for that.
func (c *Cleaner) Clean(ctx context.Context, due, mayForce bool) (deleted int, err error) {
	for ; ctx.Err() == nil; wait.Sleep(ctx, c.cfg.SegmentPause) {
		if gone, err := c.deleteOldest(ctx, due, mayForce); err != nil || !gone {
			return deleted, err
		}
		deleted++
	}
	return deleted, ctx.Err()
}

func (c *Cleaner) deleteOldest(ctx context.Context, due, mayForce bool) (gone bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return false, context.Cause(c.life)
	}
	pressure := c.watcher.Check()
	start := c.cfg.Log.Start()
	next, force := start+c.cfg.SegmentSize, mayForce && pressure.Force
	if !due && !pressure.Early || next >= c.cfg.State.Applied() {
		return false, nil
	}
	expired, err := c.expiredBefore(next)
	if !expired && !force {
		return false, err
	}
	if floor := c.cfg.State.Oldest(); floor < next {
		if force {
			return false, fmt.Errorf("the disk is filling, but the delayed, timed or half message at pos %d is not delivered yet", floor)
		}
		return false, nil
	}
	switch {
	case expired:
		if err = c.trim(next); c.cfg.Log.Start() > start {
			c.expired.Add(1)
			c.cfg.Logger.Info("deleted an expired segment", "pos", start)
		}
	case c.cfg.DeleteUnread:
		err = c.deleteEarly(next, c.backlog.current().Unread(), pressure)
	default:
		err = c.deleteIfRead(ctx, next, pressure)
	}
	return c.cfg.Log.Start() > start, err
}

// deleteIfRead deletes the segment that ends at next, unless it has a message that is still to be read.
// The segment was applied before the readers are asked, so their list covers every message in it.
func (c *Cleaner) deleteIfRead(ctx context.Context, next int64, p Pressure) (err error) {
	unknown := c.backlog.current().Decide(ctx, func(unread []Unread) {
		oldest, pos, lookErr := c.backlog.oldestUnread(unread)
		if err = lookErr; err == nil && pos < next {
			err = fmt.Errorf("the disk is filling, and %v", oldest)
		}
		if err == nil {
			err = c.deleteEarly(next, unread, p)
		}
	})
	if unknown != nil {
		return fmt.Errorf("the disk is filling, but what consumers have read is unknown: %w", unknown)
	}
	return err
}

// deleteEarly deletes the unexpired segment that ends at next, and accounts for its messages.
func (c *Cleaner) deleteEarly(next int64, all []Unread, p Pressure) error {
	start, before := c.cfg.Log.Start(), c.backlog.firstOffsets()
	err := c.trim(next)
	if c.cfg.Log.Start() == start {
		return err
	}
	messages, unread := countDeleted(before, c.backlog.firstOffsets(), all)
	c.forcedMessages.Add(messages)
	c.forcedUnread.Add(unread)
	c.forced.Add(1)
	text := "deleted a segment before it expired, to free the disk"
	if unread > 0 {
		text += "; without cleanFileForciblyEnable=true sends would be refused instead"
	}
	c.cfg.Logger.Warn(text, "pos", start, "messages", messages, "unread", unread, "disk_percent", p.Percent)
	return err
}

// expiredBefore reports whether all that lies before a segment boundary has
// expired. Store times never go back, so the first record after it tells, on
// every replica and copy alike.
func (c *Cleaner) expiredBefore(boundary int64) (expired bool, err error) {
	limit := c.cfg.Clock().Add(-c.cfg.MaxAge).UnixMilli()
	stored, found, err := c.segments.FirstStoreTime(boundary)
	return found && stored <= limit, err
}

// Trim deletes the segments that end at or before pos and the floor, read or not.
func (c *Cleaner) Trim(pos int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return context.Cause(c.life)
	}
	return c.trim(pos)
}

// trim is Trim for a caller that holds mu.
func (c *Cleaner) trim(pos int64) error {
	if c.cfg.Log.AwaitingRepair() {
		return nil
	}
	// Applied first: a delayed message that arrives after Oldest has looked lies past it.
	pos = min(pos, c.cfg.State.Applied(), c.cfg.State.Oldest())
	start := c.cfg.Log.Start()
	try := func() error { return c.segments.Delete(pos) }
	// Segments go only below a checkpoint. If one stayed because there was no room
	// for a new checkpoint, give up the ballast and try again.
	if err := try(); c.cfg.Log.Start() > start || pos < start+c.cfg.SegmentSize || !disk.IsFull(c.cfg.State.Checkpoint()) {
		return err
	}
	// Appends that wait for room would take all of it, if segments are small, and nothing could be deleted again.
	c.cfg.Log.PauseAllocation(true)
	defer c.cfg.Log.PauseAllocation(false)
	if err := c.watcher.withoutBallast(try); err != nil || c.cfg.Log.Start() > start {
		return err
	}
	return c.cfg.State.Checkpoint()
}
