// Package simdisk is an in-memory disk for tests. At a power cut it loses,
// tears and reorders whatever was not synced, sectors and names alike. It can
// also fail, stall or fill.
package simdisk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"dlnode/internal/base/disk"
)

// ErrPowerCut is what every call returns while the power is off.
var ErrPowerCut = errors.New("simulated power cut")

// Op is a kind of call, as a hook sees it.
type Op string

// The kinds of call. Name covers creating, renaming and removing.
const (
	Read    Op = "read"
	Write   Op = "write"
	Sync    Op = "sync"
	Name    Op = "name"
	SyncDir Op = "syncdir"
)

// Disk is a simulated disk, mounted at Root.
type Disk struct {
	root    string
	unmount func()
	hook    atomic.Pointer[func(Op, string) error]

	mu       sync.Mutex
	top      *node
	boot     int // files opened before the last Reboot are dead
	callsTil int // changing calls left before the power goes; negative for never
	off      bool
	capacity int64
	locks    map[string]bool
}

var mounted atomic.Int64

// New mounts an empty disk at a path of its own.
func New() *Disk {
	d := &Disk{
		root:     fmt.Sprintf("/dev/null/simdisk-%d", mounted.Add(1)), // code that was not given FS fails there
		top:      newDir(),
		callsTil: -1,
		capacity: math.MaxInt64,
		locks:    map[string]bool{},
	}
	d.unmount = Mount(d.root, d)
	return d
}

// Root is the directory that the disk is mounted at.
func (d *Disk) Root() string { return d.root }

// Unmount frees the disk. Close everything on it first.
func (d *Disk) Unmount() { d.unmount() }

// SetHook runs hook before every call. It may block, and an error from it
// fails the call. Nil removes it.
func (d *Disk) SetHook(hook func(op Op, path string) error) { d.hook.Store(&hook) }

// SetFree lets the files grow by that many more bytes in all.
func (d *Disk) SetFree(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = d.top.used() + bytes
}

// CutPowerAfter lets n more changing calls succeed, and then cuts the power.
func (d *Disk) CutPowerAfter(n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.callsTil = n
	d.off = d.off || n == 0
}

// Reboot cuts the power if it is still on, and restores it. The seed picks
// which unsynced writes reached the disk.
func (d *Disk) Reboot(seed uint64) {
	rng := rand.New(rand.NewPCG(seed, 0))
	// Mostly-lost and mostly-kept outcomes find different bugs.
	d.reboot(rng, []float64{0, 0.1, 0.5, 0.9, 0.99}[rng.IntN(5)])
}

// RebootLosingAll is Reboot with no unsynced write surviving.
func (d *Disk) RebootLosingAll() { d.reboot(rand.New(rand.NewPCG(0, 0)), 0) }

func (d *Disk) reboot(rng *rand.Rand, keep float64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.top = d.top.afterPowerCut(rng, keep)
	d.boot++
	d.callsTil, d.off = -1, false
	clear(d.locks)
}

// do runs one call under the lock, if the hook and the power allow it.
func (d *Disk) do(op Op, path string, call func() error) error {
	var err error
	if hook := d.hook.Load(); hook != nil && *hook != nil {
		err = (*hook)(op, path)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if op != Read && d.callsTil >= 0 {
		d.off = d.off || d.callsTil == 0
		d.callsTil--
	}
	if d.off {
		err = ErrPowerCut
	}
	if err == nil {
		err = call()
	}
	if err != nil {
		return &fs.PathError{Op: string(op), Path: path, Err: err}
	}
	return nil
}

func (d *Disk) find(path string) *node {
	n := d.top
	for name := range strings.SplitSeq(strings.TrimPrefix(path, d.root), "/") {
		if name != "" && n != nil {
			n = n.names[name]
		}
	}
	return n
}

// inDir is do for a call that needs the directory dir.
func (d *Disk) inDir(op Op, dir string, call func(*node) error) error {
	return d.do(op, dir, func() error {
		n := d.find(dir)
		if n == nil || !n.isDir() {
			return syscall.ENOENT
		}
		return call(n)
	})
}

// Open implements disk.Driver.
func (d *Disk) Open(path string, mode disk.Mode) (disk.File, error) {
	op := Read
	if mode == disk.Create {
		op = Name
	}
	var f disk.File
	err := d.inDir(op, filepath.Dir(path), func(dir *node) error {
		name := filepath.Base(path)
		if dir.names[name] == nil {
			if mode != disk.Create {
				return syscall.ENOENT
			}
			dir.names[name] = &node{}
		}
		f = &file{disk: d, node: dir.names[name], path: path, boot: d.boot, readOnly: mode == disk.ReadOnly}
		return nil
	})
	return f, err
}

// Mkdir implements disk.Driver.
func (d *Disk) Mkdir(path string) error {
	if path == d.root {
		return fs.ErrExist
	}
	return d.inDir(Name, filepath.Dir(path), func(dir *node) error {
		if dir.names[filepath.Base(path)] != nil {
			return syscall.EEXIST
		}
		dir.names[filepath.Base(path)] = newDir()
		return nil
	})
}

// List implements disk.Driver.
func (d *Disk) List(path string) (entries []disk.Entry, err error) {
	err = d.inDir(Read, path, func(dir *node) error {
		for _, name := range slices.Sorted(maps.Keys(dir.names)) {
			n := dir.names[name]
			entries = append(entries, disk.Entry{Name: name, Size: int64(len(n.data)), IsDir: n.isDir()})
		}
		return nil
	})
	return entries, err
}

// Remove implements disk.Driver.
func (d *Disk) Remove(path string) error {
	return d.inDir(Name, filepath.Dir(path), func(dir *node) error {
		n := dir.names[filepath.Base(path)]
		if n == nil {
			return syscall.ENOENT
		}
		if len(n.names) > 0 {
			return syscall.ENOTEMPTY
		}
		delete(dir.names, filepath.Base(path))
		return nil
	})
}

// Rename implements disk.Driver.
func (d *Disk) Rename(from, to string) error {
	return d.inDir(Name, filepath.Dir(from), func(dir *node) error {
		n, target := dir.names[filepath.Base(from)], d.find(filepath.Dir(to))
		if n == nil || target == nil {
			return syscall.ENOENT
		}
		delete(dir.names, filepath.Base(from))
		target.names[filepath.Base(to)] = n
		return nil
	})
}

// SyncDir implements disk.Driver.
func (d *Disk) SyncDir(path string) error {
	return d.inDir(SyncDir, path, func(dir *node) error {
		dir.syncedNames = maps.Clone(dir.names)
		return nil
	})
}

// Lock implements disk.Driver.
func (d *Disk) Lock(path string) (io.Closer, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.locks[path] {
		return nil, disk.ErrLocked
	}
	d.locks[path] = true
	return lock{d, path}, nil
}

// LockDir implements disk.Driver.
func (d *Disk) LockDir(dir string) (io.Closer, error) { return d.Lock(dir) }

// Usage implements disk.Driver. No hook sees it.
func (d *Disk) Usage(string) (disk.Usage, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	used := d.top.used()
	return disk.Usage{Used: used, Available: max(d.capacity-used, 0)}, nil
}

type lock struct {
	disk *Disk
	path string
}

func (l lock) Close() error {
	l.disk.mu.Lock()
	defer l.disk.mu.Unlock()
	delete(l.disk.locks, l.path)
	return nil
}
