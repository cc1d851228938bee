// Package repair finds damage in a store's files, and puts it right with bytes
// from other replicas. It works on the log frame by frame. A frame is a Raft
// entry or a classic record, and its head is its first bytes, which tell it from
// every other. A hole is a stretch of damage that could not be repaired.
//
// Service is what a store uses. Readers call it when they meet damage, and its
// own loop retries the damage that is known. Scrub looks for damage that no reader has met.
// At all times:
//
//   - Only a frame that fails its checks is overwritten, so a crash at any moment
//     leaves the log no worse than it was.
//   - What is written passes those checks, and is known to be the frame that
//     was there: see pass.trusts.
//   - What no replica has is remembered as a hole, reported as Damage, and tried again.
package repair

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"dlnode/commitlog"
	"dlnode/cq"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/wait"
)

const (
	// Checksums are written out every sumsInterval. Every syncsEvery-th time they are synced, and the durable mark is checked.
	sumsInterval, syncsEvery = 100 * time.Millisecond, 10
	// retryPause is the least time between two attempts on damage that is known.
	retryPause = 250 * time.Millisecond
)

// Config is what a Service needs before the log is open.
type Config struct {
	FS disk.FS
	// SumsDir holds the records' checksums.
	SumsDir     string
	SegmentSize int64
	Mode        Mode
	Logger      hclog.Logger
	// Trim deletes the segments before pos.
	Trim func(pos int64) error
	// Readable tries a message without repairing it, and CheckTopic says why a name is no topic's. Both serve the damage report.
	Readable   func(id cq.ID, offset int64, unit cq.Unit) bool
	CheckTopic func(name string) error
}

// State is what repair needs of the state machine. Package fsm describes the methods.
type State interface {
	Applied() int64
	Base(pos int64) (base, mark []byte, err error)
	MendBase(pos int64, base []byte) error
	Partial() error
	Rebuild() error
	Repairs() (files, rebuilds int64)
	ScrubDerived(spend func(bytes int64) error) error
	ScrubStates(spend func(bytes int64) error) (lost []int64, err error)
	queues
}

// Service repairs one store. Its methods may be called concurrently, once Attach has returned.
type Service struct {
	cfg    Config
	sums   *sumTable
	log    *commitlog.Log
	state  State
	mender *mender
	report reporter

	online atomic.Bool  // the mode has started, so other replicas can be asked
	files  atomic.Int64 // repairs other than of frames
	wake   chan struct{}

	mu       sync.Mutex
	suspects map[int64]int64 // stretches of the log to check soon: the end of each by its start
}

// New touches no file. The state machine calls the service, so the service exists first and is attached to it later.
func New(cfg Config) *Service {
	return &Service{cfg: cfg, sums: newSumTable(cfg.FS, cfg.SumsDir, cfg.SegmentSize), wake: make(chan struct{}, 1)}
}

// Attach comes after the log is open, and before it is recovered. restored are
// the paths of the log's files that had to be recreated before it was opened.
func (s *Service) Attach(log *commitlog.Log, state State, restored []string) {
	s.log, s.state = log, state
	s.mender = newMender(menderOptions{
		Log: log, Sums: s.sums, Format: s.cfg.Mode.Format(), Logger: s.cfg.Logger,
		Applied: state.Applied, Standing: s.cfg.Mode.Standing, Peers: s.cfg.Mode.Replicas, Ask: s.ask,
		Base: func(pos int64) ([]byte, error) {
			base, _, err := state.Base(pos)
			return base, err
		},
	})
	s.report.mender, s.report.queues, s.report.cfg = s.mender, state, &s.cfg
	for _, path := range restored {
		s.files.Add(1)
		if pos, isSegment := disk.ParsePosName(filepath.Base(path)); isSegment {
			s.suspectSegment(pos)
		}
	}
}

func (s *Service) ask(ctx context.Context, id string, request []byte) ([]byte, error) {
	if !s.online.Load() {
		return nil, errors.New("this node is starting")
	}
	return s.cfg.Mode.Ask(ctx, id, request)
}

// Answer serves another replica's request.
func (s *Service) Answer(request []byte) ([]byte, error) { return s.mender.Answer(request) }

// StandingOf asks another replica about its log.
func (s *Service) StandingOf(ctx context.Context, id string) (Standing, error) {
	return s.mender.StandingOf(ctx, id)
}

// Add takes the checksums of records that are being applied.
func (s *Service) Add(pos int64, records []byte) { s.sums.Add(pos, records) }

// Cut forgets all about the log from pos on. It must come before other records take that place.
func (s *Service) Cut(pos int64) error { return s.mender.Cut(pos) }

// WriteSums moves the checksums of durable records from memory to their files.
func (s *Service) WriteSums() error { return s.sums.Write(s.log.Durable()) }

// Close saves the last checksums. Call it once the state machine has closed.
func (s *Service) Close() error {
	_ = errors.Join(s.WriteSums(), s.sums.Sync()) // they are derived
	return nil
}

// SaveSums keeps writing checksums out until ctx ends. Start it before anything
// is applied: a start may replay the whole log.
func (s *Service) SaveSums(ctx context.Context) {
	var ticks, marked, start int64
	wait.Every(ctx, sumsInterval, func() {
		// Whatever fails here is tried again, and a disk that has failed stops the log.
		durable := s.log.Durable()
		_ = s.sums.Write(durable)
		if ticks++; ticks%syncsEvery != 0 {
			return
		}
		if _ = s.sums.Sync(); durable != marked {
			marked = durable
			_ = s.countFile(s.log.MendSyncedFile())
		}
		if now := s.log.Start(); now != start && s.sums.Trim(now) == nil {
			start = now
		}
	})
}

func (s *Service) countFile(mended bool, err error) error {
	if mended && err == nil {
		s.files.Add(1)
	}
	return err
}

// Suspect has a stretch of the log checked soon.
func (s *Service) Suspect(from, to int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.suspects == nil {
		s.suspects = map[int64]int64{}
	}
	s.suspects[from] = max(s.suspects[from], to)
	wait.Wake(s.wake)
}

func (s *Service) suspectSegment(pos int64) {
	s.Suspect(pos, min(pos+s.cfg.SegmentSize, s.state.Applied()))
}

// Start comes once the mode has started. It works on the damage that is known, in a goroutine of wg, until ctx ends.
func (s *Service) Start(ctx context.Context, wg *sync.WaitGroup) {
	s.online.Store(true)
	wg.Go(func() { s.run(ctx) })
}

func (s *Service) run(ctx context.Context) {
	warn := warnOnChange(ctx, s.cfg.Logger, "a repair has failed, and will be tried again")
	rebuiltAt := int64(0) // how many frames had been repaired at the last rebuild
	for {
		began := time.Now()
		err := errors.Join(s.mendSuspects(ctx), s.mendHoles(ctx), s.mendTail(ctx))
		// Queues that were rebuilt past damage lack messages, which any repair since may have brought back.
		if s.state.Partial() != nil && s.mendOldestBase(ctx) == nil {
			if frames, _ := s.mender.Repaired(); frames != rebuiltAt || len(s.mender.Holes()) == 0 {
				rebuiltAt, err = frames, errors.Join(err, s.state.Rebuild())
			}
		}
		warn(err)
		s.report.update(ctx, s.Counts())
		if !wait.Sleep(ctx, max(retryPause, min(4*time.Since(began), 5*time.Second))) {
			return
		}
		if !s.log.AwaitingRepair() && s.state.Partial() == nil && len(s.report.holes) == 0 {
			wait.For(ctx, s.wake)
		}
	}
}

// warnOnChange returns a function that logs an error unless the call before had the same.
func warnOnChange(ctx context.Context, logger hclog.Logger, message string) func(error) {
	var last string
	return func(err error) {
		if text := fmt.Sprint(err); text != last && ctx.Err() == nil {
			if last = text; err != nil {
				logger.Warn(message, "error", err)
			}
		}
	}
}

func (s *Service) mendSuspects(ctx context.Context) (err error) {
	s.mu.Lock()
	suspects := s.suspects
	s.suspects = nil
	s.mu.Unlock()
	for from, to := range suspects {
		if from = max(from, s.log.Start()); from < to {
			_, coverErr := s.mender.Cover(ctx, from, to, passOptions{})
			err = errors.Join(err, coverErr)
		}
	}
	return err
}

func (s *Service) mendHoles(ctx context.Context) error {
	for _, h := range s.mender.Holes() {
		start := s.log.Start()
		// Nothing of it is left anywhere, and the others have let it expire.
		if h.Expired && h.From <= start && h.To >= start+s.cfg.SegmentSize && s.cfg.Trim(h.To) == nil && s.log.Start() > start {
			s.cfg.Logger.Warn("deleted a lost segment, as every other replica has", "pos", start)
			continue
		}
		if h.From >= s.log.End() { // in a damaged tail, which mendTail sees to
			continue
		}
		if _, err := s.mender.Check(ctx, max(h.From, start), h.To, passOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// mendOldestBase fetches the base state at the log's start if both its twins are lost.
func (s *Service) mendOldestBase(ctx context.Context) error {
	start := s.log.Start()
	if _, _, err := s.state.Base(start); !errors.Is(err, commitlog.ErrCorrupt) {
		return err
	}
	return s.fetchBase(ctx, start)
}

func (s *Service) fetchBase(ctx context.Context, pos int64) error {
	return s.mender.FetchBase(ctx, pos, func(base []byte) error { return s.state.MendBase(pos, base) })
}

// mendTail repairs a log whose recovery has met damage, and then lets the node take its role.
func (s *Service) mendTail(ctx context.Context) error {
	if !s.log.AwaitingRepair() {
		return nil
	}
	if s.cfg.Mode.Format().NeedsBase {
		if err := s.mendOldestBase(ctx); err != nil {
			return err
		}
	}
	// From the last sound frame on, which a peer's copy must have too.
	end := s.log.End()
	if _, err := s.mender.Cover(ctx, max(end-1, s.log.Start()), s.log.Reach(), passOptions{}); err != nil {
		return err
	}
	err := s.cfg.Mode.Resume(false)
	if !s.log.AwaitingRepair() || !errors.Is(err, commitlog.ErrCorrupt) {
		return err
	}
	if !s.cfg.Mode.MayCutTail() || !s.mender.TailIsElsewhere(ctx) {
		return nil
	}
	if err := s.cfg.Mode.SaveTail(); err != nil {
		return err
	}
	s.cfg.Logger.Warn("cutting the damaged end of the log: another replica has all that it may have held", "pos", s.log.End(), "bytes", s.log.Reach()-s.log.End())
	if err := s.mender.Cut(s.log.End()); err != nil {
		return err
	}
	return s.cfg.Mode.Resume(true)
}
