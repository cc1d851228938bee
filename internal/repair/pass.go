package repair

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"slices"

	"dlnode/internal/inside"
	"dlnode/internal/record"
	"dlnode/internal/sums"
)

const (
	blankSize = 8
	// maxAnchors are enough that some will be intact on a peer that is damaged too.
	maxAnchors = 4
	maxPatch   = 4 << 20
)

var (
	errSum = errors.New("a record does not match its checksum")
	// ErrCut ends a pass over a log that may no longer be the one it began on.
	ErrCut = errors.New("the log was cut meanwhile")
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
	*Mender
	Walk
	ctx          context.Context
	to, applied  int64
	cutsAtStart  int
	own, ownAlso *replica // the page cache and the disk, in either order
	peers        []*replica
	borrowed     []*window

	last    frame // the last that was sound and no blank
	gap     bool  // a hole has come since
	anchors []frame
	sought  int64 // how far anchors have been looked for

	patch   []byte
	patchAt int64
	patched int64 // frames in patch
	source  string
	holes   []Hole
}

func (m *Mender) newPass(ctx context.Context, to int64, w Walk) *pass {
	p := &pass{Mender: m, Walk: w, ctx: ctx}
	m.cutMu.RLock()
	p.cutsAtStart, p.applied = m.cuts, m.opts.Applied()
	p.to = min(to, inside.Of(m.log).Reach()) // it may have been cut since the caller looked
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
func (p *pass) verdict(f frame) sums.Verdict {
	pos, worst := f.pos+p.opts.Format.RecordsAt, sums.Sound
	if f.blank && pos < f.pos+f.size && p.opts.Sums.Near(pos) {
		return sums.Damaged // it is another segment's, and hides a record
	}
	for rest := f.records; len(rest) > 0; {
		var r record.Record
		r, rest = record.Cut(rest)
		if v := p.opts.Sums.Check(pos, r); v == sums.Damaged {
			return v
		} else if v == sums.Unknown {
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
		return ErrCut
	}
	return do()
}

// step deals with the frame at pos, and returns where the next is.
func (p *pass) step(pos int64) (next int64, err error) {
	f := p.parse(p.own, pos)
	verdict := sums.Damaged
	if f.err == nil {
		// A sealed frame outranks the sums, which are only derived from it.
		if verdict = p.verdict(f); verdict == sums.Damaged && (f.blank || !p.opts.Format.Sealed) {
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
			f, verdict, err = found, sums.Unknown, p.put(found, source)
		} else if !dirty {
			return p.skip(f)
		}
	}
	if err != nil || f.blank {
		return pos + f.size, err
	}
	p.last, p.gap = f, false
	if !p.opts.Format.Sealed && f.from == p.own && verdict == sums.Unknown && inside.Of(p.log).Held() && pos == p.log.End() {
		return pos + f.size, p.mendBefore(pos + f.size) // recovery has stopped here, for what follows the record
	}
	at := pos + p.opts.Format.RecordsAt
	if verdict != sums.Sound && pos+f.size <= p.applied {
		err = p.unlessCut(func() error {
			p.Add(at, f.records)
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
	if own.err != nil || p.verdict(own) != sums.Unknown {
		return nil
	}
	own.data = bytes.Clone(own.data)
	for c := range p.eachPeer(own.pos) {
		other := p.parse(c, own.pos)
		if other.err != nil || !bytes.Equal(other.head(), own.head()) {
			continue
		}
		var err error
		if inside.Of(p.log).Held() && own.pos == p.log.End() { // with a sum, recovery no longer goes by what follows
			err = p.unlessCut(func() error {
				p.Add(own.pos, other.records)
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

// peersAt returns the peers that answer, each with its standing.
func (p *pass) peersAt(pos int64) (answering []*replica) {
	for c := range p.eachPeer(pos) {
		answering = append(answering, c)
	}
	return answering
}

// eachPeer asks a peer only if those before it were not enough.
func (p *pass) eachPeer(pos int64) iter.Seq[*replica] {
	if p.peers == nil {
		for _, id := range p.opts.Peers() {
			p.peers = append(p.peers, p.peer(p.ctx, id))
		}
	}
	return func(yield func(*replica) bool) {
		for _, c := range p.peers {
			if p.read(c, pos, headSize); c.err == nil && !yield(c) {
				return
			}
		}
	}
}

// find looks for a sound copy of a damaged frame: whole, or else in pieces.
func (p *pass) find(bad frame) (found frame, source string) {
	copies, sizes := []*replica{p.own}, []int64{bad.size}
	try := func(c *replica) bool {
		if !p.trusts(c, bad.pos) {
			return false
		}
		found = p.parse(c, bad.pos)
		copies, sizes, source = append(copies, c), append(sizes, found.size), c.name
		return p.accepts(found, bad)
	}
	if !bad.blank && try(p.ownAlso) {
		return found, source
	}
	for c := range p.eachPeer(bad.pos) {
		if try(c) {
			return found, source
		}
	}
	slices.Sort(sizes)
	for _, size := range slices.Compact(sizes) {
		var versions [][]byte
		for _, c := range copies {
			if size == 0 || size == p.log.Room(bad.pos) {
				break
			}
			data := p.read(c, bad.pos, size)
			if int64(len(data)) == size && !slices.ContainsFunc(versions, func(v []byte) bool { return bytes.Equal(v, data) }) {
				versions = append(versions, data)
			}
		}
		for blend := range blends(versions) {
			// A classic record's own CRC would let damaged properties through.
			if found = p.parseBytes(bad.pos, blend); p.accepts(found, bad) && (p.opts.Format.Sealed || p.verdict(found) == sums.Sound) {
				return found, "pieces of several copies"
			}
		}
	}
	return frame{err: errNoFrame}, ""
}

// accepts compares a frame from a trusted copy with all that is still known of the damaged one.
func (p *pass) accepts(found, bad frame) bool {
	if found.err != nil || p.verdict(found) == sums.Damaged {
		return false
	}
	// An intact header names the entry, unless that is not committed and has been replaced.
	named := p.opts.Format.Sealed && bad.size > 0 && !bad.blank && bad.pos < p.applied
	return !named || bytes.Equal(found.head(), bad.head())
}

// trusts reports whether a copy holds at pos what this log holds or should.
//
// Two logs that have the same frame at the same position are the same before it
// too, so a head at or after pos that both have settles it. Otherwise the copy
// must be agreed on past pos, and follow from the same frame as this log.
// A classic record that has its sum needs neither.
func (p *pass) trusts(c *replica, pos int64) bool {
	if pos < c.matches || !p.opts.Format.Sealed && p.opts.Sums.Near(pos) {
		return true
	}
	same := func(f frame) bool { return f.from == c || bytes.Equal(p.read(c, f.pos, headSize), f.head()) }
	if pos < c.Agreed && (pos <= p.applied || !p.gap && (p.last.pos < p.applied || p.last.data == nil || same(p.last))) {
		return true
	}
	for _, anchor := range slices.Backward(p.anchorsFrom(pos)) {
		if same(anchor) {
			c.matches = anchor.pos + 1
			return true
		}
	}
	return false
}

// anchorsFrom returns the first few heads in this log from pos on.
func (p *pass) anchorsFrom(pos int64) []frame {
	p.anchors = slices.DeleteFunc(p.anchors, func(f frame) bool { return f.pos < pos })
	for at := max(pos, p.sought); len(p.anchors) == 0 && at < inside.Of(p.log).Reach(); at = p.sought {
		p.sought = min(at+p.log.Room(at), inside.Of(p.log).Reach())
		for f := range p.heads(p.own, at, p.sought) {
			if p.anchors = append(p.anchors, f); len(p.anchors) == maxAnchors {
				p.sought = f.pos + 1
				break
			}
		}
	}
	return p.anchors
}

// stamps yields the positions, within one segment, that a copy has written stampAt bytes further on.
func (p *pass) stamps(c *replica, from, to, stampAt int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for from < to {
			data := p.read(c, from, min(to-from, maxWindow)+stampAt+8)
			n := min(int64(len(data))-stampAt-7, to-from)
			if n <= 0 {
				return
			}
			for i := range n {
				if int64(binary.BigEndian.Uint64(data[i+stampAt:])) == from+i && !yield(from+i) {
					return
				}
			}
			from += n
		}
	}
}

// heads yields the plausible heads that a copy has within one segment.
func (p *pass) heads(c *replica, from, to int64) iter.Seq[frame] {
	return func(yield func(frame) bool) {
		for pos := range p.stamps(c, from, to, p.opts.Format.StampAt) {
			if f := p.parseBytes(pos, p.read(c, pos, headSize)); f.size > 0 && !yield(f) {
				return
			}
		}
	}
}

// frameBefore returns where the last sound frame of a copy starts that does not
// start after pos, or else where its segment does.
func (p *pass) frameBefore(c *replica, pos int64) int64 {
	start := pos - pos%p.log.SegmentSize()
	// A body can hold what looks like a record, but that has no sum.
	needsSum := c == p.own && !p.opts.Format.Sealed && p.opts.Sums.Near(start)
	for to, span := pos+1, int64(pageSize); to > start && c.err == nil; to, span = to-span, min(4*span, maxWindow) {
		for _, head := range slices.Backward(slices.Collect(p.heads(c, max(start, to-span), to))) {
			if f := p.parse(c, head.pos); f.err == nil && (!needsSum || p.verdict(f) == sums.Sound) {
				return f.pos
			}
		}
	}
	return start
}

// skip notes a frame that nobody has as a hole, which ends at the next head in any copy.
func (p *pass) skip(bad frame) (next int64, err error) {
	answering := p.peersAt(bad.pos)
	next = min(bad.pos+p.log.Room(bad.pos), max(inside.Of(p.log).Reach(), bad.pos+1))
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
	h := Hole{From: bad.pos, To: next, Everywhere: len(answering) == len(p.peers)}
	h.Expired = h.Everywhere && p.deleted(h, answering)
	h.Shared = h.Everywhere && len(answering) > 0 && !slices.ContainsFunc(answering, func(c *replica) bool { return c.reach < next })
	if n := len(p.holes); n > 0 && p.holes[n-1] == (Hole{p.holes[n-1].From, h.From, h.Everywhere, h.Shared, h.Expired}) {
		p.holes[n-1].To = h.To
	} else {
		p.holes = append(p.holes, h)
	}
	if p.gap = true; p.Hole != nil {
		p.Hole(h.From, h.To)
	}
	if !p.opts.Format.Sealed {
		return next, nil
	}
	if err := p.salvage(h, answering); err != nil || p.Records == nil {
		return next, err
	}
	for pos := range p.stamps(p.own, h.From, h.To, recordStampAt) {
		if raw, sound := p.record(p.own, pos); sound && p.opts.Sums.Check(pos, raw) == sums.Sound {
			if err := p.Records(pos, raw); err != nil {
				return 0, err
			}
		}
	}
	return next, nil
}

// deleted reports whether no peer has a hole's segment any more. One that was
// deleted by hand has been made anew at the start, and holds only zeros.
func (p *pass) deleted(h Hole, peers []*replica) bool {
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
func (p *pass) salvage(h Hole, peers []*replica) error {
	for _, c := range peers {
		for pos := range p.stamps(c, h.From, h.To, recordStampAt) {
			raw, sound := p.record(c, pos)
			if !sound || p.opts.Sums.Check(pos, raw) != sums.Sound || bytes.Equal(raw, p.read(p.own, pos, int64(len(raw)))) {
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
	return raw, err == nil && p.opts.Sums.Check(pos, raw) != sums.Damaged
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
		if _, err := inside.Of(p.log).MendFile(p.patchAt); err != nil {
			return err
		}
		if err := inside.Of(p.log).Patch(patch, p.patchAt); err != nil {
			return err
		}
		p.frames.Add(frames)
		p.bytes.Add(int64(len(patch)))
		p.opts.Logger.Warn("repaired damage in the log", "pos", p.patchAt, "bytes", len(patch), "from", p.source)
		return nil
	})
}
