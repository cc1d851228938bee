package repair

import (
	"bytes"
	"errors"
	"io/fs"
	"math/bits"
	"slices"
	"sync"

	"dlnode/internal/base/disk"
)

// A FileCheck reads a small file from the disk itself, and writes it anew if it is damaged.
type FileCheck func() (mended bool, err error)

// ReadTwin returns the content of a twin, which is a copy of a file with a checksum added. It is nil unless the twin is sound.
func ReadTwin(fsys disk.FS, path string) []byte {
	sealed, _ := fsys.ReadStored(path)
	content, _ := disk.Unseal(sealed)
	return content
}

// DamagedFrom reports whether a disk, and not a writer, may have turned a text
// into have: by a flipped bit, a lost end, or another sector's bytes.
func DamagedFrom(text, have []byte) bool {
	flipped := 0
	for i := range min(len(text), len(have)) {
		flipped += bits.OnesCount8(text[i] ^ have[i])
	}
	const opening = 7 // bytes that every writer begins the file with
	return flipped == 1 && len(have) == len(text) || flipped == 0 && len(have) < len(text) || !bytes.HasPrefix(have, text[:min(opening, len(text))])
}

// EnsureFile writes a file unless the disk has it so already. It reports whether it has replaced one with other content.
func EnsureFile(fsys disk.FS, path string, content []byte) (replaced bool, err error) {
	have, err := fsys.ReadStored(path)
	if err == nil && bytes.Equal(have, content) || err != nil && !disk.IsDamage(err) {
		return false, err
	}
	return !errors.Is(err, fs.ErrNotExist), fsys.WriteFileAll(path, content)
}

// A CachedFile is a small file with a checksum. Its content is kept in memory too, so that damage to it can be repaired.
type CachedFile struct {
	FS   disk.FS
	Path string

	mu     sync.Mutex
	sealed []byte // what the file should hold; nil if that is unknown, or there is no file
}

// Read returns nil if there is no file.
func (f *CachedFile) Read() ([]byte, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	data, err := f.FS.ReadSealed(f.Path)
	if data != nil {
		f.sealed = disk.Seal(slices.Clone(data))
	}
	return data, err
}

// Write durably replaces the content. Empty content removes the file.
func (f *CachedFile) Write(data []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.sealed = nil; len(data) == 0 {
		return f.FS.Remove(f.Path)
	}
	f.sealed = disk.Seal(slices.Clone(data))
	return f.FS.WriteFile(f.Path, f.sealed)
}

// Check is the file's FileCheck.
func (f *CachedFile) Check() (mended bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.sealed == nil {
		return false, nil
	}
	return EnsureFile(f.FS, f.Path, f.sealed)
}
