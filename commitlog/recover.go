package commitlog

import (
	"errors"
	"fmt"
	"slices"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/wait"
)

// Recover finds the end of the content, cuts off a torn tail, and makes the
// rest durable. Call it once, after Open.
//
// The caller knows that the log is whole up to from. Recover calls measure
// with the position of each later frame in turn; measure reads the frame and
// returns its length, zero if nothing was written there, or an error that
// wraps ErrCorrupt if it is not whole. Such a frame is a torn tail only if it
// was never synced. Otherwise Recover returns the error, cuts nothing, and
// leaves the log AwaitingRepair.
func (l *Log) Recover(from int64, measure func(pos int64) (int64, error)) error {
	if l.AwaitingRepair() {
		l.end.Store(l.Allocated())
	}
	if from < l.Start() || from > l.End() {
		return fmt.Errorf("%s holds positions %d to %d, but should reach %d: segments are missing: %w",
			l.opts.where(), l.Start(), l.End(), from, ErrCorrupt)
	}
	synced, recorded, err := readSynced(l.opts.FS, l.opts.SyncedFile)
	if err != nil {
		return err
	}
	end, cause := from, fmt.Errorf("nothing at pos %d: %w", l.End(), ErrCorrupt)
	for end < l.End() {
		n, err := measure(end)
		if err != nil && !errors.Is(err, ErrCorrupt) {
			if end >= synced || !disk.IsDamage(err) {
				return err
			}
			err = fmt.Errorf("%w: %w", err, ErrCorrupt)
		}
		if err == nil && n == 0 {
			err = fmt.Errorf("nothing at pos %d: %w", end, ErrCorrupt)
		}
		if err != nil {
			cause = err
			break
		}
		end += n
	}
	if end < synced && !l.abandoned {
		return errors.Join(fmt.Errorf("%s was synced up to pos %d, so this is no torn tail: %w", l.opts.where(), synced, cause), l.AwaitRepair(end))
	}
	if l.opts.ReadOnly {
		l.end.Store(end)
		l.durable.Store(end)
		return nil
	}
	if err := l.rewrite(max(from, synced), end); err != nil {
		return err
	}
	l.syncedUnknown = !recorded && end > 0
	l.durable.Store(from)
	return l.Truncate(end)
}

// rewrite makes the next sync cover [from, to). After a failed sync the kernel
// keeps pages that never reached the disk, and counts them as clean.
func (l *Log) rewrite(from, to int64) error {
	buf := make([]byte, min(max(to-from, 0), 1<<20))
	for from < to {
		p := buf[:min(int64(len(buf)), l.Room(from), to-from)]
		if _, err := l.ReadAt(p, from); err != nil {
			return err
		}
		if err := l.segments.at(from).write(p, from, true); err != nil {
			return err
		}
		from += int64(len(p))
	}
	return nil
}

// Truncate drops everything from pos on, durably. It must not run beside an append.
func (l *Log) Truncate(pos int64) error {
	if pos < l.Start() || pos > l.End() {
		return fmt.Errorf("truncate at pos %d: %w", pos, ErrOutOfRange)
	}
	return l.reshape(pos, func() error {
		l.end.Store(pos)
		// The recorded position first comes down to what stays durable whatever happens next.
		l.durable.Store(min(pos, l.Durable()))
		if err := l.syncedFile.set(l.Durable()); err != nil {
			return err
		}
		// One spare segment stays, so that a full disk need not allocate it again.
		if err := l.segments.removeFrom(pos + l.Room(pos) + l.opts.SegmentSize); err != nil {
			return err
		}
		for _, s := range slices.Backward(l.segments.all()) {
			limit := s.pos + l.opts.SegmentSize
			if limit <= l.Durable() {
				break
			}
			if err := s.zero(max(pos, s.pos), limit); err != nil {
				return err
			}
		}
		return nil
	})
}

// Reset drops every segment and starts again, empty, at pos: the start of a
// segment. A crash can interrupt it, so the caller must be able to repeat it.
func (l *Log) Reset(pos int64) error {
	if pos < 0 || pos%l.opts.SegmentSize != 0 {
		return fmt.Errorf("reset to pos %d: not the start of a segment", pos)
	}
	return l.reshape(pos, func() error {
		if err := l.syncedFile.set(0); err != nil {
			return err
		}
		if err := l.segments.removeFrom(0); err != nil {
			return err
		}
		l.end.Store(pos)
		return nil
	})
}

// reshape runs cut, which leaves the log durable and ending at end, with no
// sync or allocation beside it. A cut that fails halfway stops the log.
func (l *Log) reshape(end int64, cut func() error) error {
	if l.opts.ReadOnly {
		return errNotWritable
	}
	defer l.exclude()()
	err := l.Err()
	if err == nil && !l.writable.Load() {
		if err = l.segments.prepareToWrite(); err == nil {
			l.syncedFile, err = openSynced(l.opts.FS, l.opts.SyncedFile)
		}
	} else if err == nil && l.pool != nil {
		err = l.pool.drain(l.End()) // so that the cut finds everything in the files
	}
	if err == nil {
		err = cut()
	}
	if err == nil && len(l.segments.all()) == 0 {
		err = l.segments.add(end) // its name is what records Start
	}
	if err == nil {
		err = l.syncedFile.raise(end)
	}
	if err != nil {
		return l.fail(err)
	}
	if l.pool != nil {
		l.pool.written.Store(end)
	}
	l.zeroFill.upTo = 0
	l.durable.Store(end)
	l.writable.Store(true)
	l.repairUpTo.Store(0)
	if end%l.opts.SegmentSize != 0 || end > l.Start() {
		wait.Wake(l.rolled)
	}
	return nil
}

// Trim deletes the oldest segments, as long as they end at or before both pos
// and Durable. The last segment stays. It is safe to call beside appends.
func (l *Log) Trim(pos int64) error {
	l.segments.mu.Lock()
	defer l.segments.mu.Unlock()
	if err := l.Reserve(0); err != nil {
		return err
	}
	for {
		segments := l.segments.all()
		if len(segments) < 2 || segments[1].pos > min(pos, l.Durable()) {
			return nil
		}
		l.segments.set(segments[1:])
		if err := segments[0].remove(); err != nil {
			return l.fail(err) // deleting a later one would leave a gap
		}
	}
}
