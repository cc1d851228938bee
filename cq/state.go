package cq

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"

	"golang.org/x/sync/errgroup"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/wire"
)

const (
	// parallelSyncs lets the syncs of several queues share journal commits.
	parallelSyncs = 8
	// manyFiles is the number of files from which one sync of the volume is cheaper than one of each file.
	manyFiles = 256
)

// Open returns the queues as they were at the snapshot that gave state, and
// deletes whatever else is in the directories. With no state the set is empty.
// It returns ErrCorrupt if a file is missing, or has another size.
func Open(opts Options, state []byte) (*Set, error) {
	opts.FileSize = (opts.FileSize + unitSize - 1) / unitSize * unitSize
	opts.ExtFileSize = cmp.Or(opts.ExtFileSize, 48<<20)
	r := wire.NewReader(state)
	fileSize, extFileSize := r.Int(), r.Int()
	if opts.ReadOnly {
		opts.FileSize, opts.ExtFileSize = fileSize, extFileSize
	}
	if min(opts.FileSize, opts.ExtFileSize) < 1 || max(opts.FileSize, opts.ExtFileSize) > 1<<32 || opts.FileSize%unitSize != 0 {
		return nil, fmt.Errorf("queue files of %d and %d bytes: want 1 byte to 4 GiB", opts.FileSize, opts.ExtFileSize)
	}
	s := &Set{opts: opts, queues: map[ID]*queue{}}
	if len(state) > 0 {
		if fileSize != opts.FileSize || extFileSize != opts.ExtFileSize {
			return nil, fmt.Errorf("queue files have %d and %d bytes, want %d and %d: %w",
				fileSize, extFileSize, opts.FileSize, opts.ExtFileSize, ErrCorrupt)
		}
		if err := s.load(r); err != nil {
			return nil, err
		}
	}
	if opts.ReadOnly {
		return s, nil
	}
	return s, s.Sweep()
}

func (s *Set) load(r *wire.Reader) error {
	malformed := fmt.Errorf("the queues' saved state is malformed: %w", ErrCorrupt)
	for range r.Count() {
		q, err := s.findOrStart(ID{Topic: r.Text(), Queue: r.Int32()}, r.Int())
		if err != nil {
			return malformed
		}
		q.units.load(r)
		q.ext.load(r)
		q.max.Store(q.units.written / unitSize)
		if r.Err() != nil || q.units.first%unitSize+q.units.written%unitSize != 0 || q.min.Load() < q.units.first/unitSize || q.min.Load() > q.max.Load() {
			return malformed
		}
		if err := errors.Join(q.units.recoverFiles(s.opts.ReadOnly), q.ext.recoverFiles(s.opts.ReadOnly)); err != nil {
			return err
		}
	}
	if r.Err() != nil {
		return malformed
	}
	return nil
}

// Snapshot captures every queue as it is now, and must not run beside Append or
// Drop. Open accepts the state once write has succeeded; write may run beside
// those and Read. Let it finish before the next Snapshot, Trim or Sweep.
func (s *Set) Snapshot() (state []byte, write func() error) {
	queues := s.sorted()
	state = wire.AppendInt(nil, s.opts.FileSize, s.opts.ExtFileSize, int64(len(queues)))
	var deltas []delta
	for _, q := range queues {
		state = wire.AppendInt(wire.AppendBytes(state, q.id.Topic), int64(q.id.Queue), q.min.Load())
		for _, part := range []*stream{&q.units, &q.ext} {
			var d delta
			if state, d = part.snapshot(state); d.data.Len() > 0 {
				deltas = append(deltas, d)
			}
		}
	}
	return state, func() error { return s.write(deltas) }
}

func (s *Set) write(deltas []delta) error {
	volume, together := s.opts.FS.Driver().(disk.Volume)
	together = together && len(deltas) >= manyFiles
	var writes errgroup.Group
	if writes.SetLimit(parallelSyncs); together {
		writes.SetLimit(1) // nothing waits for the disk, and the log's writers need the processors
	}
	roots := map[string]bool{}
	for _, d := range deltas {
		roots[filepath.Dir(filepath.Dir(d.stream.dir))] = true
		writes.Go(func() error { return d.write(!together) })
	}
	if err := writes.Wait(); err != nil {
		return err
	}
	if together {
		for root := range roots {
			if err := volume.SyncVolume(root); err != nil {
				return err
			}
		}
	}
	for _, d := range deltas {
		d.retire()
	}
	return nil
}

// Sweep deletes the files that no queue needs. After Trim or Drop, call it once
// a newer state has been saved.
func (s *Set) Sweep() error {
	queues := s.sorted()
	return errors.Join(
		sweep(s.opts.FS, s.opts.Dir, queues, func(q *queue) *stream { return &q.units }),
		sweep(s.opts.FS, s.opts.Dir+extSuffix, queues, func(q *queue) *stream { return &q.ext }))
}

func sweep(fsys disk.FS, root string, queues []*queue, part func(*queue) *stream) error {
	topics := map[string]map[string]bool{}
	for _, q := range queues {
		if first, end := part(q).bounds(); first == end {
			continue // it has no files
		}
		if topics[q.id.Topic] == nil {
			topics[q.id.Topic] = map[string]bool{}
		}
		topics[q.id.Topic][strconv.Itoa(int(q.id.Queue))] = true
		if err := part(q).sweep(); err != nil {
			return err
		}
	}
	for topic, ids := range topics {
		if err := fsys.Prune(filepath.Join(root, topic), func(e disk.Entry) bool { return ids[e.Name] }); err != nil {
			return err
		}
	}
	return fsys.Prune(root, func(e disk.Entry) bool { return topics[e.Name] != nil || e.Name == "lost+found" })
}
