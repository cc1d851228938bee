// Package fsm applies committed records. It dispatches messages to their
// ConsumeQueue and the index, holds the replicated metadata, and saves
// checkpoints and base states. It knows nothing of how the log is replicated.
//
//   - Apply touches only memory and never reads a clock, so every replica
//     derives the same bytes from the same log.
//   - A checkpoint syncs the log, then the queues and the index, then itself.
//     Nothing derived is trusted past it: a restart applies the rest again.
//   - A base state is what the records before a segment add up to. With it the
//     earlier segments can be deleted, and a new replica can start there.
//   - Queues or an index found missing or damaged are rebuilt from the log.
package fsm

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"dlnode/cq"
	"dlnode/index"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
	"dlnode/internal/base/wait"
)

// ErrCorrupt marks stored bytes that are not what was written.
var ErrCorrupt = disk.ErrCorrupt

// Options configure an FSM.
type Options struct {
	// Dir is the store's root. The FSM owns consumequeue, index and state in it.
	Dir string
	// SegmentSize is the log's.
	SegmentSize int64
	// QueueFileSize, IndexSlots and IndexEntries are the dimensions of the
	// derived files. Files with other dimensions are rebuilt.
	QueueFileSize            int64
	IndexSlots, IndexEntries int32
	// NoIndex keeps no index. Turning it off again rebuilds one.
	NoIndex bool
	// QueueExt gives units an extension, in files of QueueExtFileSize bytes.
	// Bitmap, if set, makes its bitmap from the record, and must always make the same.
	QueueExt         bool
	QueueExtFileSize int64
	Bitmap           func(record []byte) []byte
	// Dispatch, if set, sees each record as it is applied, except those rolled
	// back. After a crash it sees some again. Its error is final.
	Dispatch func(record []byte) error
	// DelayLevels are the delays of the queues of ScheduleTopic.
	DelayLevels []time.Duration
	// Every CheckpointInterval (default 5 s) there is a checkpoint if at least
	// CheckpointRecords are new, or if the last is ThoroughInterval old.
	CheckpointInterval, ThoroughInterval time.Duration
	CheckpointRecords                    int64
	// Scattered says that the log lies in several directories. Oldest segments
	// that are missing may then be on a volume that is not mounted, so Start
	// refuses. Otherwise they are taken to have been deleted by hand.
	Scattered bool
	// BeforeRebuild, if set, is called before a rebuild that holds up Apply.
	BeforeRebuild func()
	// Logger may be nil.
	Logger hclog.Logger

	// Sums, if set, is given the records as they are applied, and told before any are replaced.
	Sums interface {
		Add(pos int64, records []byte)
		Cut(pos int64) error
	}
	// Salvage, if set, is Log.Replay for a rebuild that has met damage. It
	// repairs what it can, and calls hole in place of the rest.
	Salvage func(from, to int64, visit func(pos int64, records []byte) error, hole func(from, to int64)) error
	// Foreign, if set, says whether the log may hold records of the Java broker's,
	// which deletes a queue without a record: the next one is then at offset zero.
	Foreign func() bool
}

// Log is the log that the records come from.
type Log interface {
	// Start is the position of the first segment.
	Start() int64
	// Sync returns once everything below pos is durable.
	Sync(pos int64) error
	// Replay visits, in order, the runs of records from one position to another.
	Replay(from, to int64, visit func(pos int64, records []byte) error) error
}

// FSM is the state that the log's committed records add up to. Its locks are
// taken in the order of its fields.
type FSM struct {
	opts Options
	log  Log

	saveMu      sync.Mutex // one checkpoint, rebuild, trim or restore at a time
	savedAt     int64      // position of the last checkpoint, or -1 if it is outdated
	savedLazily bool       // see checkpointNow
	forgotten   int64      // the log's start, as far as the view knows
	loaded      derivedState
	adopted     *state // until there is a view of it

	rewrites, rebuilds atomic.Int64
	ledger             []byte // from the same checkpoint

	applyMu   sync.Mutex
	pos       atomic.Int64 // written under applyMu, as is storeTime
	storeTime atomic.Int64
	mark      []byte
	newBases  []*state // not written yet
	unsaved   struct{ bytes, records int64 }
	touched   []cq.ID
	dropped   bool // a queue, since the last checkpoint

	viewMu sync.RWMutex // replacing view also takes both locks above
	view   *view

	metaMu sync.RWMutex
	meta   tables

	waiters waiters
	tail    tail

	failOnce sync.Once
	failure  error
	failed   chan struct{}
	due      chan struct{}
	stop     chan struct{}
	wg       sync.WaitGroup
	closeErr func() error
}

// Open reads the newest checkpoint, and changes no file. The owner of the log
// then recovers it from Position on, and calls Start.
func Open(opts Options) (*FSM, error) {
	if opts.Logger == nil {
		opts.Logger = hclog.NewNullLogger()
	}
	if opts.SegmentSize <= 0 {
		return nil, fmt.Errorf("segment size %d: want at least 1", opts.SegmentSize)
	}
	opts.CheckpointInterval = cmp.Or(opts.CheckpointInterval, 5*time.Second)
	f := &FSM{opts: opts, savedAt: -1, failed: make(chan struct{}), due: make(chan struct{}, 1), stop: make(chan struct{})}
	f.closeErr = sync.OnceValue(f.close)
	s, err := f.newestState()
	if err != nil {
		return nil, err
	}
	f.adopt(s)
	return f, nil
}

func (f *FSM) adopt(s *state) {
	f.pos.Store(s.pos)
	f.storeTime.Store(s.storeTime)
	f.mark, f.loaded, f.newBases, f.savedAt = slices.Clone(s.mark), s.derived, nil, -1
	f.ledger, f.adopted = s.takeLedger(), s
	f.metaMu.Lock()
	defer f.metaMu.Unlock()
	f.meta = s.meta
}

// Start opens the queues and the index, rebuilding them if it must. After it
// the FSM takes records and answers reads.
func (f *FSM) Start(log Log) error {
	err := f.checkStart(log.Start())
	if err != nil {
		return err
	}
	f.log = log
	if f.loaded.queues == nil || len(f.loaded.index) == 0 && !f.opts.NoIndex {
		err = fmt.Errorf("there is no checkpoint of them: %w", ErrCorrupt)
	} else if f.view, err = f.openView(f.loaded, false); err == nil {
		err = f.view.loadDeferred(f.ledger, f.pos.Load())
	}
	// A lost base state takes no rebuild: another replica has it, and the next checkpoint then tries again.
	if _, lost := f.readBase(log.Start()); err == nil && !errors.Is(lost, ErrCorrupt) {
		// A crash may have come between deleting segments and saving that.
		err = f.forget(log.Start())
	}
	if errors.Is(err, ErrCorrupt) {
		err = f.rebuild(err)
	}
	if err != nil {
		return f.fail(err)
	}
	f.loaded, f.ledger, f.adopted = derivedState{}, nil, nil
	f.wg.Go(f.checkpointLoop)
	return nil
}

func (f *FSM) openView(from derivedState, readOnly bool) (*view, error) {
	queues, err := cq.Open(cq.Options{
		Dir: filepath.Join(f.opts.Dir, "consumequeue"), FileSize: f.opts.QueueFileSize,
		Ext: f.opts.QueueExt, ExtFileSize: f.opts.QueueExtFileSize, ReadOnly: readOnly,
	}, from.queues)
	if err != nil {
		return nil, err
	}
	indexDir := filepath.Join(f.opts.Dir, "index")
	if readOnly && len(from.index) == 0 {
		return &view{queues: queues}, nil
	}
	if !readOnly && f.opts.NoIndex {
		return &view{queues: queues}, disk.Prune(indexDir, func(e disk.Entry) bool { return e.IsDir })
	}
	keys, err := index.Open(index.Options{
		Dir: indexDir, Slots: f.opts.IndexSlots, Entries: f.opts.IndexEntries, ReadOnly: readOnly,
	}, from.index)
	if err != nil {
		return nil, err
	}
	return &view{queues: queues, index: keys}, nil
}

// Position returns where the last applied record ends, and the mark that came with it.
func (f *FSM) Position() (pos int64, mark []byte) {
	f.applyMu.Lock()
	defer f.applyMu.Unlock()
	return f.pos.Load(), slices.Clone(f.mark)
}

// Applied is Position without the mark. It never waits.
func (f *FSM) Applied() int64 { return f.pos.Load() }

// Apply takes the next committed records, which lie at pos within one segment.
// The mark is the caller's own note of how far it is; it is saved with the
// position. An error is final.
func (f *FSM) Apply(pos int64, records, mark []byte) error {
	f.applyMu.Lock()
	defer f.applyMu.Unlock()
	if err := f.Err(); err != nil {
		return err
	}
	if pos < f.pos.Load() {
		return f.fail(fmt.Errorf("records at pos %d come after those up to %d", pos, f.pos.Load()))
	}
	if boundary := pos - pos%f.opts.SegmentSize; boundary > 0 && boundary >= f.pos.Load() {
		f.newBases = append(f.newBases, f.captureBase(boundary))
	}
	storeTime := f.storeTime.Load()
	f.touched = f.touched[:0]
	err := eachRecord(pos, records, func(r record.Record) error {
		f.unsaved.records++
		storeTime = max(storeTime, r.StoreTime())
		return nil
	})
	if err != nil {
		return f.fail(err)
	}
	if sums := f.opts.Sums; sums != nil {
		sums.Add(pos, records) // before a reader can find any of them
	}
	for rest := records; len(rest) > 0; {
		var r record.Record
		r, rest = record.Cut(rest)
		if err := f.applyRecord(r); err != nil {
			return f.fail(fmt.Errorf("record at pos %d: %w", r.Pos(), err))
		}
	}
	f.storeTime.Store(storeTime)
	f.mark = append(f.mark[:0], mark...)
	f.pos.Store(pos + int64(len(records)))
	f.waiters.wake(f.touched)
	if f.unsaved.bytes += int64(len(records)); f.overdue() {
		wait.Wake(f.due)
	}
	return nil
}

// Done is closed when the FSM has failed for good, as a context's is.
func (f *FSM) Done() <-chan struct{} { return f.failed }

// Err returns why Done is closed, or nil.
func (f *FSM) Err() error {
	select {
	case <-f.failed:
		return f.failure
	default:
		return nil
	}
}

func (f *FSM) fail(err error) error {
	f.failOnce.Do(func() {
		f.failure = err
		close(f.failed)
	})
	return f.failure
}

// Close saves a last checkpoint. Stop applying first, and close the log after.
func (f *FSM) Close() error { return f.closeErr() }

func (f *FSM) close() error {
	close(f.stop)
	f.wg.Wait()
	if f.log == nil {
		return nil
	}
	err := f.Checkpoint()
	if disk.IsShortage(err) && f.Err() == nil {
		f.opts.Logger.Warn("closing without a checkpoint; the next start applies the log again", "error", err)
		err = nil
	}
	f.saveMu.Lock() // a reader's repair must not outlive the store's lock
	defer f.saveMu.Unlock()
	_ = f.fail(disk.ErrClosed)
	return err
}
