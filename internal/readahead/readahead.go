// Package readahead turns a scan's many small reads of the log into few large ones.
package readahead

import "slices"

const windowSize = 128 << 10

// Log is what a Window reads.
type Log interface {
	ReadAt(p []byte, pos int64) (int, error)
	End() int64
	Room(pos int64) int64
}

// Window caches one stretch of a log. It must not outlive a truncation of that
// stretch. The zero value is ready.
type Window struct {
	pos  int64
	data []byte
}

// Read returns n bytes from pos on, valid until the next Read.
func (w *Window) Read(log Log, pos, n int64) ([]byte, error) {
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
