package cq

import (
	"encoding/binary"
	"fmt"
	"math"
	"sync/atomic"
)

const (
	// An extension unit is its size, the tag code, the store time, and a bitmap behind its length.
	extHeaderSize = 20
	// extReserve is what stays free at the end of an extension file, for the end marker.
	extReserve = 4
	// MaxBitmap is the longest bitmap of a unit, in bytes.
	MaxBitmap = math.MaxInt16 - extHeaderSize
)

var be = binary.BigEndian

// queue is one ConsumeQueue and its ConsumeQueueExt. A unit that has an
// extension holds that one's address in place of its tag code.
type queue struct {
	id         ID
	min, max   atomic.Int64 // min is the first unit whose message is still in the log
	units, ext stream
}

func isExtAddress(tagCode int64) bool { return tagCode < math.MinInt32 }

func (q *queue) append(offset int64, u Unit, extended bool) error {
	if end := q.max.Load(); offset != end {
		return fmt.Errorf("queue %s is at offset %d, but the record at pos %d has offset %d", q.id, end, u.Pos, offset)
	}
	size := extHeaderSize + int64(len(u.Bitmap))
	// As in RocketMQ, a unit whose extension cannot be stored goes without.
	if extended && len(u.Bitmap) <= MaxBitmap && size+extReserve <= q.ext.fileSize {
		_, pos := q.ext.bounds()
		var b []byte
		if room := q.ext.fileEnd(pos) - pos; size+extReserve > room {
			b, pos = append([]byte{0xFF, 0xFF}, make([]byte, room-2)...), pos+room
		}
		b = be.AppendUint64(be.AppendUint64(be.AppendUint16(b, uint16(size)), uint64(u.TagCode)), uint64(u.StoreTime))
		q.ext.append(append(be.AppendUint16(b, uint16(len(u.Bitmap))), u.Bitmap...))
		u.TagCode = pos + math.MinInt64
	}
	var buf [unitSize]byte
	q.units.append(u.appendTo(buf[:0]))
	q.max.Add(1)
	return nil
}

func (q *queue) trim(offset int64) error {
	offset = max(q.min.Load(), min(offset, q.max.Load()))
	q.min.Store(offset)
	q.units.trim(offset * unitSize)
	_, extEnd := q.ext.bounds()
	if extEnd == 0 {
		return nil
	}
	raw, err := q.units.read(offset*unitSize, unitSize)
	if len(raw) == 0 && err == nil {
		q.ext.trim(extEnd)
	} else if len(raw) > 0 && isExtAddress(parseUnit(raw).TagCode) {
		q.ext.trim(parseUnit(raw).TagCode - math.MinInt64)
	}
	return err
}

func (q *queue) read(offset int64, units []Unit) (int, error) {
	end := q.max.Load()
	if offset < q.min.Load() || offset >= end {
		return 0, nil
	}
	raw, err := q.units.read(offset*unitSize, min(int64(len(units)), end-offset)*unitSize)
	n := len(raw) / unitSize
	var window []byte // of extensions, from windowPos on
	var windowPos int64
	for i := range n {
		u := &units[i]
		if *u = parseUnit(raw[i*unitSize:]); !isExtAddress(u.TagCode) {
			continue
		}
		pos := u.TagCode - math.MinInt64
		if pos < windowPos || pos-windowPos >= int64(len(window)) || !u.extend(window[pos-windowPos:]) {
			if window, err = q.ext.read(pos, 2*math.MaxInt16); err != nil || offset < q.min.Load() {
				return 0, err
			}
			if windowPos = pos; !u.extend(window) {
				return 0, fmt.Errorf("offset %d of queue %s has no extension at %d: %w", offset+int64(i), q.id, pos, ErrCorrupt)
			}
		}
	}
	return n, err
}

// extend fills the unit in from the extension at the start of b, if that is whole.
func (u *Unit) extend(b []byte) bool {
	if len(b) < extHeaderSize {
		return false
	}
	size := int(be.Uint16(b))
	if size > len(b) || size != extHeaderSize+int(be.Uint16(b[18:])) {
		return false
	}
	u.TagCode, u.StoreTime, u.Bitmap = int64(be.Uint64(b[2:])), int64(be.Uint64(b[10:])), string(b[extHeaderSize:size])
	return true
}
