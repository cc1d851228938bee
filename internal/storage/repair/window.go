package repair

import (
	"bytes"
	"slices"
	"sync"
)

const (
	// pacedRead is the most that a scrub reads at once: a sync that comes meanwhile waits behind it.
	pacedRead = 256 << 10
	// maxBorrowed is more than a step over a sound frame reads. One that searches leaves the rest to the collector.
	maxBorrowed = 4
)

// window holds one read of this replica's log. The scrub reads all of the log,
// as a classic master does for its slave, so they are used again.
type window [maxWindow]byte

var windows = sync.Pool{New: func() any { return new(window) }}

// fetchOwn returns bytes that are valid until the step ends, and then for as long as they are a replica's data.
func (p *pass) fetchOwn(pos, n int64, stored bool) (data []byte, err error) {
	if n <= maxWindow && len(p.borrowed) < maxBorrowed {
		w := windows.Get().(*window)
		p.borrowed, data = append(p.borrowed, w), w[:n]
	} else {
		data = make([]byte, n)
	}
	if p.Spend == nil {
		return data, p.readOwn(data, pos, stored)
	}
	for part := range slices.Chunk(data, pacedRead) {
		if err := p.Spend(int64(len(part))); err != nil {
			return nil, err
		}
		if err := p.readOwn(part, pos, stored); err != nil {
			return nil, err
		}
		pos += int64(len(part))
	}
	return data, nil
}

// recycle is called between steps. While a pass has met no damage, nothing points into
// its earlier windows but the last frame, of which only the head is looked at again.
func (p *pass) recycle() {
	if len(p.borrowed) > 1 && len(p.anchors) == 0 && p.ownAlso.window == 0 {
		p.last.data, p.last.records = bytes.Clone(p.last.head()), nil
		p.giveBack(1)
	}
}

// giveBack keeps only that many windows, the newest.
func (p *pass) giveBack(keep int) {
	n := len(p.borrowed) - keep
	for _, w := range p.borrowed[:n] {
		windows.Put(w)
	}
	p.borrowed = slices.Delete(p.borrowed, 0, n)
}
