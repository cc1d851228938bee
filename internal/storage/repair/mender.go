package repair

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"dlnode/commitlog"
	"dlnode/internal/base/record"
)

// menderOptions configure a mender.
type menderOptions struct {
	Log    *commitlog.Log
	Sums   *sumTable
	Format Format
	// Applied is the position below which this replica's log never changes.
	Applied  func() int64
	Standing func() Standing
	// Base returns the base state of a segment, for a peer that has lost its own.
	Base func(pos int64) ([]byte, error)
	// Peers lists the other replicas, the most promising first. Ask has one's Answer answer a request.
	Peers  func() []string
	Ask    func(ctx context.Context, id string, request []byte) ([]byte, error)
	Logger hclog.Logger
}

// hole is a stretch of the log that is damaged and could not be repaired. It starts where a frame does.
type hole struct {
	From, To int64
	// Everywhere says that every other replica answered, and has no sound copy either.
	Everywhere bool
	// Shared says that they all have a log that reaches past it.
	Shared bool
	// Expired says that every other replica has deleted that segment.
	Expired bool
}

// mender repairs one log. Its methods may be called concurrently.
type mender struct {
	opts menderOptions
	log  *commitlog.Log

	frames, bytes atomic.Int64
	oneReader     *semaphore.Weighted // readers who meet the same damage wait for one repair

	cutMu sync.RWMutex // no patch or sum of a pass that began before a Cut is written after it
	cuts  int

	mu    sync.Mutex
	holes []hole // in order
}

// newMender returns the mender of a log.
func newMender(opts menderOptions) *mender {
	return &mender{opts: opts, log: opts.Log, oneReader: semaphore.NewWeighted(1)}
}

// Cut forgets all about the log from pos on. It must come before other records take that place.
func (m *mender) Cut(pos int64) error {
	m.cutMu.Lock()
	defer m.cutMu.Unlock()
	m.cuts++
	m.note(pos, 1<<62, nil)
	return m.opts.Sums.Cut(pos)
}

// Repaired counts the frames that have been put right, and their bytes.
func (m *mender) Repaired() (frames, bytes int64) { return m.frames.Load(), m.bytes.Load() }

// Holes returns what is known to be damaged.
func (m *mender) Holes() []hole {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.holes = slices.DeleteFunc(m.holes, func(h hole) bool { return h.To <= m.log.Start() })
	return slices.Clone(m.holes)
}

// HoleAt returns an error if the log is known to be damaged at pos.
func (m *mender) HoleAt(pos int64) error {
	for _, h := range m.Holes() {
		if h.From <= pos && pos < h.To {
			return h.Err()
		}
	}
	return nil
}

// Err is what a reader of the hole is told.
func (h hole) Err() error {
	why := "no replica that could be reached has a sound copy"
	if h.Everywhere {
		why = "there is no sound copy"
	}
	return fmt.Errorf("pos %d to %d of the log: %s: %w", h.From, h.To, why, commitlog.ErrCorrupt)
}

// note replaces what is known of a stretch of the log with the holes that were found in it.
func (m *mender) note(from, to int64, found []hole) {
	m.mu.Lock()
	defer m.mu.Unlock()
	holes := slices.Clone(found)
	for _, h := range m.holes {
		before, after := h, h
		before.To, after.From = min(h.To, from), max(h.From, to)
		for _, part := range []hole{before, after} {
			if part.From < part.To {
				holes = append(holes, part)
			}
		}
	}
	slices.SortFunc(holes, func(a, b hole) int { return cmp.Compare(a.From, b.From) })
	m.holes = holes
}

// passOptions says what a pass does beside checking and repairing.
type passOptions struct {
	// Stored reads the disk itself, not the page cache.
	Stored bool
	// Spend, if set, is told of each read first, and can end the pass.
	Spend func(bytes int64) error
	// Records, if set, sees the records of each sound or repaired frame, and OnHole
	// each hole, in order. Records then sees those in the hole that their sums vouch for.
	// The bytes are valid during the call.
	Records func(pos int64, records []byte) error
	OnHole  func(from, to int64)
}

// Check repairs the frames that start from one position, where one must, up to
// another. It returns where the last ends. Holes are no error.
func (m *mender) Check(ctx context.Context, from, to int64, w passOptions) (end int64, err error) {
	p := m.newPass(ctx, to, w)
	return p.run(from)
}

// Cover is Check from any position: it begins with the frame that holds it.
func (m *mender) Cover(ctx context.Context, from, to int64, w passOptions) (end int64, err error) {
	p := m.newPass(ctx, to, w)
	return p.run(p.frameBefore(p.own, from))
}

// Mend is for a reader who found the log damaged at pos, or cannot tell. After
// nil the frame there is sound, and its records have their sums.
func (m *mender) Mend(ctx context.Context, pos int64) error {
	if err := m.HoleAt(pos); err != nil {
		return err
	}
	if err := m.oneReader.Acquire(ctx, 1); err != nil {
		return err
	}
	defer m.oneReader.Release(1)
	if err := m.HoleAt(pos); err != nil {
		return err
	}
	if _, err := m.Cover(ctx, pos, pos+1, passOptions{}); err != nil {
		return err
	}
	return m.HoleAt(pos)
}

// TailIsElsewhere reports whether a log whose tail is damaged may be cut there, because a
// peer whose log is sound there has everything that this one may have acknowledged.
func (m *mender) TailIsElsewhere(ctx context.Context) bool {
	from, to, own := m.log.End(), m.log.Reach(), m.opts.Standing()
	p := m.newPass(ctx, to, passOptions{})
	return slices.ContainsFunc(p.peersAt(from), func(c *replica) bool {
		// A current leader has everything. So has a peer whose log is as long and ends in this
		// replica's term or later: both logs are then prefixes of one leader's log.
		complete := c.Leading && c.Term >= own.Term || own.Term > 0 && c.LastTerm >= own.Term && c.reach >= to
		if c.tailDamaged || !complete {
			return false
		}
		pos, end := max(from, c.start), min(to, c.reach)
		if pos < end {
			pos = p.frameBefore(c, pos)
		}
		for pos < end {
			f := p.parse(c, pos)
			if f.err != nil {
				return false
			}
			pos += f.size
		}
		return true
	})
}

// DamagedRecords returns the beginnings of the damaged records that can still be made
// out in a hole, with their topics where those are legible.
func (m *mender) DamagedRecords(ctx context.Context, h hole) (found []record.Record) {
	p := m.newPass(ctx, h.To, passOptions{})
	for pos := range p.stamps(p.own, h.From, min(h.To, h.From+maxFrame), recordStampAt) {
		if raw, sound := p.record(p.own, pos); raw != nil && !sound {
			if r, _, err := record.Parse(raw); err == nil {
				found = append(found, r)
			}
		}
	}
	return found
}
