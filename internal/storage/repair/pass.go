package repair

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"dlnode/internal/base/record"
)

const (
	blankSize = 8
	// maxAnchors are enough that some will be intact on a peer that is damaged too.
	maxAnchors = 4
	maxPatch   = 4 << 20
)

var (
	errSum = errors.New("a record does not match its checksum")
	// errCut ends a pass over a log that may no longer be the one it began on.
	errCut = errors.New("the log was cut meanwhile")
)

// frame is what one copy has at a position.
type frame struct {
	pos, size     int64 // the size is zero without a plausible head
	data, records []byte
	blank         bool
	from          *replica
	err           error
}

func (f frame) head() []byte { return f.data[:min(len(f.data), headSize)] }

// pass is one walk over a stretch of the log, by one goroutine.
type pass struct {
	*mender
	passOptions
	ctx          context.Context
	to, applied  int64
	cutsAtStart  int
	own, ownAlso *replica // the page cache and the disk, in either order
	peers        []*replica
	borrowed     []*window

	last frame // the last that was sound and no blank
	gap  bool  // a hole has come since
	// anchors are heads of this log's frames past the damage. A peer that has one of them has the same log before it.
	anchors []frame
	sought  int64 // how far anchors have been looked for

	patch   []byte
	patchAt int64
	patched int64 // frames in patch
	source  string
	holes   []hole
}

func (m *mender) newPass(ctx context.Context, to int64, w passOptions) *pass {
	p := &pass{mender: m, passOptions: w, ctx: ctx}
	m.cutMu.RLock()
	p.cutsAtStart, p.applied = m.cuts, m.opts.Applied()
	p.to = min(to, m.log.Reach()) // it may have been cut since the caller looked
	m.cutMu.RUnlock()
	local := func(name string, stored bool) *replica {
		return &replica{name: name, matches: 1 << 62, fetch: func(pos, n int64) ([]byte, error) {
			return p.fetchOwn(pos, n, stored)
		}}
	}
	if p.own, p.ownAlso = local("the page cache", false), local("the disk", true); w.Stored {
		p.own, p.ownAlso = p.ownAlso, p.own
	}
	return p
}

func (p *pass) read(c *replica, pos, n int64) []byte {
	room, until := p.log.Room(pos), p.to
	if until-pos < headSize {
		until = pos + minWindow
	}
	return c.read(pos, min(n, room), min(pos+room, until))
}

// parse checks a frame by its own checksums.
func (p *pass) parse(c *replica, pos int64) frame {
	f := p.parseBytes(pos, p.read(c, pos, headSize))
	if errors.Is(f.err, io.ErrUnexpectedEOF) {
		f = p.parseBytes(pos, p.read(c, pos, f.size))
	}
	f.from = c
	return f
}

func (p *pass) parseBytes(pos int64, data []byte) frame {
	f, room := frame{pos: pos, data: data}, p.log.Room(pos)
	f.size, f.records, f.err = p.opts.Format.Parse(pos, room, data)
	if f.blank = f.size == room; f.blank {
		f.data = data[:blankSize]
	}
	return f
}

// verdict is the worst that the sums say of a sound frame's records.
func (p *pass) verdict(f frame) sumVerdict {
	pos, worst := f.pos+p.opts.Format.RecordsAt, sumMatches
	if f.blank && pos < f.pos+f.size && p.opts.Sums.Near(pos) {
		return sumDiffers // it is another segment's, and hides a record
	}
	for rest := f.records; len(rest) > 0; {
		var r record.Record
		r, rest = record.Cut(rest)
		if v := p.opts.Sums.Check(pos, r); v == sumDiffers {
			return v
		} else if v == sumUnknown {
			worst = v
		}
		pos += int64(len(r))
	}
	return worst
}

func (p *pass) run(from int64) (pos int64, err error) {
	defer p.giveBack(0)
	for pos = from; pos < p.to && err == nil; {
		p.recycle()
		var next int64
		if next, err = p.step(pos); err == nil {
			pos = next
		}
	}
	if patchErr := p.flush(); patchErr != nil {
		return from, patchErr
	}
	return pos, cmp.Or(err, p.unlessCut(func() error {
		p.note(from, pos, p.holes)
		return nil
	}))
}

func (p *pass) unlessCut(do func() error) error {
	p.cutMu.RLock()
	defer p.cutMu.RUnlock()
	if p.cuts != p.cutsAtStart {
		return errCut
	}
	return do()
}

// step deals with the frame at pos, and returns where the next is.
func (p *pass) step(pos int64) (next int64, err error) {
	f := p.parse(p.own, pos)
	verdict := sumDiffers
	if f.err == nil {
		// A sealed frame outranks the sums, which are only derived from it.
		if verdict = p.verdict(f); verdict == sumDiffers && (f.blank || !p.opts.Format.Sealed) {
			f.err = errSum
		}
	}
	dirty := f.err == nil && f.blank && f.size > blankSize && !allZero(p.read(p.own, pos+blankSize, f.size-blankSize))
	if err := cmp.Or(p.own.err, p.ctx.Err()); err != nil {
		return 0, err
	}
	if f.err != nil && f.size == 0 {
		if err := p.mendBefore(pos); err != nil {
			return 0, err
		}
	}
	if f.err != nil || dirty {
		// Bytes behind a blank do no harm, but they may be a frame that it has overwritten.
		if found, source := p.find(f); found.err == nil {
			f, verdict, err = found, sumUnknown, p.put(found, source)
		} else if !dirty {
			return p.skip(f)
		}
	}
	if err != nil || f.blank {
		return pos + f.size, err
	}
	p.last, p.gap = f, false
	if !p.opts.Format.Sealed && f.from == p.own && verdict == sumUnknown && p.log.AwaitingRepair() && pos == p.log.End() {
		return pos + f.size, p.mendBefore(pos + f.size) // recovery has stopped here, for what follows the record
	}
	at := pos + p.opts.Format.RecordsAt
	if verdict != sumMatches && pos+f.size <= p.applied {
		err = p.unlessCut(func() error {
			p.opts.Sums.Add(at, f.records)
			return nil
		})
	}
	if err == nil && p.Records != nil {
		err = p.Records(at, f.records)
	}
	return pos + f.size, err
}

// mendBefore takes from a peer the classic record that ends at a destroyed head.
// The damage may have begun in its properties, which nothing covers until it has a sum.
func (p *pass) mendBefore(pos int64) error {
	if p.opts.Format.Sealed || p.last.size == 0 || p.last.pos+p.last.size != pos || p.last.from != p.own {
		return nil
	}
	own := p.parse(p.own, p.last.pos)
	if own.err != nil || p.verdict(own) != sumUnknown {
		return nil
	}
	own.data = bytes.Clone(own.data)
	for c := range p.eachPeer(own.pos) {
		other := p.parse(c, own.pos)
		if other.err != nil || !bytes.Equal(other.head(), own.head()) {
			continue
		}
		var err error
		if p.log.AwaitingRepair() && own.pos == p.log.End() { // with a sum, recovery no longer goes by what follows
			err = p.unlessCut(func() error {
				p.opts.Sums.Add(own.pos, other.records)
				return nil
			})
		}
		if err != nil || bytes.Equal(other.data, own.data) {
			return err
		}
		return p.put(other, c.name)
	}
	return nil
}

func allZero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }

// skip records a hole at a frame that no replica can supply. The hole ends at the next head in any copy.
func (p *pass) skip(bad frame) (next int64, err error) {
	answering := p.peersAt(bad.pos)
	next = min(bad.pos+p.log.Room(bad.pos), max(p.log.Reach(), bad.pos+1))
	if p.opts.Format.Sealed && bad.size > 0 && !bad.blank {
		next = bad.pos + bad.size
	} else {
		for _, c := range append([]*replica{p.own}, answering...) {
			if c != p.own && !p.trusts(c, bad.pos) {
				continue
			}
			for f := range p.heads(c, bad.pos+1, next) {
				next = f.pos
				break
			}
		}
	}
	if err := cmp.Or(p.own.err, p.ctx.Err()); err != nil {
		return 0, err
	}
	h := hole{From: bad.pos, To: next, Everywhere: len(answering) == len(p.peers)}
	h.Expired = h.Everywhere && p.deleted(h, answering)
	h.Shared = h.Everywhere && len(answering) > 0 && !slices.ContainsFunc(answering, func(c *replica) bool { return c.reach < next })
	if n := len(p.holes); n > 0 && p.holes[n-1] == (hole{p.holes[n-1].From, h.From, h.Everywhere, h.Shared, h.Expired}) {
		p.holes[n-1].To = h.To
	} else {
		p.holes = append(p.holes, h)
	}
	if p.gap = true; p.OnHole != nil {
		p.OnHole(h.From, h.To)
	}
	if !p.opts.Format.Sealed {
		return next, nil
	}
	if err := p.salvage(h, answering); err != nil || p.Records == nil {
		return next, err
	}
	for pos := range p.stamps(p.own, h.From, h.To, recordStampAt) {
		if raw, sound := p.record(p.own, pos); sound && p.opts.Sums.Check(pos, raw) == sumMatches {
			if err := p.Records(pos, raw); err != nil {
				return 0, err
			}
		}
	}
	return next, nil
}

// deleted reports whether no peer has a hole's segment any more. One that was
// deleted by hand has been made anew at the start, and holds only zeros.
func (p *pass) deleted(h hole, peers []*replica) bool {
	empty := func(c *replica) bool {
		for pos := h.From; pos < h.To; pos += maxWindow {
			if !allZero(p.read(c, pos, min(h.To-pos, maxWindow))) {
				return false
			}
		}
		return c.err == nil
	}
	lost := h.To-h.From == p.log.SegmentSize() && empty(p.own)
	return slices.ContainsFunc(peers, func(c *replica) bool { return c.reach >= h.To }) &&
		!slices.ContainsFunc(peers, func(c *replica) bool { return c.start < h.To && (!lost || !empty(c)) })
}

// salvage puts single records right, by their sums, in an entry that is lost as a whole.
func (p *pass) salvage(h hole, peers []*replica) error {
	for _, c := range peers {
		for pos := range p.stamps(c, h.From, h.To, recordStampAt) {
			raw, sound := p.record(c, pos)
			if !sound || p.opts.Sums.Check(pos, raw) != sumMatches || bytes.Equal(raw, p.read(p.own, pos, int64(len(raw)))) {
				continue
			}
			if err := p.put(frame{pos: pos, size: int64(len(raw)), data: raw}, c.name); err != nil {
				return err
			}
		}
	}
	return nil
}

// record returns what a copy has of a record at pos, if its head is there, and whether nothing speaks against it.
func (p *pass) record(c *replica, pos int64) (raw []byte, sound bool) {
	room := p.log.Room(pos)
	size, _, _ := parseRecord(pos, room, p.read(c, pos, headSize))
	if size == 0 || size == room {
		return nil, false
	}
	raw = p.read(c, pos, size)
	_, _, err := parseRecord(pos, room, raw)
	return raw, err == nil && p.opts.Sums.Check(pos, raw) != sumDiffers
}

// put adds a frame to the patch. Neighbours go in one write, so that it covers
// an unreadable page whole, and shares one sync.
func (p *pass) put(f frame, source string) error {
	if f.pos != p.patchAt+int64(len(p.patch)) || f.pos%p.log.SegmentSize() == 0 || len(p.patch) > maxPatch {
		if err := p.flush(); err != nil {
			return err
		}
		p.patchAt = f.pos
	}
	p.patch = append(append(p.patch, f.data...), make([]byte, f.size-int64(len(f.data)))...)
	p.patched, p.source = p.patched+1, source
	return nil
}

func (p *pass) flush() error {
	patch, frames := p.patch, p.patched
	if p.patch, p.patched = nil, 0; frames == 0 {
		return nil
	}
	return p.unlessCut(func() error {
		if _, err := p.log.MendFile(p.patchAt); err != nil {
			return err
		}
		if err := p.log.Patch(patch, p.patchAt); err != nil {
			return err
		}
		p.frames.Add(frames)
		p.bytes.Add(int64(len(patch)))
		p.opts.Logger.Warn("repaired damage in the log", "pos", p.patchAt, "bytes", len(patch), "from", p.source)
		return nil
	})
}
