package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
)

// Exists reports whether something is at path. What cannot be opened for another cause counts as there.
func Exists(path string) bool {
	return !errors.Is(With(path, ReadOnly, func(File) error { return nil }), fs.ErrNotExist)
}

// WriteFileAll is WriteFile that first makes the file's directory.
func WriteFileAll(path string, data []byte) error {
	if err := MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	return WriteFile(path, data)
}

// ReadSealed returns the content of a file that Seal made, or nil if there is no such file.
func ReadSealed(path string) ([]byte, error) {
	sealed, err := ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	data, ok := Unseal(sealed)
	if err == nil && !ok {
		err = fmt.Errorf("%s: bad checksum: %w", path, ErrCorrupt)
	}
	return data, err
}
