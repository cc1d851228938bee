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
	switch size = record.Size(head); {
	case [record.BlankSize]byte(head) == [record.BlankSize]byte{}:
		return nil, 0, nil
	case record.IsBlank(head) && size == room:
		return nil, size, nil
	case !record.HasMagic(head) || size < record.MinSize || size > min(room-record.BlankSize, s.log.End()-pos):
		return damaged(fmt.Errorf("bad size and magic %x", head))
	}
	raw, err := s.window.Read(s.log, pos, size)
	if err != nil {
		return nil, 0, err
	}
	if r, _, err = record.Parse(raw); err != nil {
		return damaged(err)
	}
	if r.Pos() != pos {
		return damaged(fmt.Errorf("it is stamped with pos %d", r.Pos()))
	}
	if err := r.CheckBody(); err != nil {
		return damaged(err)
	}
	topic, properties := r.Tail()
	if err := record.CheckTopic(record.Text(topic)); err != nil {
		return damaged(err)
	}
	if err := record.CheckProperties(record.Text(properties)); err != nil {
		return damaged(err)
	}
	return r, size, nil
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
