// Package repair checks a log frame by frame, and puts damaged frames right
// with bytes from other replicas. A frame is a Raft entry or a classic record.
//
//   - Only a frame that fails its checks is overwritten, so a crash at any moment
//     leaves the log no worse than it was.
//   - What is written passes those checks, and is known to be the frame that
//     was there: see pass.trusts.
//   - What no replica has is remembered as a Hole, and tried again.
package repair

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"dlnode/commitlog"
	"dlnode/dledger"
	"dlnode/internal/base/record"
	"dlnode/internal/storage/sums"
)

// headSize is how much of a frame tells it from every other: a Raft entry's
// header, or a record up to its born time.
const headSize = 48

// Format is how a replication mode frames its log.
type Format struct {
	// StampAt is where a frame states its own position, in 8 bytes, and RecordsAt where its records begin.
	StampAt, RecordsAt int64
	// Sealed says that a frame's own checksums cover all of it.
	Sealed bool
	// NeedsBase says that the log cannot be recovered without the base state at its start.
	NeedsBase bool
	// Parse checks the frame that data starts with, which lies at pos with room
	// bytes left in its segment. It returns the size if the first headSize bytes
	// are plausible, and no error only if the rest is there and sound. A blank's size is room.
	Parse func(pos, room int64, data []byte) (size int64, records []byte, err error)
}

var (
	// Classic is RocketMQ's own format, in which a frame is a record.
	Classic = Format{StampAt: recordStampAt, Parse: parseRecord}
	// Raft is the format of a group, in which a frame is an entry.
	Raft = Format{StampAt: dledger.PosAt, RecordsAt: dledger.HeaderSize, Sealed: true, NeedsBase: true, Parse: dledger.ParseFrame}
)

const recordStampAt = 28

func parseRecord(pos, room int64, data []byte) (size int64, records []byte, err error) {
	if len(data) >= record.BlankSize && record.IsBlank(data) && record.Size(data) == room {
		return room, nil, nil
	}
	if len(data) < headSize || !record.HasMagic(data) || record.Record(data).Pos() != pos {
		return 0, nil, errNoFrame
	}
	if size = record.Size(data); size < record.MinSize || size > min(room-record.BlankSize, maxFrame) {
		return 0, nil, errNoFrame
	}
	if int64(len(data)) < size {
		return size, nil, io.ErrUnexpectedEOF
	}
	r, _, err := record.Parse(data)
	if err == nil {
		err = r.CheckBody()
	}
	return size, r, err
}

// Standing is what a replica says of its log.
type Standing struct {
	// Agreed is the position below which its log is the one that all replicas have or will have.
	Agreed int64
	// Leading is set on the node that takes writes.
	Leading bool
	// Term is its Raft term, and LastTerm that of its last entry.
	Term, LastTerm uint64

	start, reach int64
	held         bool
}

// Options configure a Mender.
type Options struct {
	Log    *commitlog.Log
	Sums   *sums.Table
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

// Hole is a stretch of the log that is damaged and could not be repaired. It starts where a frame does.
type Hole struct {
	From, To int64
	// Everywhere says that every other replica answered, and has no sound copy either.
	Everywhere bool
	// Shared says that they all have a log that reaches past it.
	Shared bool
	// Expired says that every other replica has deleted that segment.
	Expired bool
}

// Mender repairs one log. Its methods may be called concurrently.
type Mender struct {
	opts Options
	log  *commitlog.Log

	frames, bytes atomic.Int64
	urgent        sync.Mutex // readers who meet the same damage wait for one repair

	cutMu sync.RWMutex // no patch or sum of a pass that began before a Cut is written after it
	cuts  int

	mu    sync.Mutex
	holes []Hole // in order
}

// New returns the mender of a log.
func New(opts Options) *Mender { return &Mender{opts: opts, log: opts.Log} }

// Add takes the sums of records that are being applied.
func (m *Mender) Add(pos int64, records []byte) { m.opts.Sums.Add(pos, records) }

// Cut forgets all about the log from pos on. It must come before other records take that place.
func (m *Mender) Cut(pos int64) error {
	m.cutMu.Lock()
	defer m.cutMu.Unlock()
	m.cuts++
	m.note(pos, 1<<62, nil)
	return m.opts.Sums.Cut(pos)
}

// Repaired counts the frames that have been put right, and their bytes.
func (m *Mender) Repaired() (frames, bytes int64) { return m.frames.Load(), m.bytes.Load() }

// Holes returns what is known to be damaged.
func (m *Mender) Holes() []Hole {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.holes = slices.DeleteFunc(m.holes, func(h Hole) bool { return h.To <= m.log.Start() })
	return slices.Clone(m.holes)
}

// HoleAt returns an error if the log is known to be damaged at pos.
func (m *Mender) HoleAt(pos int64) error {
	for _, h := range m.Holes() {
		if h.From <= pos && pos < h.To {
			return h.Err()
		}
	}
	return nil
}

// Err is what a reader of the hole is told.
func (h Hole) Err() error {
	why := "no replica that could be reached has a sound copy"
	if h.Everywhere {
		why = "there is no sound copy"
	}
	return fmt.Errorf("pos %d to %d of the log: %s: %w", h.From, h.To, why, commitlog.ErrCorrupt)
}

// note replaces what is known of a stretch of the log with the holes that were found in it.
func (m *Mender) note(from, to int64, found []Hole) {
	m.mu.Lock()
	defer m.mu.Unlock()
	holes := slices.Clone(found)
	for _, h := range m.holes {
		before, after := h, h
		before.To, after.From = min(h.To, from), max(h.From, to)
		for _, part := range []Hole{before, after} {
			if part.From < part.To {
				holes = append(holes, part)
			}
		}
	}
	slices.SortFunc(holes, func(a, b Hole) int { return cmp.Compare(a.From, b.From) })
	m.holes = holes
}

// Walk says what a pass does beside checking and repairing.
type Walk struct {
	// Stored reads the disk itself, not the page cache.
	Stored bool
	// Spend, if set, is told of each read first, and can end the pass.
	Spend func(bytes int64) error
	// Records, if set, sees the records of each sound or repaired frame, and Hole
	// each hole, in order. Records then sees those in the hole that their sums vouch for.
	// The bytes are valid during the call.
	Records func(pos int64, records []byte) error
	Hole    func(from, to int64)
}

// Check repairs the frames that start from one position, where one must, up to
// another. It returns where the last ends. Holes are no error.
func (m *Mender) Check(ctx context.Context, from, to int64, w Walk) (end int64, err error) {
	p := m.newPass(ctx, to, w)
	return p.run(from)
}

// Cover is Check from any position: it begins with the frame that holds it.
func (m *Mender) Cover(ctx context.Context, from, to int64, w Walk) (end int64, err error) {
	p := m.newPass(ctx, to, w)
	return p.run(p.frameBefore(p.own, from))
}

// Mend is for a reader who found the log damaged at pos, or cannot tell. After
// nil the frame there is sound, and its records have their sums.
func (m *Mender) Mend(ctx context.Context, pos int64) error {
	if err := m.HoleAt(pos); err != nil {
		return err
	}
	m.urgent.Lock()
	defer m.urgent.Unlock()
	if err := m.HoleAt(pos); err != nil {
		return err
	}
	if _, err := m.Cover(ctx, pos, pos+1, Walk{}); err != nil {
		return err
	}
	return m.HoleAt(pos)
}

// Expendable reports whether a held log may be cut at its damage, because a
// peer whose log is sound there has everything that this one may have acknowledged.
func (m *Mender) Expendable(ctx context.Context) bool {
	from, to, own := m.log.End(), m.log.Reach(), m.opts.Standing()
	p := m.newPass(ctx, to, Walk{})
	return slices.ContainsFunc(p.peersAt(from), func(c *replica) bool {
		// A log that ends in this replica's term is a prefix of that term's leader's, as what this one acknowledged is.
		complete := c.Leading && c.Term >= own.Term || own.Term > 0 && c.LastTerm >= own.Term && c.reach >= to
		if c.held || !complete {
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

// Wrecks returns the beginnings of the damaged records that can still be made
// out in a hole, with their topics where those are legible.
func (m *Mender) Wrecks(ctx context.Context, h Hole) (found []record.Record) {
	p := m.newPass(ctx, h.To, Walk{})
	for pos := range p.stamps(p.own, h.From, min(h.To, h.From+maxFrame), recordStampAt) {
		if raw, sound := p.record(p.own, pos); raw != nil && !sound {
			if r, _, err := record.Parse(raw); err == nil {
				found = append(found, r)
			}
		}
	}
	return found
}
