package cq

import (
	"bytes"
	"errors"
	"fmt"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/wire"
)

// Scrub reads every file past the page cache, compares it with its checksum, and checks
// its unused parts. It calls spend before it reads each file, so that the caller can limit the
// rate, and stops if that fails. It may run beside any other call.
func (s *Set) Scrub(spend func(bytes int64) error) error {
	for _, q := range s.sorted() {
		err := errors.Join(q.units.check(disk.Direct, spend), q.ext.check(disk.Direct, spend), q.units.checkRest(spend), q.ext.checkRest(spend))
		if err != nil && s.find(q.id) == q { // unless it was dropped meanwhile
			return err
		}
	}
	return nil
}

// checkFillers checks what lies before the first unit, which no checksum covers.
func (s *stream) checkFillers(first int64, mode disk.Mode) error {
	want := bytes.Repeat(filler, blockSize/unitSize*16)
	v, size := fileView{fsys: s.fsys, path: s.path(first)}, first%s.fileSize
	for at := int64(0); at < size; at += int64(len(want)) {
		raw, err := v.readRaw(at, min(at+int64(len(want)), size), mode)
		if err == nil && !bytes.HasPrefix(want, raw) {
			err = fmt.Errorf("%s has changed before its first unit: %w", v.path, ErrCorrupt)
		}
		if err != nil {
			return s.unlessTrimmed(first, err)
		}
	}
	return nil
}

// checkRest requires zeros after the stream's end, where the Java broker would look for more units.
func (s *stream) checkRest(spend func(int64) error) error {
	s.mu.Lock()
	first, written := s.first, s.written
	s.mu.Unlock()
	if written == first || written%s.fileSize == 0 {
		return nil
	}
	return s.unlessTrimmed(written, disk.MissingIsCorrupt(s.fsys.With(s.path(written), disk.Direct, func(f disk.File) error {
		last, err := disk.LastNonZero(f, written%s.fileSize, s.fileSize, spend)
		// The end is taken after the read, since a snapshot may have written up to it meanwhile.
		if _, end := s.bounds(); err == nil && s.fileStart(written)+last >= end {
			err = fmt.Errorf("%s has changed at byte %d, past its end: %w", s.path(written), last, ErrCorrupt)
		}
		return err
	})))
}

func (s *stream) unlessTrimmed(pos int64, err error) error {
	if first, _ := s.bounds(); pos < first {
		return nil
	}
	return err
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
