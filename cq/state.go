package cq

import (
	"fmt"
	"path/filepath"
	"strconv"

	"golang.org/x/sync/errgroup"

	"dlnode/internal/disk"
	"dlnode/internal/wire"
)

// parallelWrites lets the syncs of many queues share journal commits.
const parallelWrites = 8

// Open returns the queues as they were at the snapshot that gave state, and
// deletes whatever else is in the directory. With no state the set is empty.
// It returns ErrCorrupt if a file is missing, or has another size.
func Open(opts Options, state []byte) (*Set, error) {
	s := &Set{dir: opts.Dir, perFile: (opts.FileSize + unitSize - 1) / unitSize, queues: map[ID]*queue{}}
	if s.perFile <= 0 && (!opts.ReadOnly || len(state) == 0) {
		return nil, fmt.Errorf("queue file size %d: want at least 1", opts.FileSize)
	}
	if len(state) > 0 {
		if err := s.load(wire.NewReader(state), opts.ReadOnly); err != nil {
			return nil, err
		}
	}
	if opts.ReadOnly {
		return s, nil
	}
	return s, s.Sweep()
}

func (s *Set) load(r *wire.Reader, readOnly bool) error {
	perFile := r.Int()
	if readOnly {
		s.perFile = perFile
	}
	if perFile != s.perFile || perFile == 0 {
		return fmt.Errorf("queue files have %d bytes, want %d: %w", perFile*unitSize, s.perFile*unitSize, ErrCorrupt)
	}
	malformed := fmt.Errorf("the queues' saved state is malformed: %w", ErrCorrupt)
	for range r.Count() {
		id := ID{Topic: r.Text(), Queue: r.Int32()}
		q, err := s.findOrStart(id, r.Int())
		if err != nil {
			return malformed
		}
		q.min, q.max = r.Int(), r.Int()
		q.written = q.max
		q.files = make([]file, r.Count())
		for i := range q.files {
			q.files[i].sum = uint32(r.Uint())
		}
		var wantFiles int64
		if q.max > q.first {
			wantFiles = q.fileIndex(q.max-1) + 1
		}
		if r.Err() != nil || q.first > q.min || q.min > q.max || int64(len(q.files)) != wantFiles {
			return malformed
		}
		if err := q.recoverFiles(readOnly); err != nil {
			return err
		}
	}
	if r.Err() != nil {
		return malformed
	}
	return nil
}

// Snapshot captures every queue as it is now, and must not run beside Append.
// Open accepts the state once write has succeeded; write may run beside Append
// and Read. Let it finish before the next Snapshot, Trim or Sweep.
func (s *Set) Snapshot() (state []byte, write func() error) {
	queues := s.sorted()
	state = wire.AppendInt(nil, s.perFile, int64(len(queues)))
	var deltas []delta
	for _, q := range queues {
		q.mu.Lock()
		d := q.delta()
		state = wire.AppendBytes(state, q.id.Topic)
		state = wire.AppendInt(state, int64(q.id.Queue), q.first, q.min, q.max, int64(len(d.files)))
		for _, f := range d.files {
			state = wire.AppendUint(state, uint64(f.sum))
		}
		q.mu.Unlock()
		if len(d.units) > 0 {
			deltas = append(deltas, d)
		}
	}
	return state, func() error {
		var writes errgroup.Group
		writes.SetLimit(parallelWrites)
		for _, d := range deltas {
			writes.Go(d.write)
		}
		return writes.Wait()
	}
}

// Sweep deletes the files that no queue needs. After Trim, call it once a
// newer state has been saved.
func (s *Set) Sweep() error {
	topics := map[string]map[string]bool{}
	for _, q := range s.sorted() {
		if topics[q.id.Topic] == nil {
			topics[q.id.Topic] = map[string]bool{}
		}
		topics[q.id.Topic][strconv.Itoa(int(q.id.Queue))] = true
		q.mu.Lock()
		from := q.fileStart(q.first) * unitSize
		to := from + int64(len(q.files))*s.perFile*unitSize
		q.mu.Unlock()
		err := disk.Prune(q.dir(), func(e disk.Entry) bool {
			pos, ok := disk.ParsePosName(e.Name)
			return ok && from <= pos && pos < to && pos%(s.perFile*unitSize) == 0
		})
		if err != nil {
			return err
		}
	}
	for topic, queues := range topics {
		if err := disk.Prune(filepath.Join(s.dir, topic), func(e disk.Entry) bool { return queues[e.Name] }); err != nil {
			return err
		}
	}
	return disk.Prune(s.dir, func(e disk.Entry) bool { return topics[e.Name] != nil || e.Name == "lost+found" })
}
