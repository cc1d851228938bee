package store

import (
	"context"
	"errors"
	"time"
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
	// Above ForcePercent (diskSpaceCleanForciblyRatio) segments are deleted
	// before they expire, and above FullPercent (diskSpaceWarningLevelRatio)
	// messages are refused. The defaults, 85 and 90, are waived while the disk has
	// 1 GiB and four times the log's size available. A value that is set never is.
	ForcePercent, FullPercent int
	// NeverForce (cleanFileForciblyEnable=false) deletes nothing before it expires.
	NeverForce bool
	// SegmentPause (deleteCommitLogFilesInterval) lies between two deletions.
	// Default 100 ms; negative means none.
	SegmentPause time.Duration
}

// DeleteExpired deletes this node's expired segments now, whatever the hour,
// and returns how many there were.
func (s *Store) DeleteExpired(ctx context.Context) (int, error) { return 0, errors.ErrUnsupported }

// TrackReaders tells the store how far each queue has been read, so that it can
// count the unread messages that it is forced to delete.
func (s *Store) TrackReaders(next func(topic string, queueID int32) (offset int64, ok bool)) {}

func (s *Store) diskInfo(info map[string]string) {}

func (s *Store) diskFull() bool { return false }

func (s *Store) startRetention() { s.wg.Go(s.retain) }

func (o RetentionOptions) withDefaults() RetentionOptions { return o }
func (o RetentionOptions) check() error                   { return nil }

// retention is the state of the cleaner.
type retention struct{}

// retain runs until the store closes.
func (s *Store) retain() {}

// admitMessages returns why messages are refused just now, if they are.
func (s *Store) admitMessages() error { return nil }

// Trim deletes the segments that end at or before pos, read or not, with their
// part of the queues and the index. The segment of the newest message stays.
// In a group it acts on this member alone; one that turns out to need what the
// leader has deleted starts again from the leader's oldest segment.
func (s *Store) Trim(pos int64) error {
	return s.fsm.Trim(pos, func(start int64, mark []byte) error {
		if s.group != nil {
			return s.group.Trim(start, mark)
		}
		return s.log.Trim(start)
	})
}
