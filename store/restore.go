package store

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"

	"dlnode/dledger"
	"dlnode/internal/backup/image"
	"dlnode/internal/inside"
	"dlnode/internal/record"
	"dlnode/internal/repair"
)

const (
	// frameHead is enough of a record or an entry to tell its size.
	frameHead = 48
	// A restore waits for a checkpoint after this many bytes, which bounds what the queues and the index keep in memory.
	restoreStretch = 32 << 20
)

// Restore makes the store that opts describe. It writes the log and applies it
// in one pass, so the store starts from a checkpoint.
func (insider) Restore(opts Options, from image.Source) error {
	if err := opts.Validate(); err != nil {
		return err
	}
	return build(opts, func(s *Store) error { return s.restoreFrom(from) })
}

func (s *Store) restoreFrom(from image.Source) error {
	if from.Foreign {
		if err := s.writeState("state/foreign", nil); err != nil {
			return err
		}
	}
	if err := s.openParts(false); err != nil {
		return err
	}
	into, parse := image.Replica(classicSeed{s}), repair.Classic.Parse
	if s.group != nil {
		into, parse = inside.Of(s.group).Seed(), inside.Of(new(dledger.Group)).ParseFrame
	}
	if from.Start > 0 {
		if err := into.Begin(from.Base); err != nil {
			return err
		}
	}
	if s.log.End() != from.Start {
		return fmt.Errorf("the base state is of pos %d, but the log starts at %d: %w", s.log.End(), from.Start, ErrCorrupt)
	}
	if err := s.fsm.Start(source{s.log, s.mode}); err != nil {
		return err
	}
	in, saved := bufio.NewReader(from.Bytes), from.Start
	var frame []byte
	for pos := from.Start; pos < from.End; {
		room := s.log.Room(pos)
		head, err := in.Peek(int(min(frameHead, room, from.End-pos)))
		if err != nil {
			return err
		}
		size, _, err := parse(pos, room, head)
		if size > from.End-pos || err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return fmt.Errorf("no whole record or entry is at pos %d: %w", pos, errors.Join(err, ErrCorrupt))
		}
		if size == room { // a blank
			if s.group == nil { // a member makes its own
				err = s.log.Pad(head[:record.BlankSize])
			}
			if err == nil {
				_, err = in.Discard(int(size))
			}
		} else {
			frame = slices.Grow(frame[:0], int(size))[:size]
			if _, err := io.ReadFull(in, frame); err != nil {
				return err
			}
			if _, _, err = parse(pos, room, frame); err == nil {
				err = into.Add(frame)
			}
		}
		if err == nil && pos-saved >= restoreStretch {
			saved, err = pos, s.saveBuilt()
		}
		if err != nil {
			return fmt.Errorf("restore pos %d: %w", pos, err)
		}
		pos += size
	}
	if err := into.Found(); err != nil {
		return err
	}
	return s.saveBuilt()
}
