package disk

import (
	"bytes"
	"errors"

	"golang.org/x/sys/unix"
)

// nextData returns where the hole at off ends: off if there is none, and end if it reaches that far.
func (f osFile) nextData(off, end int64) int64 {
	next, err := unix.Seek(f.fd, off, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return end
	} else if err != nil {
		return off
	}
	return min(next, end)
}

// LastNonZero returns the offset of the last byte from one offset to another that is not
// zero, or -1. It reads no holes, and calls spend, if it is set, before each read but the first.
func LastNonZero(f File, from, to int64, spend func(bytes int64) error) (last int64, err error) {
	sparse, _ := f.(interface{ nextData(off, end int64) int64 })
	buf := make([]byte, min(to-from, 64<<10))
	last = -1
	for at := from; at < to; at += int64(len(buf)) {
		if sparse != nil {
			if at = sparse.nextData(at, to); at == to {
				break
			}
		}
		chunk := buf[:min(int64(len(buf)), to-at)]
		if spend != nil && at > from {
			if err := spend(int64(len(chunk))); err != nil {
				return 0, err
			}
		}
		if _, err := f.ReadAt(chunk, at); err != nil {
			return 0, err
		}
		if bytes.Count(chunk, []byte{0}) < len(chunk) {
			last = at + int64(len(bytes.TrimRight(chunk, "\x00"))) - 1
		}
	}
	return last, nil
}
