//go:build !linux

package disk

import "golang.org/x/sys/unix"

// Systems other than Linux are for development: blocks are not reserved ahead.

const setLock = unix.F_SETLK

func blockSize(s *unix.Statfs_t) uint64 { return uint64(s.Bsize) }

func (f osFile) Allocate(size int64) error { return f.Truncate(size) }
func (f osFile) Zero(off, n int64) error   { return f.overwriteWithZeros(off, n) }
func (f osFile) bypassCache() error        { return unix.ENOTSUP }
func (*osMapping) Cached(_, _ int64) bool  { return false }
func (*osMapping) Evict(_, _ int64)        {}
func (*osMapping) unmapPages(_, _ int64)   {}
