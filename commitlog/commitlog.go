// Package commitlog keeps one byte stream in fixed-size segments, laid out as
// RocketMQ's commitlog directory. It knows nothing of what the bytes mean.
//
// One goroutine at a time appends; any number read and sync. At all times:
//
//   - Start <= Durable <= End, and only Truncate and Reset move End back.
//   - Bytes below Durable survive power loss. With a pool, the newest of the
//     others do not even survive the process.
//   - Bytes past End are zero, on disk too, so an old tail cannot come back.
//   - Reads copy, so no caller holds mapped memory.
//   - Bytes below End change only by Patch, which puts back what was written.
//   - After a write or sync has failed, every later one fails with that error.
package commitlog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/meter"
	"dlnode/internal/base/wait"
)

var (
	// ErrCorrupt marks stored bytes that are not what was written.
	ErrCorrupt = disk.ErrCorrupt
	// ErrOutOfRange is returned for a read outside [Start, End).
	ErrOutOfRange = errors.New("position is outside the log")
	// ErrFull is returned when the disk has no room for another segment. The
	// log stays usable, and takes appends again once there is room.
	ErrFull = errors.New("disk is full")
	// ErrClosed is returned after Close.
	ErrClosed = disk.ErrClosed

	errNotWritable = errors.New("commitlog is read-only or not yet recovered")
)

// Options configure a Log.
type Options struct {
	FS disk.FS
	// Dir holds the segments. Names that are not a segment's are left alone.
	Dir string
	// MoreDirs take turns with Dir in getting new segments. ReadOnlyDirs get
	// none; those that they have are part of the log like any other.
	MoreDirs, ReadOnlyDirs []string
	// Crowded, if set, says which directories get a segment only when no other has room.
	Crowded func(dir string) bool
	// SegmentSize is the length of every segment, in bytes.
	SegmentSize int64
	// SyncedFile, if set, records how far the log is known to be durable, so
	// that Recover can tell damage from a torn tail.
	SyncedFile string
	// Buffered appends with pwrite and syncs with fdatasync. Otherwise appends
	// go into the mapping and sync with msync.
	Buffered bool
	// Flush says when to sync in the background.
	Flush Pace
	// PoolSize, if set, makes a Buffered log gather appends in that many buffers.
	// They are written out as Commit says, when one fills, and before a sync.
	PoolSize int
	Commit   Pace
	// WarmStep, if set, has each new segment written with zeros before it is
	// used, with a sync after that many bytes.
	WarmStep int64
	// ReadOnly opens the log for inspection, and changes no file.
	ReadOnly bool
}

// Log is an open commitlog.
type Log struct {
	opts       Options
	segments   segmentSet
	syncedFile *syncedFile // nil without a SyncedFile, and until the log is writable
	pool       *pool       // nil if appends go straight to the segments

	end      atomic.Int64
	durable  atomic.Int64 // moved only under flushLock, once the log is writable
	writable atomic.Bool  // set by the first Recover or Reset that succeeds
	began    atomic.Int64 // when the append under way started, since epoch; or 0

	repairUpTo    atomic.Int64 // how far a log that awaits repair had been synced; otherwise 0
	abandoned     bool         // the next Recover may cut at damage in what was synced
	syncedUnknown bool         // Recover found content, but no record of how far it was synced

	flushLock flushLock
	syncs     meter.Histogram
	zeroFill  zeroFill
	read      cacheHints
	eviction  eviction

	// ctx ends, with the cause, at the first failed write or sync, or at the end of Close.
	ctx    context.Context
	cancel context.CancelCauseFunc

	dirty         chan struct{}   // asks the flusher for a sync
	rolled        chan struct{}   // asks allocateLoop for a spare segment
	appendWakeups []chan struct{} // of the pacers that look after every append
	stop          chan struct{}   // ends the goroutines, before Close syncs
	wg            sync.WaitGroup
	closeErr      func() error
}

// Open maps the segments in opts.Dir. The log does not know yet where its
// content ends: End is the end of the last segment, and Append fails, until
// Recover or Reset is called.
func Open(opts Options) (*Log, error) {
	if opts.SegmentSize <= 0 || opts.SegmentSize > math.MaxInt32 {
		return nil, fmt.Errorf("segment size %d: want 1 to %d bytes", opts.SegmentSize, math.MaxInt32)
	}
	if opts.PoolSize > 0 && !opts.Buffered {
		return nil, errors.New("only a buffered log can have a pool")
	}
	l := &Log{
		opts:   opts,
		dirty:  make(chan struct{}, 1),
		rolled: make(chan struct{}, 1),
		stop:   make(chan struct{}),
	}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.segments = segmentSet{opts: opts, fail: l.fail, stop: l.stop}
	l.segments.set(nil)
	l.pool = newPool(l.ctx, &l.segments)
	l.flushLock.released.L, l.eviction.grew = &l.flushLock.mu, make(chan struct{}, 1)
	l.closeErr = sync.OnceValue(l.close)
	if err := l.segments.load(); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	l.end.Store(l.Allocated())
	l.durable.Store(l.Start())
	if !opts.ReadOnly {
		l.startPacers()
		l.wg.Go(l.allocateLoop)
		l.wg.Go(l.unmapLoop)
	}
	return l, nil
}

// Lock takes the lock of the store in dir, creating dir if need be. It
// excludes other dlnode processes and the Java broker.
func Lock(fsys disk.FS, dir string) (io.Closer, error) {
	if err := fsys.MkdirAll(dir); err != nil {
		return nil, err
	}
	lock, err := fsys.Driver().Lock(filepath.Join(dir, "lock"))
	if errors.Is(err, disk.ErrLocked) {
		return nil, fmt.Errorf("store %s is in use: %w", dir, disk.ErrLocked)
	}
	if errors.Is(err, syscall.EISDIR) { // see internal/migrate/staging
		return nil, fmt.Errorf("%s is no store: a restore, import or export into it is running or did not finish; run that again", dir)
	}
	return lock, err
}

// Start is the position of the first segment.
func (l *Log) Start() int64 {
	if segments := l.segments.all(); len(segments) > 0 {
		return segments[0].pos
	}
	return l.End()
}

// End is the position of the next append.
func (l *Log) End() int64 { return l.end.Load() }

// Durable is the position below which everything has been synced.
func (l *Log) Durable() int64 { return l.durable.Load() }

// Dirs returns the directories that get new segments.
func (l *Log) Dirs() []string { return l.opts.dirs() }

// ReadOnlyDirs returns the others.
func (l *Log) ReadOnlyDirs() []string { return slices.Clone(l.opts.ReadOnlyDirs) }

// SegmentSize is the length of every segment.
func (l *Log) SegmentSize() int64 { return l.opts.SegmentSize }

// Room is how many bytes fit between pos and the end of its segment.
func (l *Log) Room(pos int64) int64 { return l.opts.SegmentSize - pos%l.opts.SegmentSize }

// Append writes p at End. It must fit the segment: see Room and Pad. The bytes
// are readable at once, and durable after Sync.
func (l *Log) Append(p []byte) error { return l.write(p, int64(len(p))) }

// Pad writes marker at End and leaves the rest of that segment zero.
func (l *Log) Pad(marker []byte) error { return l.write(marker, l.Room(l.End())) }

// epoch lets a monotonic time fit an integer.
var epoch = time.Now()

// Stalled is how long the append under way has taken, or zero if there is none.
func (l *Log) Stalled() time.Duration {
	if began := l.began.Load(); began != 0 {
		return time.Since(epoch) - time.Duration(began)
	}
	return 0
}

func (l *Log) write(p []byte, advance int64) error {
	l.began.Store(int64(time.Since(epoch)))
	defer l.began.Store(0)
	pos := l.End()
	if room := l.Room(pos); int64(len(p)) > room {
		return fmt.Errorf("append of %d bytes at pos %d: the segment has room for %d", len(p), pos, room)
	}
	if err := l.Reserve(pos + advance); err != nil {
		return err
	}
	var err error
	if l.pool != nil {
		err = l.pool.gather(p, pos)
	} else {
		err = l.segments.at(pos).write(p, pos, l.opts.Buffered)
	}
	if err == nil {
		err = l.fillAhead(pos + advance)
	}
	if err != nil {
		return l.fail(err)
	}
	l.end.Store(pos + advance)
	for _, appended := range l.appendWakeups {
		wait.Wake(appended)
	}
	if pos/evictStep != (pos+advance)/evictStep {
		wait.Wake(l.eviction.grew)
	}
	if pos%l.opts.SegmentSize == 0 {
		wait.Wake(l.rolled)
	}
	return nil
}

const (
	// hotBytes is how far behind End the pages are taken to be in memory. A
	// major fault would stall a scheduler thread, heartbeats included; pread
	// does not.
	hotBytes = 256 << 20
	// maxMappedRead is the size from which one pread is cheaper than faulting the pages in.
	maxMappedRead = 16 << 10
)

// ReadAt fills p from pos, or fails. It implements io.ReaderAt.
func (l *Log) ReadAt(p []byte, pos int64) (int, error) {
	end := l.End()
	if pos < 0 || pos > end-int64(len(p)) {
		return 0, fmt.Errorf("read of %d bytes at pos %d: %w", len(p), pos, ErrOutOfRange)
	}
	mappable := len(p) < maxMappedRead && l.writable.Load()
	if end-pos >= hotBytes {
		l.eviction.noteRead(len(p))
	}
	stored := p
	if l.pool != nil && l.writable.Load() && pos >= l.Start() {
		stored = l.pool.read(p, pos)
	}
	for done := 0; done < len(stored); {
		n := int(min(int64(len(stored)-done), l.Room(pos)))
		err := ErrOutOfRange
		if s := l.segments.at(pos); s != nil {
			err = s.read(p[done:done+n], pos, mappable && (end-pos < hotBytes || l.read.cached(s, pos, int64(n))))
		}
		if err != nil {
			if errors.Is(l.Err(), ErrClosed) {
				err = ErrClosed
			}
			return done, fmt.Errorf("read at pos %d: %w", pos, err)
		}
		done, pos = done+n, pos+int64(n)
	}
	return len(p), nil
}

// Err returns the error that stopped the log from writing, if any.
func (l *Log) Err() error { return context.Cause(l.ctx) }

// Done is closed when Err becomes non-nil, as a context's is.
func (l *Log) Done() <-chan struct{} { return l.ctx.Done() }

// fail stops the log for good, and returns the first cause.
func (l *Log) fail(err error) error {
	l.cancel(err)
	return l.Err()
}

// Close syncs and unmaps the log. It returns the error that stopped the log, if one did.
func (l *Log) Close() error { return l.closeErr() }

func (l *Log) close() error {
	close(l.stop)
	l.wg.Wait()
	var err error
	if l.writable.Load() {
		if err = l.Sync(l.End()); err == nil {
			err = l.Err()
		}
	}
	_ = l.fail(ErrClosed)
	defer l.exclude()()
	for _, s := range l.segments.all() {
		err = errors.Join(err, s.close())
	}
	return errors.Join(err, l.syncedFile.close())
}
