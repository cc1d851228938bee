package dledger

import (
	"bytes"

	"dlnode/internal/base/disk"
)

// tornZeros is more zeros in a row than the headers of entries and records have.
const tornZeros = 32

// wasWhole reports whether the bad frame at pos was once written whole, and so may have been
// acknowledged. The log is written over zeros, so a torn write shows as zeros at the end of
// a sector or of the frame. A frame without those was damaged afterwards.
func (l *entryLog) wasWhole(pos int64) bool {
	room := l.log.Room(pos)
	frame := make([]byte, min(headerSize, room))
	if _, err := l.log.ReadAt(frame, pos); err != nil {
		return false
	}
	if h, err := parseHeader(frame); err == nil && h.pos == pos && h.size() <= room {
		frame = make([]byte, h.size())
		if _, err := l.log.ReadAt(frame, pos); err != nil {
			return false
		}
	} else if bytes.HasPrefix(frame, blank(room)[:4]) { // zeros follow even a whole one
		return false
	}
	for at := l.log.SegmentSize() - room; len(frame) > 0; at = 0 {
		n := min(int(disk.SectorSize-at%disk.SectorSize), len(frame))
		if len(bytes.TrimLeft(frame[max(n-tornZeros, 0):n], "\x00")) == 0 {
			return false
		}
		frame = frame[n:]
	}
	return true
}
