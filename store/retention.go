package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/fault"
	"dlnode/internal/base/wait"
	policy "dlnode/internal/storage/retention"
)

// RetentionOptions say when old segments are deleted, and when the disk counts
// as full. Each node goes by its own disk.
type RetentionOptions struct {
	// Disabled leaves deletion to DeleteExpired and Trim. FullPercent still holds.
	Disabled bool
	// Interval (cleanResourceInterval) is the time between two rounds. Default 10 s.
	Interval time.Duration
	// Hours (deleteWhen) are the local hours in which expired segments are
	// deleted. Nil means 4; empty means none.
	Hours []int
	// MaxAge (fileReservedTime) is the store time after which a segment expires.
	// Default 72 h; negative means at once.
	MaxAge time.Duration
	// DiskPercent (diskMaxUsedSpaceRatio) is the disk use above which expired
	// segments are deleted at any hour. Default 75.
	DiskPercent int
	// Above ForcePercent (diskSpaceCleanForciblyRatio) segments that have been read (see
	// TrackReaders) are deleted before they expire. Above FullPercent (diskSpaceWarningLevelRatio)
	// messages are refused. The defaults, 85 and 90, are waived while the disk has
	// 1 GiB and four times the log's size available. A value that is set never is.
	ForcePercent, FullPercent int
	// NeverForce (cleanFileForciblyEnable=false) deletes nothing before it expires, read or not.
	NeverForce bool
	// DeleteUnread (cleanFileForciblyEnable=true) also deletes unread segments above
	// ForcePercent. It loses acknowledged messages, in order to go on taking new ones.
	DeleteUnread bool
	// SegmentPause (deleteCommitLogFilesInterval) lies between two deletions.
	// Default 100 ms; negative means none.
	SegmentPause time.Duration
}

func (o RetentionOptions) withDefaults() RetentionOptions {
	o.Interval = cmp.Or(o.Interval, 10*time.Second)
	o.MaxAge = cmp.Or(o.MaxAge, 72*time.Hour)
	o.SegmentPause = cmp.Or(o.SegmentPause, 100*time.Millisecond)
	if o.Hours = slices.Clone(o.Hours); o.Hours == nil {
		o.Hours = []int{4}
	}
	return o
}

func (o RetentionOptions) check() error {
	errs := []error{
		inRange("cleanResourceInterval", o.Interval, time.Millisecond, 24*time.Hour),
		inRange("deleteCommitLogFilesInterval", max(o.SegmentPause, 0), 0, time.Hour),
		inRange("diskMaxUsedSpaceRatio", cmp.Or(o.DiskPercent, 1), 1, 100),
		inRange("diskSpaceCleanForciblyRatio", cmp.Or(o.ForcePercent, 1), 1, 100),
		inRange("diskSpaceWarningLevelRatio", cmp.Or(o.FullPercent, 1), 1, 100),
	}
	if o.NeverForce && o.DeleteUnread {
		errs = append(errs, errors.New("retention has both NeverForce and DeleteUnread: want at most one"))
	}
	for _, hour := range o.Hours {
		errs = append(errs, inRange("deleteWhen", hour, 0, 23))
	}
	return errors.Join(errs...)
}

func (o RetentionOptions) marks() policy.Marks {
	return policy.Marks{Early: o.DiskPercent, Force: o.ForcePercent, Full: o.FullPercent}
}

// retention is the state of the cleaner and of the watch on the disks.
type retention struct {
	mu sync.Mutex // one deletion at a time, and none once the store has closed

	watchMu sync.Mutex // orders the measurements, and guards the next three
	ballast *policy.Ballast
	// holder is what Store.holder last said. That reads every offset, so it is not asked again before holderUntil.
	holder      string
	holderUntil time.Time

	full     atomic.Bool
	starved  atomic.Bool            // less than two segments are left to write
	refusal  atomic.Pointer[error]  // why messages are refused
	problem  atomic.Pointer[string] // Status.Disk
	logBytes atomic.Int64

	readers                               atomic.Pointer[policy.Readers]
	expired, forced, forcedMessages, lost atomic.Int64
}

// watchInterval is the longest that a full disk, or its end, goes unnoticed.
const watchInterval = time.Second

// startRetention measures the disks before the first put, and then keeps at it.
func (s *Store) startRetention() {
	disks, err := s.measure()
	if err != nil {
		s.opts.Logger.Warn("the disks cannot be measured, so the watermarks do not act", "error", err)
	}
	s.retention.ballast = policy.NewBallast(filepath.Join(s.opts.Dir, ballastFile), s.opts.SegmentSize, disks.Root)
	s.watchDisks()
	unhurried := time.Now() // when this node last had no need of its ballast
	s.every(min(watchInterval, s.opts.Retention.Interval), func() {
		s.watchDisks()
		s.yieldIfFull()
		if !s.groupNeedsBallast() {
			unhurried = time.Now()
		} else if time.Since(unhurried) > 2*watchInterval { // by now the leader refuses messages, which would use the room up
			_ = s.withoutBallast(s.fsm.Checkpoint) // the FSM reports what it cannot save
		}
	})
	if !s.opts.Retention.Disabled {
		var last string
		s.every(s.opts.Retention.Interval, func() {
			_, err := s.clean(s.ctx, slices.Contains(s.opts.Retention.Hours, fault.Now().Hour()), !s.opts.Retention.NeverForce)
			if text := fmt.Sprint(err); text != last && s.ctx.Err() == nil {
				if last = text; err != nil {
					s.opts.Logger.Warn("retention cannot delete the oldest segment", "error", err)
				}
			}
		})
	}
	s.wg.Go(func() { // Close waits for a deletion that a caller began
		<-s.ctx.Done()
		s.retention.mu.Lock()
		defer s.retention.mu.Unlock()
	})
}

// every calls work at that interval until the store closes.
func (s *Store) every(interval time.Duration, work func()) {
	s.wg.Go(func() {
		for wait.Sleep(s.ctx, interval) {
			work()
		}
	})
}

// DeleteExpired deletes this node's expired segments now, whatever the hour,
// and returns how many there were.
func (s *Store) DeleteExpired(ctx context.Context) (int, error) { return s.clean(ctx, true, false) }

// clean deletes the oldest segment for as long as there is a reason to.
func (s *Store) clean(ctx context.Context, due, mayForce bool) (deleted int, err error) {
	for ; ctx.Err() == nil; wait.Sleep(ctx, s.opts.Retention.SegmentPause) {
		if gone, err := s.deleteOldest(ctx, due, mayForce); err != nil || !gone {
			return deleted, err
		}
		deleted++
	}
	return deleted, ctx.Err()
}

func (s *Store) deleteOldest(ctx context.Context, due, mayForce bool) (gone bool, err error) {
	r := &s.retention
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.ctx.Err() != nil {
		return false, context.Cause(s.ctx)
	}
	pressure := s.watchDisks()
	start := s.log.Start()
	next, force := start+s.opts.SegmentSize, mayForce && pressure.Force
	if !due && !pressure.Early || next >= s.fsm.Applied() {
		return false, nil
	}
	expired, err := s.expiredBefore(next)
	if !expired && !force {
		return false, err
	}
	if held := s.fsm.Oldest(); held < next {
		if force {
			return false, fmt.Errorf("the disk is filling, but the delayed, timed or half message at pos %d is not delivered yet", held)
		}
		return false, nil
	}
	switch {
	case expired:
		if err = s.trim(next); s.log.Start() > start {
			r.expired.Add(1)
			s.opts.Logger.Info("deleted an expired segment", "pos", start)
		}
	case s.opts.Retention.DeleteUnread:
		err = s.deleteEarly(next, s.readers().Unread(), pressure)
	default:
		err = s.deleteIfRead(ctx, next, pressure)
	}
	return s.log.Start() > start, err
}

// deleteIfRead deletes the segment that ends at next, unless it has a message that is still to be read.
// The caller has seen next applied, so no message that the readers' list misses can lie before it.
func (s *Store) deleteIfRead(ctx context.Context, next int64, p policy.Pressure) (err error) {
	unknown := s.readers().Decide(ctx, func(unread []policy.Unread) {
		oldest, pos, lookErr := s.oldestUnread(unread)
		if err = lookErr; err == nil && pos < next {
			err = fmt.Errorf("the disk is filling, and %v", oldest)
		}
		if err == nil {
			err = s.deleteEarly(next, unread, p)
		}
	})
	if unknown != nil {
		return fmt.Errorf("the disk is filling, but what consumers have read is unknown: %w", unknown)
	}
	return err
}

// deleteEarly deletes the unexpired segment that ends at next, and accounts for its messages.
func (s *Store) deleteEarly(next int64, all []policy.Unread, p policy.Pressure) error {
	r, start, before := &s.retention, s.log.Start(), s.firstOffsets()
	err := s.trim(next)
	if s.log.Start() == start {
		return err
	}
	messages, unread := countDeleted(before, s.firstOffsets(), all)
	r.forcedMessages.Add(messages)
	r.lost.Add(unread)
	r.forced.Add(1)
	text := "deleted a segment before it expired, to free the disk"
	if unread > 0 {
		text += "; without cleanFileForciblyEnable=true sends would be refused instead"
	}
	s.opts.Logger.Warn(text, "pos", start, "messages", messages, "unread", unread, "disk_percent", p.Percent)
	return err
}

// expiredBefore reports whether all that lies before a segment boundary has
// expired. Store times never go back, so the first record after it tells, on
// every replica and copy alike.
func (s *Store) expiredBefore(boundary int64) (expired bool, err error) {
	limit := fault.Now().Add(-max(s.opts.Retention.MaxAge, 0)).UnixMilli()
	stored, found, err := s.firstStoreTime(boundary)
	return found && stored <= limit, err
}

// Trim deletes the segments that end at or before pos, read or not, with their
// part of the queues and the index. The segment of the newest message stays,
// and so do those from the oldest delayed, timed or half message that waits.
// In a group it acts on this member alone; one that turns out to need what the
// leader has deleted starts again from the leader's oldest segment.
func (s *Store) Trim(pos int64) error {
	s.retention.mu.Lock()
	defer s.retention.mu.Unlock()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return s.trim(pos)
}

// trim is Trim for a caller that holds retention.mu.
func (s *Store) trim(pos int64) error {
	if s.log.Held() {
		return nil
	}
	// Applied first: a delayed message that arrives after Oldest has looked lies past it.
	pos = min(pos, s.fsm.Applied(), s.fsm.Oldest())
	start := s.log.Start()
	try := func() error { return s.fsm.Trim(pos, s.mode.Trim) }
	// Only a checkpoint that is too old and has no room keeps a segment that could go.
	if err := try(); s.log.Start() > start || pos < start+s.opts.SegmentSize || !disk.IsFull(s.fsm.Checkpoint()) {
		return err
	}
	if err := s.withoutBallast(try); err != nil || s.log.Start() > start {
		return err
	}
	return s.fsm.Checkpoint()
}
