package record

import "math/bits"

const outlineSize = atPos + 8

// Outline is what a frame's place alone says of its first bytes: the bits in Mask are those of Bytes.
type Outline struct{ Bytes, Mask [outlineSize]byte }

// Outlines returns one for each kind of frame that can lie at pos, with room bytes left in its segment.
func Outlines(pos, room int64) (all [3]Outline) {
	for i, magic := range [...]uint32{magicV1, magicV2, blankMagic} {
		o := &all[i]
		be.PutUint32(o.Mask[:], ^uint32(0)<<bits.Len64(uint64(room)))
		be.PutUint32(o.Bytes[atMagic:], magic)
		be.PutUint32(o.Mask[atMagic:], ^uint32(0))
		if magic == blankMagic { // the rest of a blank is undefined
			be.PutUint32(o.Bytes[:], uint32(room))
			be.PutUint32(o.Mask[:], ^uint32(0))
		} else {
			be.PutUint64(o.Bytes[atPos:], uint64(pos))
			be.PutUint64(o.Mask[atPos:], ^uint64(0))
		}
	}
	return all
}
