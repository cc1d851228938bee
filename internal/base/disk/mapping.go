package disk

import (
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// shedStep is the unit in which a mapping's use is followed.
const shedStep = 16 << 20

// The uses of a step.
const (
	unmapped = iota
	idle     // since the last Shed
	touched
)

type osMapping struct {
	file osFile
	data []byte
	uses []atomic.Int32 // one for each shedStep
}

func (f osFile) Map(size int64, writable bool) (Mapping, error) {
	prot := unix.PROT_READ
	if writable {
		prot |= unix.PROT_WRITE
	}
	m := &osMapping{file: f, uses: make([]atomic.Int32, (size+shedStep-1)/shedStep)}
	err := f.call("mmap", func() (err error) {
		m.data, err = unix.Mmap(f.fd, 0, int(size), prot, unix.MAP_SHARED)
		return err
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (m *osMapping) ReadAt(p []byte, off int64) (int, error) {
	n, err := m.copy(p, m.data[off:], len(p))
	m.touch(off, n)
	return n, err
}

func (m *osMapping) WriteAt(p []byte, off int64) (int, error) {
	n, err := m.copy(m.data[off:], p, len(p))
	m.touch(off, n)
	return n, err
}

// touch follows the access, so that no Shed can come between and miss its pages.
func (m *osMapping) touch(off int64, n int) {
	for at := off - off%shedStep; at < off+int64(n); at += shedStep {
		if use := &m.uses[at/shedStep]; use.Load() != touched {
			use.Store(touched)
		}
	}
}

func (m *osMapping) Shed() {
	for i := range m.uses {
		use, off := &m.uses[i], int64(i)*shedStep
		if was := use.Load(); was != unmapped && use.CompareAndSwap(was, was-1) && was == idle {
			m.unmapPages(off, min(shedStep, int64(len(m.data))-off))
		}
	}
}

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
