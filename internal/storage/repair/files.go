package repair

import (
	"bytes"
	"errors"
	"io/fs"
	"math/bits"
	"path/filepath"

	"dlnode/internal/base/disk"
)

// A FileCheck reads a small file from the disk itself, and writes it anew if it is damaged.
type FileCheck func() (mended bool, err error)

// ReadTwin returns the content of a twin, which is a copy of a file with a checksum added. It is nil unless the twin is sound.
func ReadTwin(path string) []byte {
	sealed, _ := disk.ReadStored(path)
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
func EnsureFile(path string, content []byte) (replaced bool, err error) {
	have, err := disk.ReadStored(path)
	if err == nil && bytes.Equal(have, content) || err != nil && !disk.IsDamage(err) {
		return false, err
	}
	if err := disk.MkdirAll(filepath.Dir(path)); err != nil {
		return false, err
	}
	return !errors.Is(err, fs.ErrNotExist), disk.WriteFile(path, content)
}
