package ha

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	"dlnode/commitlog"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
)

// scanner reads a classic log frame by frame.
type scanner struct {
	log    *commitlog.Log
	window commitlog.ReadAhead
	// foreign lets properties hold zeros, except those that a torn write at or past unsynced would leave.
	foreign  bool
	unsynced int64
	repair   Repairer // nil if the records have no sums
	// suspectRecord is the last record that was measured, if it may run into damage.
	suspectRecord record.Record
}

// lacksSector reports whether a record's properties have zeros from the start of
// a sector to the end of it or of the record.
func lacksSector(r record.Record) bool {
	_, properties := r.Tail()
	end := r.Pos() + int64(len(r))
	start := end - int64(len(properties))
	for at := start + -start&(disk.SectorSize-1); at < end; at += disk.SectorSize {
		if len(bytes.TrimLeft(properties[at-start:min(at+disk.SectorSize, end)-start], "\x00")) == 0 {
			return true
		}
	}
	return false
}

// next returns the record at pos, or none if a blank is there, and the frame's
// size. The size is zero where nothing was written.
func (s *scanner) next(pos int64) (r record.Record, size int64, err error) {
	damaged := func(cause error) (record.Record, int64, error) {
		return nil, 0, fmt.Errorf("record at pos %d: %w: %w", pos, cause, commitlog.ErrCorrupt)
	}
	room := s.log.Room(pos)
	if room < record.BlankSize {
		return damaged(fmt.Errorf("only %d bytes are left in the segment", room))
	}
	head, err := s.window.Read(s.log, pos, record.BlankSize)
	if err != nil {
		return nil, 0, err
	}
	if [record.BlankSize]byte(head) == [record.BlankSize]byte{} {
		return nil, 0, nil
	}
	size, blank, err := checkHead(head, room)
	if err == nil && size > s.log.End()-pos {
		err = fmt.Errorf("its size %d passes the log's end", size)
	}
	if err != nil {
		return damaged(err)
	}
	if blank {
		return nil, size, nil
	}
	raw, err := s.window.Read(s.log, pos, size)
	if err != nil {
		return nil, 0, err
	}
	if r, err = checkRecord(raw, pos, s.foreign); err == nil && s.foreign && pos >= s.unsynced && lacksSector(r) {
		err = errors.New("its properties are torn")
	}
	if err == nil && s.repair != nil {
		err = s.repair.Check(r)
	}
	if err != nil {
		return damaged(err)
	}
	return r, size, nil
}

// checkHead reads the first bytes of a frame, which has room bytes left in its segment.
func checkHead(head []byte, room int64) (size int64, blank bool, err error) {
	switch size = record.Size(head); {
	case record.IsBlank(head) && size == room:
		return size, true, nil
	case !record.HasMagic(head) || size < record.MinSize || size > room-record.BlankSize:
		return 0, false, fmt.Errorf("bad size and magic %x, with %d bytes left in the segment", head[:record.BlankSize], room)
	}
	return size, false, nil
}

// checkRecord checks all that a record can show by itself.
func checkRecord(raw []byte, pos int64, foreign bool) (record.Record, error) {
	r, _, err := record.Parse(raw)
	if err != nil {
		return nil, err
	}
	if r.Pos() != pos {
		return nil, fmt.Errorf("it is stamped with pos %d", r.Pos())
	}
	if err := r.CheckBody(); err != nil {
		return nil, err
	}
	topic, properties := r.Tail()
	if err := record.CheckTopic(record.Text(topic)); err != nil || foreign {
		return r, err
	}
	return r, record.CheckProperties(record.Text(properties))
}

func (s *scanner) measure(pos int64) (int64, error) {
	_, size, err := s.next(pos)
	return size, err
}

// Survey visits the records of a log that the Java broker wrote, from a position on and before it is
// recovered. It returns where they end, and what is there if that is not zeros.
func Survey(log *commitlog.Log, from int64, visit func(record.Record) error) (end int64, found, err error) {
	s := scanner{log: log, foreign: true, unsynced: math.MaxInt64}
	for end = from; end < log.End(); {
		r, size, err := s.next(end)
		if errors.Is(err, commitlog.ErrCorrupt) {
			return end, err, nil
		}
		if err == nil && r != nil {
			err = visit(r)
		}
		if err != nil || size == 0 {
			return end, nil, err
		}
		end += size
	}
	return end, nil, nil
}

func (ll *localLog) scanner() *scanner {
	return &scanner{log: ll.log, foreign: ll.Foreign(), unsynced: math.MaxInt64, repair: ll.opts.Repair}
}

func (ll *localLog) recoveryScanner() *scanner {
	s := ll.scanner()
	s.unsynced = 0
	sealed, _ := ll.opts.FS.ReadFile(ll.statePath("durable")) // Recover reads it too, and reports an error
	if synced, ok := disk.Unseal(sealed); ok && len(synced) == 8 {
		s.unsynced = int64(be.Uint64(synced))
	}
	return s
}

// Replay visits the records from one position to another, checking each.
func (ll *localLog) Replay(from, to int64, visit func(pos int64, records []byte) error) error {
	s := ll.scanner()
	for pos := from; pos < to; {
		r, size, err := s.next(pos)
		if err == nil && size == 0 {
			err = fmt.Errorf("no record at pos %d: %w", pos, commitlog.ErrCorrupt)
		}
		if err == nil && r != nil {
			err = visit(pos, r)
		}
		if err != nil {
			return err
		}
		pos += size
	}
	return nil
}
