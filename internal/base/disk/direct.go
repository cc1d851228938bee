package disk

import (
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync"
	"syscall"
	"unsafe"
)

// directAlign suits the sectors of every device.
const directAlign = 4096

// directFile reads whole aligned blocks, as a descriptor that bypasses the page cache must.
type directFile struct{ osFile }

var bounces = sync.Pool{New: func() any { return new([]byte) }}

func (f directFile) ReadAt(p []byte, off int64) (int, error) {
	skip := int(off % directAlign)
	size := (skip + len(p) + directAlign - 1) / directAlign * directAlign
	bounce := bounces.Get().(*[]byte)
	defer bounces.Put(bounce)
	if len(*bounce) < size+directAlign {
		*bounce = make([]byte, size+2*directAlign)
	}
	buf := *bounce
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
func (fsys FS) ReadStored(path string) ([]byte, error) { return fsys.readFile(path, Direct) }

// IsDamage reports whether a read failed because the bytes are wrong, unreadable or gone.
func IsDamage(err error) bool {
	return err != nil && slices.ContainsFunc(damages, func(kind error) bool { return errors.Is(err, kind) })
}

// A read past the page cache gets the device's own reason: ENODATA for a bad
// sector, and EILSEQ for one that fails its integrity check.
var damages = []error{ErrCorrupt, io.EOF, fs.ErrNotExist, syscall.EIO, syscall.ENODATA, syscall.EILSEQ}
