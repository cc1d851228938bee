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
func With(path string, mode Mode, use func(File) error) error {
	f, err := For(path).Open(path, mode)
	if err != nil {
		return err
	}
	return errors.Join(use(f), f.Close())
}

// ReadFile returns the whole file.
func ReadFile(path string) ([]byte, error) { return readFile(path, ReadOnly) }

func readFile(path string, mode Mode) (data []byte, err error) {
	err = With(path, mode, func(f File) error {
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
func WriteFile(path string, data []byte) error {
	tmp := path + ".tmp"
	err := With(tmp, Create, func(f File) error {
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
	fsys := For(path)
	if err := fsys.Rename(tmp, path); err != nil {
		return err
	}
	return fsys.SyncDir(filepath.Dir(path))
}

// MkdirAll creates dir and its missing parents, durably.
func MkdirAll(dir string) error {
	fsys, parent := For(dir), filepath.Dir(dir)
	err := fsys.Mkdir(dir)
	if errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err = MkdirAll(parent); err == nil {
			err = fsys.Mkdir(dir)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return fsys.SyncDir(parent)
}

// List returns the entries of dir by name, and none if dir is missing.
func List(dir string) ([]Entry, error) {
	entries, err := For(dir).List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

// Remove deletes a file durably. A missing file is not an error.
func Remove(path string) error {
	fsys := For(path)
	err := fsys.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return fsys.SyncDir(filepath.Dir(path))
}

// Prune deletes, with all that is under them, the entries of dir that keep
// rejects. It does not sync: it suits files that the next start would prune again.
func Prune(dir string, keep func(Entry) bool) error {
	entries, err := List(dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if keep(e) {
			continue
		}
		path := filepath.Join(dir, e.Name)
		if e.IsDir {
			if err := Prune(path, func(Entry) bool { return false }); err != nil {
				return err
			}
		}
		if err := For(path).Remove(path); err != nil {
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
