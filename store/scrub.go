package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/bits"
	"math/rand/v2"
	"path/filepath"
	"time"

	"dlnode/commitlog"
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
	mendOwn := s.classic.MendFiles
	if s.group != nil {
		mendOwn = s.group.MendFiles
	}
	err := errors.Join(s.countFile(s.log.MendMark()), s.countFile(mendOwn()), s.countFile(s.recordLayout()), s.countFile(s.copyVersion()))
	err = errors.Join(err, s.countFile(s.mendLocalMeta()))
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
	return keepFile(s.path(localMetaFile), s.mending.local)
}

// Two small files have no checksum, and are the operator's to read and to move.
// A sealed copy of each tells damage from a file that says something else.
const (
	versionCopy = "state/version.twin"
	layoutCopy  = layoutFile + ".twin"
)

// readCopy returns nil if there is no sound copy.
func readCopy(path string) []byte {
	sealed, _ := disk.ReadStored(path)
	content, _ := disk.Unseal(sealed)
	return content
}

// damagedFrom reports whether a disk, and not a writer, may have turned a text
// into have: by a flipped bit, a lost end, or another sector's bytes.
func damagedFrom(text, have []byte) bool {
	flipped := 0
	for i := range min(len(text), len(have)) {
		flipped += bits.OnesCount8(text[i] ^ have[i])
	}
	const opening = 7 // bytes that every writer begins the file with
	return flipped == 1 && len(have) == len(text) || flipped == 0 && len(have) < len(text) || !bytes.HasPrefix(have, text[:min(opening, len(text))])
}

// keepFile writes a file unless the disk has it so already. It reports whether one was there that it did not.
func keepFile(path string, content []byte) (replaced bool, err error) {
	have, err := disk.ReadStored(path)
	if err == nil && bytes.Equal(have, content) || err != nil && !disk.IsDamage(err) {
		return false, err
	}
	if err := disk.MkdirAll(filepath.Dir(path)); err != nil {
		return false, err
	}
	return !errors.Is(err, fs.ErrNotExist), disk.WriteFile(path, content)
}

// copyVersion is called when the group has just accepted or mended its version file.
func (s *Store) copyVersion() (mended bool, err error) {
	if s.group == nil {
		return false, nil
	}
	text, err := disk.ReadFile(filepath.Join(s.log.Dirs()[0], versionFile))
	if path := filepath.Join(s.opts.Dir, versionCopy); err == nil {
		if kept := readCopy(path); kept == nil || !damagedFrom(kept, text) {
			return keepFile(path, disk.Seal(text))
		}
	}
	return false, err
}

// mendLogFiles comes before the log is opened. It puts back a damaged version
// file, and segments that are short or missing, whose content is then damage like any other.
func (s *Store) mendLogFiles() error {
	opts := s.logOptions(false)
	version := readCopy(filepath.Join(s.opts.Dir, versionCopy))
	if len(s.opts.Peers) == 0 {
		version = nil
	}
	for _, dir := range append([]string{opts.Dir}, opts.MoreDirs...) {
		path := filepath.Join(dir, versionFile)
		if have, _ := disk.ReadFile(path); version != nil && damagedFrom(version, have) && (have != nil || len(opts.MoreDirs) == 0) {
			if _, err := keepFile(path, version); err != nil {
				return err
			}
			s.mending.files.Add(1)
			s.opts.Logger.Warn("wrote a damaged file anew", "file", path)
		}
	}
	// A log that is being replaced is about to lose its segments anyway.
	for _, intent := range []string{filepath.Join(s.raftDir(), "installing"), filepath.Join(s.opts.Dir, "state", "reseeding")} {
		if _, err := disk.ReadFile(intent); !errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	start, err := s.fsm.Kept()
	if err != nil {
		return err
	}
	// Where no other node has them, oldest segments that are missing were deleted by hand, or by the Java broker.
	_, notJavas := disk.ReadFile(filepath.Join(s.opts.Dir, "checkpoint"))
	if len(s.opts.Peers) < 2 && (len(s.opts.Peers) == 1 || !s.paired() || notJavas == nil) {
		start = math.MaxInt64
	}
	sized := bytes.Contains(version, fmt.Appendf(nil, "\nsegment size %d\n", s.opts.SegmentSize))
	mended, err := commitlog.MendFiles(opts, start, s.fsm.Applied(), sized)
	for _, path := range mended {
		s.mending.files.Add(1)
		s.opts.Logger.Warn("a segment had lost its file or its length", "file", path)
		pos, _ := disk.ParsePosName(filepath.Base(path))
		s.suspect(pos, min(pos+s.opts.SegmentSize, s.fsm.Applied()))
	}
	return err
}
