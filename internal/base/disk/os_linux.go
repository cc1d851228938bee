package disk

import (
	"errors"

	"golang.org/x/sys/unix"
)

// setLock also excludes a second Open within one process.
const setLock = unix.F_OFD_SETLK

// blockSize is the unit of statfs's counts. Bsize is only the best size for a transfer: 1 MiB on virtiofs.
func blockSize(s *unix.Statfs_t) uint64 { return uint64(s.Frsize) }

func (f osFile) Sync() error {
	return f.call("fdatasync", func() error { return unix.Fdatasync(f.fd) })
}

func (f osFile) Allocate(size int64) error {
	err := f.call("fallocate", func() error { return unix.Fallocate(f.fd, 0, 0, size) })
	if errors.Is(err, unix.EOPNOTSUPP) {
		return f.Truncate(size)
	}
	return err
}

func (f osFile) Zero(off, n int64) error {
	err := f.call("zero", func() error { return unix.Fallocate(f.fd, unix.FALLOC_FL_ZERO_RANGE, off, n) })
	// XFS frees the range and allocates it again, which a full disk can refuse.
	if errors.Is(err, unix.EOPNOTSUPP) || IsFull(err) {
		return f.overwriteWithZeros(off, n)
	}
	return err
}

func (f osFile) bypassCache() error {
	_, err := unix.FcntlInt(uintptr(f.fd), unix.F_SETFL, unix.O_DIRECT)
	return err
}
