package disk

import (
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"syscall"

	"golang.org/x/sys/unix"
)

type osMapping struct {
	file osFile
	data []byte
}

func (f osFile) Map(size int64, writable bool) (Mapping, error) {
	prot := unix.PROT_READ
	if writable {
		prot |= unix.PROT_WRITE
	}
	m := &osMapping{file: f}
	err := f.call("mmap", func() (err error) {
		m.data, err = unix.Mmap(f.fd, 0, int(size), prot, unix.MAP_SHARED)
		return err
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (m *osMapping) ReadAt(p []byte, off int64) (int, error)  { return m.copy(p, m.data[off:], len(p)) }
func (m *osMapping) WriteAt(p []byte, off int64) (int, error) { return m.copy(m.data[off:], p, len(p)) }

// copy turns the SIGBUS of a bad sector, a full disk or a shortened file into an error.
func (m *osMapping) copy(dst, src []byte, want int) (n int, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = fmt.Errorf("page fault in %s: %w", m.file.Name(), syscall.EIO)
		}
	}()
	if n = copy(dst, src); n < want {
		return n, io.ErrUnexpectedEOF
	}
	return n, nil
}

func (m *osMapping) Prefetch(off, n int64) { prefetch(m.data[off:min(off+n, int64(len(m.data)))]) }

func (m *osMapping) Sync(off, n int64) error {
	pages := m.data[off-off%int64(os.Getpagesize()) : off+n]
	return m.file.call("msync", func() error { return unix.Msync(pages, unix.MS_SYNC) })
}

func (m *osMapping) Close() error { return unix.Munmap(m.data) }
