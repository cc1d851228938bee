// Package store is RocketMQ's message store as a Go library: one classic node,
// or a member of a Raft group.
//
// A put is stored, not stored, or unknown. It is stored if it returns a
// Receipt, unknown if its error is ErrUnknownOutcome, and not stored after any
// other error. Readers see committed messages only, and a message is readable
// on the node that acknowledged it by the time it does. A Store is safe for
// concurrent use.
package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"dlnode/commitlog"
	"dlnode/dledger"
	"dlnode/fsm"
	"dlnode/internal/disk"
	"dlnode/internal/ha"
	"dlnode/internal/pending"
)

var (
	// ErrUnknownOutcome marks a write that may or may not be stored.
	ErrUnknownOutcome = pending.ErrUnknown
	// ErrInvalid refuses a message or request that would never be accepted.
	ErrInvalid = errors.New("invalid")
	// ErrNotLeader refuses a write on a member that does not lead.
	ErrNotLeader = dledger.ErrNotLeader
	// ErrBusy refuses a write while 64 MiB of earlier ones are waiting.
	ErrBusy = pending.ErrBusy
	// ErrDiskFull refuses a write that there is no room for. Writes resume once there is.
	ErrDiskFull = commitlog.ErrFull
	// ErrClosed is returned after Close.
	ErrClosed = commitlog.ErrClosed
	// ErrNotFound is returned by Lookup where no message starts.
	ErrNotFound = errors.New("no such message")
	// ErrCorrupt marks stored bytes that are not what was written. They are never returned as a message.
	ErrCorrupt = commitlog.ErrCorrupt
)

// writer is a replication mode.
type writer interface {
	Start() error
	Append(records []byte, done pending.Done) error
	Replay(from, to int64, visit func(pos int64, records []byte) error) error
	Close() error
}

// source is the log as the FSM reads it: in the mode's framing.
type source struct {
	*commitlog.Log
	mode writer
}

func (s source) Replay(from, to int64, visit func(pos int64, records []byte) error) error {
	return s.mode.Replay(from, to, visit)
}

// Store is an open message store.
type Store struct {
	opts  Options
	log   *commitlog.Log
	fsm   *fsm.FSM
	mode  writer
	group *dledger.Group // the mode, if that is Raft
	parts []io.Closer    // closed last to first

	ctx      context.Context // ends, with the cause, when the store fails or closes
	cancel   context.CancelCauseFunc
	wg       sync.WaitGroup
	closeErr func() error
}

const raftDirPrefix = "dledger-"

// Open opens or creates the store in opts.Dir, and recovers it.
//
// A member of a group returns before any election: see WaitLeader. A new group
// elects its first leader once all its members have been up together.
func Open(opts Options) (*Store, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	s := newStore(opts.withDefaults())
	err := s.checkMode()
	if err == nil {
		err = s.openParts(false)
	}
	if err == nil {
		err = s.fsm.Start(source{s.log, s.mode})
	}
	if err == nil {
		err = s.mode.Start()
	}
	if err != nil {
		_ = s.Close() // it would only repeat err
		return nil, err
	}
	if s.group != nil && s.opts.Flush == AsyncFlush {
		s.opts.Logger.Warn("ASYNC_FLUSH acknowledges messages before they are on disk: power loss on a majority can lose them")
	}
	s.wg.Go(s.watch)
	return s, nil
}

func newStore(opts Options) *Store {
	opts.Dir, opts.Peers = filepath.Clean(opts.Dir), slices.Clone(opts.Peers)
	s := &Store{opts: opts}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	s.closeErr = sync.OnceValue(s.close)
	return s
}

// findLogs returns the directories under root that hold segments, relative to it.
func findLogs(root string) (logs []string, segmentSize int64, err error) {
	entries, err := disk.List(root)
	if err != nil {
		return nil, 0, err
	}
	for _, e := range entries {
		dir := e.Name
		if strings.HasPrefix(dir, raftDirPrefix) && e.IsDir {
			dir = filepath.Join(dir, "data")
		} else if dir != "commitlog" {
			continue
		}
		files, err := disk.List(filepath.Join(root, dir))
		if err != nil {
			return nil, 0, err
		}
		for _, f := range files {
			if _, ok := disk.ParsePosName(f.Name); ok {
				logs, segmentSize = append(logs, dir), max(segmentSize, f.Size)
			}
		}
	}
	return slices.Compact(logs), segmentSize, nil
}

// logDir is where this node's log is, relative to the root.
func (s *Store) logDir() string {
	if len(s.opts.Peers) == 0 {
		return "commitlog"
	}
	return filepath.Join(raftDirPrefix+s.opts.ID, "data")
}

// checkMode refuses a store that another mode or member wrote. Its queues
// would be taken for damaged, and its messages would seem to be gone.
func (s *Store) checkMode() error {
	logs, _, err := findLogs(s.opts.Dir)
	for _, dir := range logs {
		if dir != s.logDir() {
			return fmt.Errorf("store %s has its log in %q, but these settings would use %q: start it with the peers and id that wrote it",
				s.opts.Dir, dir, s.logDir())
		}
	}
	return err
}

// openParts locks the store and recovers its log.
func (s *Store) openParts(readOnly bool) error {
	o := &s.opts
	lock, err := commitlog.Lock(o.Dir)
	if err != nil {
		return err
	}
	s.parts = append(s.parts, lock)

	logOpts := commitlog.Options{
		Dir: filepath.Join(o.Dir, s.logDir()), SegmentSize: o.SegmentSize, MarkFile: filepath.Join(o.Dir, "state", "durable"),
		Buffered: o.WritePath == WriteBuffered, ReadOnly: readOnly,
	}
	if o.Flush == AsyncFlush {
		logOpts.FlushInterval = o.FlushInterval
	}
	if s.log, err = commitlog.Open(logOpts); err != nil {
		return err
	}
	s.parts = append(s.parts, s.log)

	s.fsm, err = fsm.Open(fsm.Options{
		Dir: o.Dir, SegmentSize: o.SegmentSize, QueueFileSize: o.QueueFileSize,
		IndexSlots: int32(o.IndexSlots), IndexEntries: int32(o.IndexEntries), Logger: o.Logger,
	})
	if err != nil {
		return err
	}
	s.parts = append(s.parts, s.fsm)

	if len(o.Peers) == 0 {
		s.mode, err = ha.Open(ha.Options{Log: s.log, SyncFlush: o.Flush == SyncFlush, StateMachine: s.fsm})
	} else {
		peers := map[string]string{}
		for _, p := range o.Peers {
			peers[p.ID] = p.Addr
		}
		s.group, err = dledger.Open(dledger.Options{
			Dir: filepath.Dir(logOpts.Dir), Log: s.log, ID: o.ID, Peers: peers, Group: o.Group, Announce: o.Advertise,
			AsyncFlush: o.Flush == AsyncFlush, ElectionTimeout: o.ElectionTimeout,
			StateMachine: s.fsm, ReadOnly: readOnly, Logger: o.Logger,
		})
		s.mode = s.group
	}
	if err != nil {
		return err
	}
	s.parts = append(s.parts, s.mode)
	return nil
}

// watch ends ctx when any part fails, and takes the node out of its group.
func (s *Store) watch() {
	var groupDone <-chan struct{}
	if s.group != nil {
		groupDone = s.group.Done()
	}
	select {
	case <-s.ctx.Done():
		return
	case <-s.log.Done():
		s.cancel(s.log.Err())
	case <-s.fsm.Done():
		s.cancel(s.fsm.Err())
	case <-groupDone:
		s.cancel(s.group.Err())
	}
	_ = s.mode.Close() // Close reports it
}

// Wait blocks until the store has failed for good, and returns the cause. A
// store fails when its disk does; it then acknowledges nothing more, and should
// be closed. Wait also returns after Close, with ErrClosed, and when ctx ends.
func (s *Store) Wait(ctx context.Context) error {
	select {
	case <-s.ctx.Done():
		return context.Cause(s.ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close finishes the pending puts, hands leadership over, saves a checkpoint
// and releases the store. Do not call it from a put's callback.
func (s *Store) Close() error { return s.closeErr() }

func (s *Store) close() error {
	s.cancel(ErrClosed)
	s.wg.Wait()
	var first error
	for _, part := range slices.Backward(s.parts) {
		if err := part.Close(); first == nil {
			first = err
		}
	}
	return first
}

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
