package repair

import (
	"encoding/binary"
	"hash/crc32"

	"dlnode/internal/base/disk"
)

var be = binary.BigEndian

// page holds the sums of the records that start in pageSpan bytes of one segment. Zero is no sum.
type page struct {
	pos   int64
	slots [pageSlots]uint32
}

// seal ties a page to its place, and to this format.
func seal(pos int64, content []byte) uint32 {
	return crc32.Update(formatSeed^uint32(pos)^uint32(pos>>32), disk.Castagnoli, content)
}

func (p *page) encode(sector []byte) {
	raw := (*[disk.SectorSize]byte)(sector)
	for i, sum := range &p.slots {
		be.PutUint32(raw[4*i:], sum)
	}
	be.PutUint32(raw[4*pageSlots:], seal(p.pos, raw[:4*pageSlots]))
}

// decode leaves an empty page for a sector that is damaged or was never written.
func (p *page) decode(pos int64, sector []byte) (damaged bool) {
	raw := (*[disk.SectorSize]byte)(sector)
	if be.Uint32(raw[4*pageSlots:]) != seal(pos, raw[:4*pageSlots]) {
		*p = page{pos: pos}
		return *raw != [disk.SectorSize]byte{}
	}
	p.pos = pos
	for i := range p.slots {
		p.slots[i] = be.Uint32(raw[4*i:])
	}
	return false
}

// take copies the sums that another page has in its first n slots.
func (p *page) take(from *page, n int) {
	if p.slots == [pageSlots]uint32{} {
		copy(p.slots[:n], from.slots[:])
		return
	}
	for slot, sum := range from.slots[:n] {
		if sum != 0 {
			p.slots[slot] = sum
		}
	}
}

// addsTo reports whether p has a sum that another page has not.
func (p *page) addsTo(other *page) bool {
	if p.slots == other.slots {
		return false
	}
	for slot, sum := range &p.slots {
		if sum != 0 && sum != other.slots[slot] {
			return true
		}
	}
	return false
}
