package simdisk

import (
	"io"
	"io/fs"
	"math"
	"sync/atomic"
	"syscall"

	"dlnode/internal/base/disk"
)

type file struct {
	disk     *Disk
	node     *node
	path     string
	boot     int
	readOnly bool
	closed   atomic.Bool
}

func (f *file) do(op Op, call func() error) error {
	return f.disk.do(op, f.path, func() error {
		switch {
		case f.boot != f.disk.boot:
			return ErrPowerCut
		case f.closed.Load():
			return fs.ErrClosed
		case f.readOnly && op == Write:
			return syscall.EBADF
		}
		return call()
	})
}

func (f *file) grow(size int64) error {
	more := size - int64(len(f.node.data))
	if more <= 0 {
		return nil
	}
	if f.disk.capacity != math.MaxInt64 && more > f.disk.capacity-f.disk.top.used() {
		return syscall.ENOSPC
	}
	f.node.resize(size)
	return nil
}

func (f *file) ReadAt(p []byte, off int64) (n int, err error) {
	err = f.do(Read, func() error {
		n = copy(p, f.node.data[min(off, int64(len(f.node.data))):])
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(p []byte, off int64) (n int, err error) {
	err = f.do(Write, func() error {
		if err := f.grow(off + int64(len(p))); err != nil {
			return err
		}
		f.node.write(p, off)
		n = len(p)
		return nil
	})
	return n, err
}

func (f *file) Size() (size int64, err error) {
	err = f.do(Read, func() error {
		size = int64(len(f.node.data))
		return nil
	})
	return size, err
}

func (f *file) Resize(size int64) error {
	return f.do(Write, func() error {
		if err := f.grow(size); err != nil {
			return err
		}
		f.node.resize(size)
		return nil
	})
}

func (f *file) Allocate(size int64) error {
	return f.do(Write, func() error { return f.grow(size) })
}

func (f *file) Zero(off, n int64) error {
	_, err := f.WriteAt(make([]byte, n), off)
	return err
}

func (f *file) Sync() error { return f.sync(0, math.MaxInt64) }

func (f *file) sync(from, to int64) error {
	err := f.do(Sync, func() error {
		f.node.sync(from, to)
		return nil
	})
	if err != nil {
		// As Linux does: the pages count as clean, so a retry would lie.
		f.disk.mu.Lock()
		defer f.disk.mu.Unlock()
		if !f.disk.off {
			clear(f.node.unsynced)
		}
	}
	return err
}

func (f *file) Close() error {
	f.closed.Store(true)
	return nil
}

func (f *file) Map(_ int64, writable bool) (disk.Mapping, error) {
	return mapping{&file{disk: f.disk, node: f.node, path: f.path, boot: f.boot, readOnly: !writable}}, nil
}

type mapping struct{ *file }

func (m mapping) Sync(off, n int64) error { return m.sync(off, off+n) }

func (mapping) Cached(_, _ int64) bool { return true }
func (mapping) Prefetch(_, _ int64)    {}
func (mapping) Evict(_, _ int64)       {}
func (mapping) Shed()                  {}
