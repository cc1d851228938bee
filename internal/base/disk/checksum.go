package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"syscall"
)

// ErrCorrupt marks stored bytes that are not what was written. The public
// packages all export this one value.
var ErrCorrupt = errors.New("store is damaged")

// Castagnoli is the table of every checksum that dlnode adds to RocketMQ's formats.
var Castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Seal appends a checksum to the content of a small file.
func Seal(content []byte) []byte {
	return binary.BigEndian.AppendUint32(content, crc32.Checksum(content, Castagnoli))
}

// Unseal returns what Seal was given, if the checksum still matches.
func Unseal(sealed []byte) (content []byte, ok bool) {
	n := len(sealed) - crc32.Size
	if n <= 0 || binary.BigEndian.Uint32(sealed[n:]) != crc32.Checksum(sealed[:n], Castagnoli) {
		return nil, false
	}
	return sealed[:n], true
}

// MissingIsCorrupt marks the error of a missing, short or unreadable file as damage.
func MissingIsCorrupt(err error) error {
	failed, _ := errors.AsType[*fs.PathError](err)
	unreadable := failed != nil && failed.Op == "read" && errors.Is(err, syscall.EIO)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) || unreadable {
		return fmt.Errorf("%w: %w", err, ErrCorrupt)
	}
	return err
}
