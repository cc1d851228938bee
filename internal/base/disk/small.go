package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
)

// Exists reports whether something is at path. What cannot be opened for another cause counts as there.
func (fsys FS) Exists(path string) bool {
	return !errors.Is(fsys.With(path, ReadOnly, func(File) error { return nil }), fs.ErrNotExist)
}

// WriteFileAll is WriteFile that first makes the file's directory.
func (fsys FS) WriteFileAll(path string, data []byte) error {
	if err := fsys.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	return fsys.WriteFile(path, data)
}

// ReadSealed returns the content of a file that Seal made, or nil if there is no such file.
func (fsys FS) ReadSealed(path string) ([]byte, error) {
	sealed, err := fsys.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	data, ok := Unseal(sealed)
	if err == nil && !ok {
		err = fmt.Errorf("%s: bad checksum: %w", path, ErrCorrupt)
	}
	return data, err
}
