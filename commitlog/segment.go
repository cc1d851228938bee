package commitlog

import (
	"errors"
	"sync"

	"dlnode/internal/base/disk"
)

// segment is one mapped file. Positions are the log's, not the file's.
type segment struct {
	fsys disk.FS
	pos  int64
	path string

	mu      sync.RWMutex // close takes it alone, so nothing is unmapped under a reader
	file    disk.File    // nil once closed
	mapping disk.Mapping
}

func (s *segment) use(call func() error) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.file == nil {
		return ErrOutOfRange
	}
	return call()
}

func (s *segment) read(p []byte, pos int64, mapped bool) error {
	return s.use(func() (err error) {
		if mapped {
			_, err = s.mapping.ReadAt(p, pos-s.pos)
		} else {
			_, err = s.file.ReadAt(p, pos-s.pos)
		}
		return err
	})
}

func (s *segment) cached(pos, n int64) (cached bool) {
	_ = s.use(func() error { // a closed one is not
		cached = s.mapping.Cached(pos-s.pos, n)
		return nil
	})
	return cached
}

func (s *segment) evict(from, to int64) {
	_ = s.use(func() error { // a closed one has no memory
		s.mapping.Evict(from-s.pos, to-from)
		return nil
	})
}

func (s *segment) unmapIdle() {
	_ = s.use(func() error { // a closed one has no pages
		s.mapping.Shed()
		return nil
	})
}

func (s *segment) write(p []byte, pos int64, buffered bool) error {
	return s.use(func() (err error) {
		if buffered {
			_, err = s.file.WriteAt(p, pos-s.pos)
		} else {
			_, err = s.mapping.WriteAt(p, pos-s.pos)
		}
		return err
	})
}

func (s *segment) sync(from, to int64, buffered bool) error {
	return s.use(func() error {
		if buffered {
			return s.file.Sync()
		}
		return s.mapping.Sync(from-s.pos, to-from)
	})
}

// zero clears [from, to) and syncs the whole file.
func (s *segment) zero(from, to int64) error {
	return s.use(func() error {
		if from < to {
			if err := s.file.Zero(from-s.pos, to-from); err != nil {
				return err
			}
		}
		return s.file.Sync()
	})
}

func (s *segment) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		return nil
	}
	err := errors.Join(s.mapping.Close(), s.file.Close())
	s.file, s.mapping = nil, nil
	return err
}

// remove closes the segment and deletes its file, durably.
func (s *segment) remove() error { return errors.Join(s.close(), s.fsys.Remove(s.path)) }
