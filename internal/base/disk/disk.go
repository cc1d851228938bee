// Package disk is the only way the store touches files, so that tests can put
// a breakable disk under it.
//
// The store assumes this much of a disk, and no more:
//
//   - A 512-byte sector is written whole or not at all.
//   - File contents survive power loss once Sync returns, and a name once
//     SyncDir returns. Until then any subset of the writes may survive.
//   - After a failed Sync the unsynced writes may be gone for good.
package disk

import (
	"errors"
	"io"
	"syscall"
)

// SectorSize is the unit that a disk writes atomically.
const SectorSize = 512

// ErrLocked is returned by Lock while another owner holds the file.
var ErrLocked = errors.New("locked by another process")

// ErrClosed is the one value that the public packages return after Close.
var ErrClosed = errors.New("store is closed")

// IsFull reports whether err means that there is no room on the disk.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// IsShortage reports whether err comes from a lack of room, descriptors or
// memory. That passes, where any other error means that the disk has failed.
func IsShortage(err error) bool {
	return IsFull(err) || errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}

// Mode says how a file is opened.
type Mode int

// The modes of Open.
const (
	ReadOnly  Mode = iota
	ReadWrite      // the file must exist
	Create         // read and write, creating the file if it is missing
	Direct         // read only, and from the disk itself, past the page cache
)

// Entry is one name in a directory.
type Entry struct {
	Name  string
	Size  int64
	IsDir bool
}

// A Driver has the basic calls of a file system. Tests provide their own.
type Driver interface {
	Open(path string, mode Mode) (File, error)
	Mkdir(path string) error
	// List returns the entries of dir, sorted by name.
	List(dir string) ([]Entry, error)
	Remove(path string) error
	Rename(from, to string) error
	SyncDir(dir string) error
	// Lock creates the file if need be and holds it until Close or process exit.
	Lock(path string) (io.Closer, error)
	// LockDir holds a directory as Lock does a file, and adds nothing to it.
	LockDir(dir string) (io.Closer, error)
	// Usage measures the volume that holds path.
	Usage(path string) (Usage, error)
}

// Usage is the state of a volume, in bytes. Blocks that are reserved for root count as neither.
type Usage struct{ Used, Available int64 }

// Ratio is the share in use, from 0 to 1, as df shows it.
func (u Usage) Ratio() float64 { return float64(u.Used) / max(float64(u.Used)+float64(u.Available), 1) }

// File is an open file. Its methods may be called concurrently.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	// Resize sets the length and leaves any new part sparse.
	Resize(size int64) error
	// Allocate grows the file to size and reserves its blocks.
	Allocate(size int64) error
	// Zero clears n bytes at off and keeps their blocks reserved.
	Zero(off, n int64) error
	Sync() error
	Map(size int64, writable bool) (Mapping, error)
}

// Mapping is a file in memory. Reads and writes copy, and a page fault that
// the kernel cannot serve is an error. Close must not race with other calls.
type Mapping interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Sync(off, n int64) error
	// Cached reports whether up to n bytes at off are known to be in memory.
	Cached(off, n int64) bool
	// Prefetch starts to bring up to n bytes at off into the processor's cache, if they are mapped. It reads no disk.
	Prefetch(off, n int64)
	// Evict asks the system to free the memory of n bytes at off, which starts a page. It changes none of them.
	Evict(off, n int64)
	// Shed takes what has not been read or written since the last call out of the process's
	// page tables. It stays in the page cache, and the next access brings it back.
	Shed()
}

// FS is the file system that a part is given. The zero FS is the operating system's.
type FS struct{ driver Driver }

// OS is the operating system's file system.
var OS FS

// NewFS returns the file system that d provides.
func NewFS(d Driver) FS { return FS{d} }

// Driver returns the calls that the other methods are made of.
func (fsys FS) Driver() Driver {
	if fsys.driver == nil {
		return osFS{}
	}
	return fsys.driver
}
