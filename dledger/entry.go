package dledger

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/hashicorp/raft"

	"dlnode/commitlog"
	"dlnode/internal/base/disk"
)

// An entry is a header and a body. docs/formats.md has the layout.
const (
	headerSize   = 48
	entryMagic   = 0x444C4E45 // "DLNE"
	entryVersion = 1
	atHeaderSum  = 36

	// A blank closes a segment that the next entry does not fit.
	blankSize  = 8
	blankMagic = 0xFFFFFFFF

	// maxBody leaves room for RocketMQ's largest frame, and fits the transport's.
	maxBody = 17 << 20
)

// HeaderSize is where an entry's records begin, and PosAt where it states its own position, in 8 bytes.
const HeaderSize, PosAt = headerSize, 24

var be = binary.BigEndian

type header struct {
	index, term uint64
	pos         int64
	bodySize    uint32
	bodySum     uint32
	kind        raft.LogType
}

func (h header) size() int64 { return headerSize + int64(h.bodySize) }
func (h header) end() int64  { return h.pos + h.size() }

func checksum(b []byte) uint32 { return crc32.Checksum(b, disk.Castagnoli) }

// headerSum covers every other field, the body's checksum among them.
func headerSum(b []byte) uint32 {
	return crc32.Update(checksum(b[:atHeaderSum]), disk.Castagnoli, b[atHeaderSum+4:headerSize])
}

// appendEntry encodes an entry, and completes its header.
func appendEntry(dst []byte, h *header, body []byte) []byte {
	h.bodySize, h.bodySum = uint32(len(body)), checksum(body)
	start := len(dst)
	dst = be.AppendUint32(be.AppendUint32(dst, entryMagic), uint32(h.size()))
	dst = be.AppendUint64(be.AppendUint64(be.AppendUint64(dst, h.index), h.term), uint64(h.pos))
	dst = append(dst, entryVersion, byte(h.kind), 0, 0, 0, 0, 0, 0)
	dst = be.AppendUint32(be.AppendUint32(dst, h.bodySum), h.bodySize)
	be.PutUint32(dst[start+atHeaderSum:], headerSum(dst[start:]))
	return append(dst, body...)
}

// errVersion is not damage: a later release wrote the entry, and it must not be cut.
var errVersion = errors.New("written by a later release")

func parseHeader(b []byte) (header, error) {
	if len(b) < headerSize || be.Uint32(b) != entryMagic {
		return header{}, fmt.Errorf("no entry header: %w", commitlog.ErrCorrupt)
	}
	if sum, want := headerSum(b), be.Uint32(b[atHeaderSum:]); sum != want {
		return header{}, fmt.Errorf("header crc %08x, want %08x: %w", sum, want, commitlog.ErrCorrupt)
	}
	h := header{
		index: be.Uint64(b[8:]), term: be.Uint64(b[16:]), pos: int64(be.Uint64(b[PosAt:])),
		kind: raft.LogType(b[33]), bodySum: be.Uint32(b[40:]), bodySize: be.Uint32(b[44:]),
	}
	known := h.kind == raft.LogCommand || h.kind == raft.LogNoop || h.kind == raft.LogBarrier || h.kind == raft.LogConfiguration
	if b[32] != entryVersion || !known {
		return header{}, fmt.Errorf("version %d, type %d: %w", b[32], h.kind, errVersion)
	}
	if h.pos < 0 || h.bodySize > maxBody || int64(be.Uint32(b[4:])) != h.size() {
		return header{}, fmt.Errorf("impossible size or position: %w", commitlog.ErrCorrupt)
	}
	return h, nil
}

// parseEntry checks exactly one whole entry.
func parseEntry(b []byte) (header, error) {
	h, err := parseHeader(b)
	if err != nil {
		return h, err
	}
	if int64(len(b)) != h.size() {
		return h, fmt.Errorf("%d bytes, want %d: %w", len(b), h.size(), commitlog.ErrCorrupt)
	}
	if sum := checksum(b[headerSize:]); sum != h.bodySum {
		return h, fmt.Errorf("body crc %08x, want %08x: %w", sum, h.bodySum, commitlog.ErrCorrupt)
	}
	return h, nil
}

// place returns where an entry of that size goes in a log that ends at end.
// Every replica computes the same, which keeps their logs byte-identical.
func place(log *commitlog.Log, end, size int64) int64 {
	if room := log.Room(end); size+blankSize > room {
		return end + room
	}
	return end
}

func blank(room int64) []byte { return be.AppendUint32(be.AppendUint32(nil, blankMagic), uint32(room)) }

// scanner reads the log frame by frame.
type scanner struct {
	log     *commitlog.Log
	window  commitlog.ReadAhead
	damaged func(pos int64) // if set, told where entry finds none
}

// next returns the header of the entry at pos, and the frame's size. For a
// blank the header is zero; where nothing was written, the size is too.
func (s *scanner) next(pos int64) (h header, size int64, err error) {
	room := min(s.log.Room(pos), s.log.End()-pos)
	raw, err := s.window.Read(s.log, pos, min(headerSize, room))
	if err != nil {
		return h, 0, err
	}
	if len(raw) >= blankSize {
		if be.Uint64(raw) == 0 {
			return h, 0, nil
		}
		if be.Uint32(raw) == blankMagic && int64(be.Uint32(raw[4:])) == room {
			return h, room, nil
		}
	}
	if h, err = parseHeader(raw); err == nil && (h.pos != pos || h.size() > room || h.index == 0) {
		err = fmt.Errorf("it belongs at pos %d: %w", h.pos, commitlog.ErrCorrupt)
	}
	if err != nil {
		return header{}, 0, fmt.Errorf("entry at pos %d: %w", pos, err)
	}
	return h, h.size(), nil
}

// entry is next for a position where an entry must be, or a blank before one.
func (s *scanner) entry(pos int64) (header, error) {
	h, size, err := s.next(pos)
	if err == nil && h.index == 0 && size > 0 {
		pos += size
		h, _, err = s.next(pos)
	}
	if err == nil && h.index == 0 {
		err = fmt.Errorf("no entry at pos %d: %w", pos, commitlog.ErrCorrupt)
	}
	if s.damaged != nil && disk.IsDamage(err) {
		s.damaged(pos)
	}
	return h, err
}

// body checks and returns an entry's body, valid until the scanner's next read.
func (s *scanner) body(h header) ([]byte, error) {
	raw, err := s.window.Read(s.log, h.pos, h.size())
	if err != nil {
		return nil, err
	}
	if _, err := parseEntry(raw); err != nil {
		return nil, fmt.Errorf("entry %d at pos %d: %w", h.index, h.pos, err)
	}
	return raw[headerSize:], nil
}

// follows reports an error unless h is the entry after one with that index and term.
func (h header) follows(index, term uint64) error {
	if h.index != index+1 || h.term < term {
		return fmt.Errorf("entry %d of term %d at pos %d comes after entry %d of term %d: %w",
			h.index, h.term, h.pos, index, term, commitlog.ErrCorrupt)
	}
	return nil
}

// ParseFrame checks the entry or blank that data starts with, which lies at pos
// with room bytes left in its segment. It returns the frame's size if the header is
// sound, and io.ErrUnexpectedEOF if data ends before the frame does. A blank's size is room.
func ParseFrame(pos, room int64, data []byte) (size int64, records []byte, err error) {
	if len(data) >= blankSize && be.Uint32(data) == blankMagic && int64(be.Uint32(data[4:])) == room {
		return room, nil, nil
	}
	h, err := parseHeader(data)
	if err == nil && (h.pos != pos || h.size()+blankSize > room || h.index == 0) {
		err = fmt.Errorf("it belongs at pos %d: %w", h.pos, commitlog.ErrCorrupt)
	}
	switch {
	case err != nil:
		return 0, nil, err
	case int64(len(data)) < h.size():
		return h.size(), nil, io.ErrUnexpectedEOF
	}
	if _, err = parseEntry(data[:h.size()]); err != nil || h.kind != raft.LogCommand {
		return h.size(), nil, err
	}
	return h.size(), data[headerSize:h.size()], nil
}
