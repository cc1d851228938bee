package disk

import (
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

func (m *osMapping) Cached(off, n int64) bool {
	size := int64(os.Getpagesize())
	data := m.data[off-off%size : min(off+n, int64(len(m.data)))]
	pages := make([]byte, (int64(len(data))+size-1)/size)
	_, _, errno := unix.Syscall(unix.SYS_MINCORE,
		uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), uintptr(unsafe.Pointer(unsafe.SliceData(pages))))
	return errno == 0 && !slices.ContainsFunc(pages, func(state byte) bool { return state&1 == 0 })
}

// Evict is advice, so a refusal is no error. The page cache keeps what is mapped.
func (m *osMapping) Evict(off, n int64) {
	m.unmapPages(off, n)
	_ = unix.Fadvise(m.file.fd, off, n, unix.FADV_DONTNEED)
}

// unmapPages loses no write: the mapping is shared, so a dirty page stays dirty in the page cache.
func (m *osMapping) unmapPages(off, n int64) {
	_ = unix.Madvise(m.data[off:off+n], unix.MADV_DONTNEED)
}
