package repair

import (
	"io"

	"dlnode/dledger"
	"dlnode/internal/base/record"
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
