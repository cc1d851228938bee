package cq

import (
	"errors"

	"dlnode/internal/disk"
	"dlnode/internal/wire"
)

// Scrub compares every file, as the disk itself has it, with its checksum. It
// calls spend before each, and stops at its error. It may run beside anything.
func (s *Set) Scrub(spend func(bytes int64) error) error {
	for _, q := range s.sorted() {
		err := errors.Join(q.units.check(disk.Direct, spend), q.ext.check(disk.Direct, spend))
		if err != nil && s.find(q.id) == q { // unless it was dropped meanwhile
			return err
		}
	}
	return nil
}

// Spans visits each queue of a snapshot's state, with its first offset and the
// one after its last. It needs no file.
func Spans(state []byte, visit func(id ID, minOffset, maxOffset int64)) {
	r := wire.NewReader(state)
	units, ext := stream{fileSize: max(r.Int(), 1)}, stream{fileSize: max(r.Int(), 1)}
	for range r.Count() {
		id, first := ID{Topic: r.Text(), Queue: r.Int32()}, r.Int()
		units.load(r)
		if ext.load(r); r.Err() == nil {
			visit(id, first, units.written/unitSize)
		}
	}
}
