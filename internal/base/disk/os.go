package disk

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// osFS is the operating system's file system.
type osFS struct{}

func (osFS) Open(path string, mode Mode) (File, error) {
	flag := [...]int{ReadOnly: os.O_RDONLY, ReadWrite: os.O_RDWR, Create: os.O_RDWR | os.O_CREATE, Direct: os.O_RDONLY}[mode]
	// Queues hold no descriptor, so files are opened often, and os.OpenFile would add five system calls for its poller.
	fd, err := unix.Open(path, flag|unix.O_CLOEXEC, 0o640)
	for errors.Is(err, unix.EINTR) {
		fd, err = unix.Open(path, flag|unix.O_CLOEXEC, 0o640)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	file := osFile{File: os.NewFile(uintptr(fd), path), fd: fd}
	if mode == Direct && file.bypassCache() == nil { // a file system in memory has nothing behind its cache
		return directFile{file}, nil
	}
	return file, nil
}

func (osFS) Mkdir(path string) error      { return os.Mkdir(path, 0o750) }
func (osFS) Remove(path string) error     { return os.Remove(path) }
func (osFS) Rename(from, to string) error { return os.Rename(from, to) }

func (osFS) List(dir string) ([]Entry, error) {
	names, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	entries := make([]Entry, 0, len(names))
	for _, name := range names {
		// Stat follows links: operators move directories to other volumes that way.
		info, err := os.Stat(filepath.Join(dir, name.Name()))
		if errors.Is(err, fs.ErrNotExist) && name.Type()&fs.ModeSymlink == 0 {
			continue // deleted since it was listed
		}
		if err != nil {
			// Not wrapped: a dangling link must not read as "dir is missing".
			return nil, fmt.Errorf("list %s: %s", dir, err.Error())
		}
		entries = append(entries, Entry{Name: name.Name(), Size: info.Size(), IsDir: info.IsDir()})
	}
	return entries, nil
}

func (osFS) SyncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// Lock takes the lock that the Java broker takes, a record lock on byte 0, so
// that each keeps the other out.
func (osFS) Lock(path string) (io.Closer, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o640)
	if err != nil {
		return nil, err
	}
	return lockFirstByte(f, unix.F_WRLCK)
}

// lockFirstByte returns f with a record lock of that kind, or closes it.
func lockFirstByte(f *os.File, kind int16) (io.Closer, error) {
	err := unix.FcntlFlock(f.Fd(), setLock, &unix.Flock_t{Type: kind, Len: 1})
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		err = ErrLocked
	}
	if err != nil {
		return nil, errors.Join(&fs.PathError{Op: "lock", Path: f.Name(), Err: err}, f.Close())
	}
	return f, nil
}

func (osFS) LockDir(dir string) (io.Closer, error) {
	d, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(d.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrLocked
	}
	if err != nil {
		return nil, errors.Join(&fs.PathError{Op: "lock", Path: dir, Err: err}, d.Close())
	}
	return d, nil
}

func (osFS) Usage(path string) (Usage, error) {
	var s unix.Statfs_t
	if err := unix.Statfs(path, &s); err != nil {
		return Usage{}, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	return usageOf(&s), nil
}

func usageOf(s *unix.Statfs_t) Usage {
	block := blockSize(s)
	return Usage{Used: int64((s.Blocks - s.Bfree) * block), Available: int64(s.Bavail * block)}
}

type osFile struct {
	*os.File
	fd int
}

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f osFile) Resize(size int64) error { return f.Truncate(size) }

// call runs a system call until no signal interrupts it.
func (f osFile) call(op string, syscall func() error) error {
	for {
		err := syscall()
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: op, Path: f.Name(), Err: err}
		}
	}
}

// overwriteWithZeros is Zero for file systems that have no call for it.
func (f osFile) overwriteWithZeros(off, n int64) error {
	const chunk = 1 << 20
	buf, zeros := make([]byte, chunk), make([]byte, chunk)
	for end := off + n; off < end; off += chunk {
		size := min(chunk, end-off)
		if _, err := f.ReadAt(buf[:size], off); err != nil {
			return err
		}
		if bytes.Equal(buf[:size], zeros[:size]) {
			continue
		}
		if _, err := f.WriteAt(zeros[:size], off); err != nil {
			return err
		}
	}
	return nil
}
