// Package spool holds bytes that wait in memory for a checkpoint. A slice would copy
// megabytes each time it grew, under a lock, and leave five times its size in garbage.
package spool

import (
	"iter"
	"sort"
)

const chunkSize = 64 << 10

// Spool is bytes that are appended to and never overwritten, so a copy of it can be
// read while the original grows. The zero value is empty.
type Spool struct {
	full []chunk
	last chunk
}

type chunk struct {
	at   int64
	data []byte
}

func (c chunk) end() int64 { return c.at + int64(len(c.data)) }

// Len is the number of bytes.
func (s *Spool) Len() int64 { return s.last.end() }

// Append adds b, and keeps it in one piece. The first chunk grows as a slice does, since most spools stay small.
func (s *Spool) Append(b []byte) {
	if n := len(s.last.data); n > 0 && n+len(b) > chunkSize {
		s.full = append(s.full, s.last)
		s.last = chunk{s.Len(), make([]byte, 0, chunkSize)}
	}
	s.last.data = append(s.last.data, b...)
}

// From returns the bytes from a position below Len to the end of their piece.
func (s *Spool) From(at int64) []byte {
	c := s.last
	if at < c.at {
		c = s.full[sort.Search(len(s.full), func(i int) bool { return s.full[i].end() > at })]
	}
	return c.data[at-c.at:]
}

// Pieces yields the bytes between two positions, each piece with its own.
func (s *Spool) Pieces(from, to int64) iter.Seq2[int64, []byte] {
	return func(yield func(int64, []byte) bool) {
		for at := from; at < to; {
			piece := s.From(at)
			piece = piece[:min(int64(len(piece)), to-at)]
			if !yield(at, piece) {
				return
			}
			at += int64(len(piece))
		}
	}
}

// After returns a new spool with the bytes from a position on.
func (s *Spool) After(at int64) (rest Spool) {
	for _, piece := range s.Pieces(at, s.Len()) {
		rest.Append(piece)
	}
	return rest
}
