// Package cq keeps RocketMQ's ConsumeQueues: for each queue of each topic, the
// list of its messages' positions in the log. The files are RocketMQ's, byte
// for byte.
//
// One goroutine appends; any number read. Append touches only memory. Units
// reach their files at a Snapshot, whose state says how long each queue is and
// what its files' checksums are. Open trusts nothing beyond that state, and
// every read is checked. A queue holds no goroutine, timer or descriptor.
package cq

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
)

// ErrCorrupt means that the files are missing or damaged: rebuild them from the log.
var ErrCorrupt = disk.ErrCorrupt

const (
	unitSize  = 20
	extSuffix = "_ext"
)

// Options configure a Set.
type Options struct {
	FS disk.FS
	// Dir is the consumequeue directory.
	Dir string
	// FileSize is the length of each file in bytes, rounded up to whole units.
	FileSize int64
	// Ext gives each new unit an extension, in the directory Dir + "_ext", whose
	// files have ExtFileSize bytes: 48 MiB by default.
	Ext         bool
	ExtFileSize int64
	// ReadOnly changes no file, and takes the file sizes from the state.
	ReadOnly bool
}

// ID names a queue.
type ID struct {
	Topic string
	Queue int32
}

// String is the queue's path below the consumequeue directory.
func (id ID) String() string { return fmt.Sprintf("%s/%d", id.Topic, id.Queue) }

// Unit is a queue's entry for one message.
type Unit struct {
	Pos     int64 // of the record in the log
	Size    int32 // of the record
	TagCode int64
	// StoreTime and Bitmap are kept only in an extension. Without one they read as zero.
	StoreTime int64
	Bitmap    string
}

func (u Unit) appendTo(dst []byte) []byte {
	dst = be.AppendUint64(dst, uint64(u.Pos))
	dst = be.AppendUint32(dst, uint32(u.Size))
	return be.AppendUint64(dst, uint64(u.TagCode))
}

func parseUnit(b []byte) Unit {
	return Unit{
		Pos:     int64(be.Uint64(b)),
		Size:    int32(be.Uint32(b[8:])),
		TagCode: int64(be.Uint64(b[12:])),
	}
}

// Set is all the queues of a store. It needs no closing.
type Set struct {
	opts Options

	mu     sync.RWMutex
	queues map[ID]*queue
}

func (s *Set) find(id ID) *queue {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.queues[id]
}

// findOrStart creates a missing queue, empty, at offset.
func (s *Set) findOrStart(id ID, offset int64) (*queue, error) {
	if q := s.find(id); q != nil {
		return q, nil
	}
	if err := record.CheckTopic(id.Topic); err != nil {
		return nil, err
	}
	if id.Queue < 0 || offset < 0 || offset > 1<<56 {
		return nil, fmt.Errorf("queue %s at offset %d: out of range", id, offset)
	}
	id.Topic = strings.Clone(id.Topic)
	q := &queue{
		id:    id,
		units: stream{fsys: s.opts.FS, dir: filepath.Join(s.opts.Dir, id.String()), fileSize: s.opts.FileSize, first: offset * unitSize, written: offset * unitSize},
		ext:   stream{fsys: s.opts.FS, dir: filepath.Join(s.opts.Dir+extSuffix, id.String()), fileSize: s.opts.ExtFileSize},
	}
	q.min.Store(offset)
	q.max.Store(offset)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queues[id] = q
	return q, nil
}

// sorted returns the queues in a fixed order, so that equal sets give equal states.
func (s *Set) sorted() []*queue {
	s.mu.RLock()
	queues := slices.Collect(maps.Values(s.queues))
	s.mu.RUnlock()
	slices.SortFunc(queues, func(a, b *queue) int {
		return cmp.Or(cmp.Compare(a.id.Topic, b.id.Topic), cmp.Compare(a.id.Queue, b.id.Queue))
	})
	return queues
}

// Append adds the unit at offset, which must be the queue's end. A new queue
// starts at whatever offset comes first.
func (s *Set) Append(id ID, offset int64, u Unit) error {
	q, err := s.findOrStart(id, offset)
	if err != nil {
		return err
	}
	return q.append(offset, u, s.opts.Ext)
}

// Trim forgets the units below offset; Sweep deletes their files. A new queue
// starts there, empty.
func (s *Set) Trim(id ID, offset int64) error {
	q, err := s.findOrStart(id, offset)
	if err != nil {
		return err
	}
	return q.trim(offset)
}

// Drop forgets a queue, which can then start again; Sweep deletes its files.
func (s *Set) Drop(id ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.queues, id)
}

// Len is the number of queues.
func (s *Set) Len() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.queues)
}

// Offsets returns a queue's first offset and the one after its last. Both are
// zero for an unknown queue.
func (s *Set) Offsets(id ID) (minOffset, maxOffset int64) {
	q := s.find(id)
	if q == nil {
		return 0, 0
	}
	return q.min.Load(), q.max.Load()
}

// Ends yields every queue with the offset after its last, in order.
func (s *Set) Ends() iter.Seq2[ID, int64] {
	return func(yield func(ID, int64) bool) {
		for _, q := range s.sorted() {
			if !yield(q.id, q.max.Load()) {
				return
			}
		}
	}
}

// Read fills units from offset on and returns how many it filled. That can be
// fewer than the queue has, and is zero only if offset is outside the queue.
func (s *Set) Read(id ID, offset int64, units []Unit) (int, error) {
	q := s.find(id)
	if q == nil {
		return 0, nil
	}
	return q.read(offset, units)
}

// Check compares all of a queue's files with their checksums, now.
func (s *Set) Check(id ID) error {
	q := s.find(id)
	if q == nil {
		return nil
	}
	return errors.Join(q.units.check(disk.ReadOnly, nil), q.ext.check(disk.ReadOnly, nil))
}
