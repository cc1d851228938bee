package store

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
	"dlnode/internal/base/wait"
	"dlnode/internal/storage/repair"
	"dlnode/internal/storage/sums"
)

const (
	sumsDir = "state/sums"
	// Checksums leave memory this often, and are synced with the durable mark every syncsEvery-th time.
	sumsInterval, syncsEvery = 100 * time.Millisecond, 10
	// retryPause is the least time between two attempts on damage that is known.
	retryPause = 250 * time.Millisecond
)

// mending is the state of a store's repairs.
type mending struct {
	*repair.Mender
	sums    *sums.Table
	serving atomic.Bool // the mode has started, so peers can be asked
	files   atomic.Int64
	report  atomic.Pointer[[]Damage]
	wake    chan struct{}

	localMu sync.Mutex // held while localMetaFile is read or written
	local   []byte     // what it should hold, if that is known and not nothing

	mu       sync.Mutex
	suspects map[int64]int64 // stretches of the log to check soon: from any position, to another
}

// openMender comes after the log is open, and before it is recovered.
func (s *Store) openMender(readOnly bool) {
	m := &s.mending
	m.sums = sums.New(filepath.Join(s.opts.Dir, sumsDir), s.opts.SegmentSize)
	m.Mender = repair.New(repair.Options{
		Log: s.log, Sums: m.sums, Format: s.mode.Format(), Logger: s.opts.Logger,
		Applied: s.fsm.Applied, Standing: s.mode.Standing, Peers: s.mode.Replicas, Ask: s.askReplica,
		Base: func(pos int64) ([]byte, error) {
			base, _, err := s.fsm.Base(pos)
			return base, err
		},
	})
	if !readOnly {
		s.parts = append(s.parts, lastSums{s})
	}
}

// lastSums saves the checksums that the last checkpoint has made durable records of.
type lastSums struct{ *Store }

func (s lastSums) Close() error {
	_ = errors.Join(s.mending.sums.Write(s.log.Durable()), s.mending.sums.Sync()) // they are derived
	return nil
}

func (s *Store) askReplica(ctx context.Context, id string, request []byte) ([]byte, error) {
	if !s.mending.serving.Load() {
		return nil, errors.New("this node is starting")
	}
	return s.mode.Ask(ctx, id, request)
}

// suspect has a stretch of the log checked soon.
func (s *Store) suspect(from, to int64) {
	m := &s.mending
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.suspects == nil {
		m.suspects = map[int64]int64{}
	}
	m.suspects[from] = max(m.suspects[from], to)
	wait.Wake(m.wake)
}

// startMending is called once the mode has started.
func (s *Store) startMending() {
	s.mending.serving.Store(true)
	s.wg.Go(s.mendLoop)
	s.startScrubs()
}

// startSavingSums comes before anything is applied: a start may replay the whole log.
func (s *Store) startSavingSums() {
	var ticks, marked, start int64
	s.every(sumsInterval, func() {
		// Whatever fails here is tried again, and a disk that has failed stops the log.
		durable := s.log.Durable()
		_ = s.mending.sums.Write(durable)
		if ticks++; ticks%syncsEvery != 0 {
			return
		}
		if _ = s.mending.sums.Sync(); durable != marked {
			marked = durable
			_ = s.countFile(s.log.MendMark())
		}
		if now := s.log.Start(); now != start && s.mending.sums.Trim(now) == nil {
			start = now
		}
	})
}

func (s *Store) countFile(mended bool, err error) error {
	if mended && err == nil {
		s.mending.files.Add(1)
	}
	return err
}

// mendLoop works on the damage that is known, until there is none.
func (s *Store) mendLoop() {
	var reporter reporter
	var complaint string
	rebuiltAt := int64(0) // how many repairs the last rebuild has seen
	for {
		began := time.Now()
		err := errors.Join(s.mendSuspects(), s.mendHoles(), s.mendHeld())
		// A view that was rebuilt past damage gains from every repair since.
		if s.fsm.Partial() != nil && s.mendOldestBase() == nil {
			if frames, _ := s.mending.Repaired(); frames != rebuiltAt || len(s.mending.Holes()) == 0 {
				rebuiltAt, err = frames, errors.Join(err, s.fsm.Rebuild())
			}
		}
		if text := fmt.Sprint(err); text != complaint && s.ctx.Err() == nil {
			if complaint = text; err != nil {
				s.opts.Logger.Warn("a repair has failed, and will be tried again", "error", err)
			}
		}
		reporter.update(s)
		if !wait.Sleep(s.ctx, max(retryPause, min(4*time.Since(began), 5*time.Second))) {
			return
		}
		if !s.log.Held() && s.fsm.Partial() == nil && len(reporter.holes) == 0 {
			select {
			case <-s.mending.wake:
			case <-s.ctx.Done():
			}
		}
	}
}

func (s *Store) mendSuspects() (err error) {
	m := &s.mending
	m.mu.Lock()
	suspects := m.suspects
	m.suspects = nil
	m.mu.Unlock()
	for from, to := range suspects {
		if from = max(from, s.log.Start()); from < to {
			_, coverErr := m.Cover(s.ctx, from, to, repair.Walk{})
			err = errors.Join(err, coverErr)
		}
	}
	return err
}

func (s *Store) mendHoles() error {
	for _, h := range s.mending.Holes() {
		start := s.log.Start()
		// Nothing of it is left anywhere, and the others have let it expire.
		if h.Expired && h.From <= start && h.To >= start+s.opts.SegmentSize && s.Trim(h.To) == nil && s.log.Start() > start {
			s.opts.Logger.Warn("deleted a lost segment, as every other replica has", "pos", start)
			continue
		}
		if h.From >= s.log.End() { // in a held log
			continue
		}
		if _, err := s.mending.Check(s.ctx, max(h.From, start), h.To, repair.Walk{}); err != nil {
			return err
		}
	}
	return nil
}

// mendOldestBase fetches the base state at the log's start if both its twins are lost.
func (s *Store) mendOldestBase() error {
	start := s.log.Start()
	if _, _, err := s.fsm.Base(start); !errors.Is(err, ErrCorrupt) {
		return err
	}
	return s.fetchBase(start)
}

func (s *Store) fetchBase(pos int64) error {
	return s.mending.FetchBase(s.ctx, pos, func(base []byte) error { return s.fsm.MendBase(pos, base) })
}

// mendHeld repairs a log whose recovery has met damage, and then lets the node take its role.
func (s *Store) mendHeld() error {
	if !s.log.Held() {
		return nil
	}
	if s.mode.Format().NeedsBase {
		if err := s.mendOldestBase(); err != nil {
			return err
		}
	}
	// From the last sound frame on, which a peer's copy must have too.
	end := s.log.End()
	if _, err := s.mending.Cover(s.ctx, max(end-1, s.log.Start()), s.log.Reach(), repair.Walk{}); err != nil {
		return err
	}
	err := s.mode.Resume(false)
	if !s.log.Held() || !errors.Is(err, ErrCorrupt) {
		return err
	}
	if !s.mode.MayCutTail() || !s.mending.Expendable(s.ctx) {
		return nil
	}
	if err := s.mode.SaveTail(); err != nil {
		return err
	}
	s.opts.Logger.Warn("cutting the damaged end of the log: another replica has all that it may have held", "pos", s.log.End(), "bytes", s.log.Reach()-s.log.End())
	if err := s.mending.Cut(s.log.End()); err != nil {
		return err
	}
	return s.mode.Resume(true)
}

// mend is for a reader who has met damage at pos. After nil it may read again.
func (s *Store) mend(pos int64) error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	err := s.mending.Mend(s.ctx, pos)
	if err != nil {
		wait.Wake(s.mending.wake)
	}
	return err
}

var (
	errRecordSum = errors.New("its header or properties do not match their checksum")
	errUnchecked = errors.New("it has no checksum")
)

// checkRecord checks every byte of a well-formed record that was read at pos.
// A classic record of an earlier release has only its own CRC until the scrub has seen it.
func (s *Store) checkRecord(pos int64, r record.Record) error {
	switch v := s.mending.sums.Check(pos, r); {
	case v == sums.Damaged:
		return errRecordSum
	case v == sums.Unknown && s.mode.Format().Sealed:
		return errUnchecked // mend has the entry's CRC vouch for it
	}
	return r.CheckBody()
}

// vouch repairs the log from one position on, and returns how far it may be
// copied: past to, or up to a hole. A hole that the other replica has as well is
// no obstacle if shared is set. With aligned, a frame starts at from.
func (s *Store) vouch(ctx context.Context, from, to int64, aligned, shared bool) (end int64, err error) {
	check, holes := s.mending.Cover, false
	if aligned {
		check = s.mending.Check
	}
	if end, err = check(ctx, from, to, repair.Walk{Hole: func(_, _ int64) { holes = true }}); err != nil || !holes {
		return end, err
	}
	wait.Wake(s.mending.wake)
	for _, h := range s.mending.Holes() {
		if h.To > from && h.From < end && (!shared || !h.Shared) {
			if h.From <= from {
				return from, h.Err()
			}
			return h.From, nil
		}
	}
	return end, nil
}

// classicRepair is what a classic node needs of repair.
type classicRepair struct{ *Store }

func (c classicRepair) Mend(pos int64) (int64, error) {
	err := c.mend(pos)
	for _, h := range c.mending.Holes() {
		if h.From <= pos && pos < h.To {
			return h.To, nil
		}
	}
	return pos, err
}

func (c classicRepair) Check(r record.Record) error {
	if c.mending.sums.Check(r.Pos(), r) == sums.Damaged {
		return errRecordSum
	}
	return nil
}

func (c classicRepair) Summed(r record.Record) bool { return c.mending.sums.Near(r.Pos()) }

func (c classicRepair) Vouch(ctx context.Context, from, to int64, aligned bool) (int64, error) {
	return c.vouch(ctx, from, to, aligned, true)
}

// fsmSums lets the FSM, which is opened first, feed the mender.
type fsmSums struct{ *Store }

func (f fsmSums) Add(pos int64, records []byte) { f.mending.Add(pos, records) }
func (f fsmSums) Cut(pos int64) error           { return f.mending.Cut(pos) }

func (s *Store) salvage(from, to int64, visit func(int64, []byte) error, hole func(from, to int64)) error {
	defer wait.Wake(s.mending.wake)
	// Not s.ctx: a rebuild that fails is final, and Close waits for it.
	_, err := s.mending.Check(context.Background(), from, to, repair.Walk{Records: visit, Hole: hole})
	return err
}

// replayPastDamage is Replay for a caller that can do without the records in holes.
func (s *Store) replayPastDamage(from, to int64, visit func(int64, []byte) error) error {
	err := s.mode.Replay(from, to, visit)
	if disk.IsDamage(err) {
		err = s.salvage(from, to, visit, nil)
	}
	return err
}
