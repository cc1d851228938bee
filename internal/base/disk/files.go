package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
)

// With opens the file, passes it to use and closes it.
func (fsys FS) With(path string, mode Mode, use func(File) error) error {
	f, err := fsys.Driver().Open(path, mode)
	if err != nil {
		return err
	}
	return errors.Join(use(f), f.Close())
}

// ReadFile returns the whole file.
func (fsys FS) ReadFile(path string) ([]byte, error) { return fsys.readFile(path, ReadOnly) }

func (fsys FS) readFile(path string, mode Mode) (data []byte, err error) {
	err = fsys.With(path, mode, func(f File) error {
		size, err := f.Size()
		if err != nil {
			return err
		}
		data = make([]byte, size)
		_, err = f.ReadAt(data, 0)
		return err
	})
	return data, err
}

// WriteFile replaces the file durably. A crash leaves the old content or the new.
func (fsys FS) WriteFile(path string, data []byte) error {
	tmp := path + ".tmp"
	err := fsys.With(tmp, Create, func(f File) error {
		if err := f.Resize(0); err != nil {
			return err
		}
		if _, err := f.WriteAt(data, 0); err != nil {
			return err
		}
		return f.Sync()
	})
	if err != nil {
		return err
	}
	driver := fsys.Driver()
	if err := driver.Rename(tmp, path); err != nil {
		return err
	}
	return driver.SyncDir(filepath.Dir(path))
}

// MkdirAll creates dir and its missing parents, durably.
func (fsys FS) MkdirAll(dir string) error {
	driver, parent := fsys.Driver(), filepath.Dir(dir)
	err := driver.Mkdir(dir)
	if errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err = fsys.MkdirAll(parent); err == nil {
			err = driver.Mkdir(dir)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return driver.SyncDir(parent)
}

// List returns the entries of dir by name, and none if dir is missing.
func (fsys FS) List(dir string) ([]Entry, error) {
	entries, err := fsys.Driver().List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

// Remove deletes a file durably. A missing file is not an error.
func (fsys FS) Remove(path string) error {
	driver := fsys.Driver()
	err := driver.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return driver.SyncDir(filepath.Dir(path))
}

// Prune deletes, with all that is under them, the entries of dir that keep
// rejects. It does not sync: it suits files that the next start would prune again.
func (fsys FS) Prune(dir string, keep func(Entry) bool) error {
	entries, err := fsys.List(dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if keep(e) {
			continue
		}
		path := filepath.Join(dir, e.Name)
		if e.IsDir {
			if err := fsys.Prune(path, func(Entry) bool { return false }); err != nil {
				return err
			}
		}
		if err := fsys.Driver().Remove(path); err != nil {
			return err
		}
	}
	return nil
}

// SameDir reports whether two paths lead to one directory, through links too.
func SameDir(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return a == b || errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// PosName is RocketMQ's name for the file that starts at a stream position.
func PosName(pos int64) string { return fmt.Sprintf("%020d", pos) }

// ParsePosName is the inverse of PosName.
func ParsePosName(name string) (pos int64, ok bool) {
	pos, err := strconv.ParseInt(name, 10, 64)
	return pos, err == nil && pos >= 0 && name == PosName(pos)
}
