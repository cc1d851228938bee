package store

import (
	"encoding/binary"
	"errors"
	"fmt"

	"dlnode/commitlog"
	"dlnode/internal/base/record"
	"dlnode/internal/storage/ha"
)

// An entry of the Java broker's DLedger log is a header and one record.
const (
	javaHeaderSize = 48
	javaEntryMagic = 1
	// Later versions have no-ops and configurations too.
	lastJavaEntryMagic = 3
	javaBlankMagic     = -1
)

// javaLogEnd is where a walk over a Java broker's log has ended.
type javaLogEnd struct {
	pos   int64
	found error // what is there, unless that is zeros
	// divided is where DLedger's entries begin, or -1. The last has that term and index.
	divided, term, index int64
}

// walkJavaLog visits the whole records of a log that is classic, DLedger's, or
// first the one and then the other. It includes those with a topic that dlnode does not allow.
func (s *Store) walkJavaLog(visit func(record.Record) error) (e javaLogEnd, err error) {
	e = javaLogEnd{pos: s.log.Start(), divided: -1, index: -1}
	for {
		if e.pos, e.found, err = ha.Survey(s.log, e.pos, visit); err != nil || e.found == nil {
			return e, err
		}
		r := s.oddlyNamed(e.pos)
		if r == nil {
			break
		}
		if err := visit(r); err != nil {
			return e, err
		}
		e.pos += int64(len(r))
	}
	var magic [4]byte
	if _, err := s.log.ReadAt(magic[:], e.pos); err != nil || e.pos%s.opts.SegmentSize != 0 || !isJavaEntry(magic[:]) {
		return e, err
	}
	e.divided, e.found = e.pos, nil
	return e, e.walkEntries(s.log, visit)
}

func isJavaEntry(head []byte) bool {
	magic := binary.BigEndian.Uint32(head)
	return javaEntryMagic <= magic && magic <= lastJavaEntryMagic
}

// walkEntries ends where DLedger's own recovery would, or at a record that is torn.
func (e *javaLogEnd) walkEntries(log *commitlog.Log, visit func(record.Record) error) error {
	var window commitlog.ReadAhead
	be := binary.BigEndian
	for e.pos < log.End() {
		room := log.Room(e.pos)
		head, err := window.Read(log, e.pos, min(javaHeaderSize, room))
		if err != nil || len(head) < record.BlankSize || be.Uint64(head) == 0 {
			return err
		}
		magic, size := int32(be.Uint32(head)), int64(be.Uint32(head[4:]))
		if magic == javaBlankMagic && size == room {
			e.pos += room
			continue
		}
		if len(head) < javaHeaderSize || !isJavaEntry(head) || size != javaHeaderSize+int64(be.Uint32(head[44:])) ||
			size > min(room-record.BlankSize, javaHeaderSize+maxRecordSize) || int64(be.Uint64(head[24:])) != e.pos {
			return e.breakOff(errors.New("its header is malformed"))
		}
		index, term := int64(be.Uint64(head[8:])), int64(be.Uint64(head[16:]))
		if e.index >= 0 && (index != e.index+1 || term < e.term) { // DLedger leaves a tail that it cuts in the file
			return e.breakOff(fmt.Errorf("entry %d of term %d comes after entry %d of term %d", index, term, e.index, e.term))
		}
		if magic == javaEntryMagic && size > javaHeaderSize {
			body, err := window.Read(log, e.pos+javaHeaderSize, size-javaHeaderSize)
			if err != nil {
				return err
			}
			r, rest, err := record.Parse(body)
			if err == nil && (len(rest) > 0 || r.Pos() != e.pos+javaHeaderSize || !isWhole(r)) {
				err = errors.New("its record is damaged")
			}
			if err != nil {
				return e.breakOff(err)
			}
			if err := visit(r); err != nil {
				return err
			}
		}
		e.pos, e.index, e.term = e.pos+size, index, term
	}
	return nil
}

func (e *javaLogEnd) breakOff(cause error) error {
	e.found = fmt.Errorf("DLedger entry at pos %d: %w: %w", e.pos, cause, ErrCorrupt)
	return nil
}
