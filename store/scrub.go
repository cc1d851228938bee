package store

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/wait"
	"dlnode/internal/storage/repair"
)

// ScrubOptions pace the scrub, which reads every file from the disk itself and
// has what is damaged repaired. Between two rounds it rests nine times as long as
// a round takes, so a small store is checked every few seconds and a large one seldom.
// Beside busy writers it reads up to eight times slower, and rests that much less.
type ScrubOptions struct {
	// Disabled (scrubEnable=false) leaves damage to be found by the reads that meet it.
	Disabled bool
	// BytesPerSecond (scrubBytesPerSecond) limits its reads. Default 64 MiB.
	BytesPerSecond int64
	// Interval (scrubInterval) is the shortest rest. Default 3 s.
	Interval time.Duration
}

func (o ScrubOptions) withDefaults() ScrubOptions {
	o.BytesPerSecond, o.Interval = cmp.Or(o.BytesPerSecond, 64<<20), cmp.Or(o.Interval, 3*time.Second)
	return o
}

func (o ScrubOptions) check() error {
	return errors.Join(
		inRange("scrubBytesPerSecond", o.BytesPerSecond, 1<<20, math.MaxInt64),
		inRange("scrubInterval", o.Interval, time.Millisecond, 365*24*time.Hour),
	)
}

// leastRead is what a read counts as at least: a small one costs a seek all the same.
const leastRead = 64 << 10

// startScrubs runs one scrub for each kind of file, so that a long log does not hold up the others.
func (s *Store) startScrubs() {
	if s.opts.Scrub.Disabled {
		return
	}
	pace := &repair.Pace{BytesPerSecond: s.opts.Scrub.BytesPerSecond, Rest: s.opts.Scrub.Interval, Written: s.log.End}
	for name, round := range map[string]func(spend func(int64) error) error{
		"the log": s.scrubLog, "the queues and the index": s.fsm.ScrubDerived, "the small files": s.scrubSmallFiles,
	} {
		s.wg.Go(func() {
			var complaint string
			wait.Sleep(s.ctx, min(pace.Rest, time.Second)) // a node that has just started has its group to find
			pace.Scrub(s.ctx, func(spend func(int64) error) {
				err := round(func(n int64) error { return spend(max(n, leastRead)) })
				if text := fmt.Sprint(err); text != complaint && s.ctx.Err() == nil {
					if complaint = text; err != nil {
						s.opts.Logger.Warn("the scrub of "+name+" has met a problem", "error", err)
					}
				}
			})
		})
	}
}

// scrubLog begins at any segment, so that a node which is often restarted still gets round to all.
func (s *Store) scrubLog(spend func(int64) error) (err error) {
	size, start := s.opts.SegmentSize, s.log.Start()
	n := (s.log.Allocated() - start) / size
	first := rand.Int64N(max(n, 1))
	for i := range n {
		pos := start + (first+i)%n*size
		if segmentErr := s.scrubSegment(pos, spend); pos >= s.log.Start() && !errors.Is(segmentErr, repair.ErrCut) {
			err = cmp.Or(err, segmentErr)
		}
		if s.ctx.Err() != nil {
			return nil
		}
	}
	return err
}

func (s *Store) mendSegmentFile(pos int64) error {
	mended, err := s.log.MendFile(pos)
	if mended {
		s.opts.Logger.Warn("a segment had lost its file or its length", "pos", pos)
		s.suspect(pos, min(pos+s.opts.SegmentSize, s.fsm.Applied()))
	}
	return s.countFile(mended, err)
}

func (s *Store) scrubSegment(pos int64, spend func(int64) error) error {
	if err := s.mendSegmentFile(pos); err != nil {
		return err
	}
	end := min(pos+s.opts.SegmentSize, s.fsm.Applied(), s.log.Durable())
	if end <= pos {
		return nil
	}
	if err := s.countFile(s.mending.sums.Scrub(pos, end)); err != nil {
		return err
	}
	_, err := s.mending.Check(s.ctx, pos, end, repair.Walk{Stored: true, Spend: repair.InLulls(s.ctx, s.log.End, pos+s.opts.SegmentSize, spend)})
	if len(s.mending.Holes()) > 0 {
		wait.Wake(s.mending.wake)
	}
	return err
}

func (s *Store) scrubSmallFiles(spend func(int64) error) error {
	var err error
	for _, check := range append(s.mode.FileChecks(), s.log.MendMark, s.recordLayout, s.mendLocalMeta) {
		err = errors.Join(err, s.countFile(check()))
	}
	// Appends to a segment that has lost its name cannot wait for a round of a long log.
	for pos := s.log.End() - s.log.End()%s.opts.SegmentSize; pos < s.log.Allocated(); pos += s.opts.SegmentSize {
		err = errors.Join(err, s.mendSegmentFile(pos))
	}
	lost, statesErr := s.fsm.ScrubStates(spend)
	for _, pos := range lost {
		err = errors.Join(err, s.fetchBase(pos))
	}
	return errors.Join(err, statesErr)
}

func (s *Store) mendLocalMeta() (mended bool, err error) {
	s.mending.localMu.Lock()
	defer s.mending.localMu.Unlock()
	if s.mending.local == nil {
		return false, nil
	}
	return repair.EnsureFile(s.path(localMetaFile), s.mending.local)
}

// Two small files have no checksum, and are the operator's to read and to move.
// A sealed copy of each tells damage from a file that says something else.
const (
	versionCopy = "state/version.twin"
	layoutCopy  = layoutFile + ".twin"
)

// mendLogFiles comes before the log is opened.
func (s *Store) mendLogFiles() error {
	paths, err := s.mode.RestoreFiles(s.logOptions(false), s.fsm)
	for _, path := range paths {
		s.mending.files.Add(1)
		if pos, isSegment := disk.ParsePosName(filepath.Base(path)); isSegment {
			s.suspect(pos, min(pos+s.opts.SegmentSize, s.fsm.Applied()))
		}
	}
	return err
}
