package disk

import (
	"errors"
	"io"
	"io/fs"
	"syscall"
	"unsafe"
)

// directAlign suits the sectors of every device.
const directAlign = 4096

// directFile reads whole aligned blocks, as a descriptor that bypasses the page cache must.
type directFile struct{ osFile }

func (f directFile) ReadAt(p []byte, off int64) (int, error) {
	skip := int(off % directAlign)
	size := (skip + len(p) + directAlign - 1) / directAlign * directAlign
	buf := make([]byte, size+directAlign)
	buf = buf[-uintptr(unsafe.Pointer(&buf[0]))%directAlign:][:size]
	var n int
	// One call: it is short only at the file's end, where a second would not be aligned.
	err := f.call("read", func() (err error) {
		n, err = syscall.Pread(f.fd, buf, off-int64(skip))
		return err
	})
	if err != nil {
		return 0, err
	}
	if n = copy(p, buf[min(skip, n):n]); n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// ReadStored is ReadFile from the disk itself, past the page cache.
func ReadStored(path string) ([]byte, error) { return readFile(path, Direct) }

// IsDamage reports whether a read failed because the bytes are wrong, unreadable or gone.
func IsDamage(err error) bool {
	return errors.Is(err, ErrCorrupt) || errors.Is(err, syscall.EIO) || errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist)
}
