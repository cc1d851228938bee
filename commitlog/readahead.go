package commitlog

import "slices"

const windowSize = 128 << 10

// Reader is what a ReadAhead reads.
type Reader interface {
	ReadAt(p []byte, pos int64) (int, error)
	End() int64
	Room(pos int64) int64
}

// ReadAhead caches one stretch of a log. It must not outlive a truncation of that
// stretch. The zero value is ready.
type ReadAhead struct {
	pos  int64
	data []byte
}

// Read returns n bytes from pos on, valid until the next Read.
func (w *ReadAhead) Read(log Reader, pos, n int64) ([]byte, error) {
	if pos < w.pos || pos+n > w.pos+int64(len(w.data)) {
		size := max(n, min(windowSize, log.Room(pos), log.End()-pos))
		w.pos, w.data = pos, slices.Grow(w.data[:0], int(size))[:size]
		if _, err := log.ReadAt(w.data, pos); err != nil {
			w.data = w.data[:0]
			return nil, err
		}
	}
	return w.data[pos-w.pos:][:n], nil
}
