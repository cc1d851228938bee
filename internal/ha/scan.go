package ha

import (
	"fmt"

	"dlnode/commitlog"
	"dlnode/internal/readahead"
	"dlnode/internal/record"
)

// scanner reads a classic log frame by frame.
type scanner struct {
	log    *commitlog.Log
	window readahead.Window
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
	if r, err = checkRecord(raw, pos); err != nil {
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
func checkRecord(raw []byte, pos int64) (record.Record, error) {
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
	if err := record.CheckTopic(record.Text(topic)); err != nil {
		return nil, err
	}
	return r, record.CheckProperties(record.Text(properties))
}

func (s *scanner) measure(pos int64) (int64, error) {
	_, size, err := s.next(pos)
	return size, err
}

// Replay visits the records from one position to another, checking each.
func (n *Node) Replay(from, to int64, visit func(pos int64, records []byte) error) error {
	s := scanner{log: n.log}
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
