package repair

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"
)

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
		for merged := range merges(versions) {
			// A classic record's own CRC would let damaged properties through.
			if found = p.parseBytes(bad.pos, merged); p.accepts(found, bad) && (p.opts.Format.Sealed || p.verdict(found) == sumMatches) {
				return found, "pieces of several copies"
			}
		}
	}
	return frame{err: errNoFrame}, ""
}

// accepts compares a frame from a trusted copy with all that is still known of the damaged one.
func (p *pass) accepts(found, bad frame) bool {
	if found.err != nil || p.verdict(found) == sumDiffers {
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
	for at := max(pos, p.sought); len(p.anchors) == 0 && at < p.log.Reach(); at = p.sought {
		p.sought = min(at+p.log.Room(at), p.log.Reach())
		for f := range p.heads(p.own, at, p.sought) {
			if p.anchors = append(p.anchors, f); len(p.anchors) == maxAnchors {
				p.sought = f.pos + 1
				break
			}
		}
	}
	return p.anchors
}

// stamps yields the places in one segment where a frame may start. Every frame
// states its own position, stampAt bytes from its start, so it looks for such a number.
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
			if f := p.parse(c, head.pos); f.err == nil && (!needsSum || p.verdict(f) == sumMatches) {
				return f.pos
			}
		}
	}
	return start
}
