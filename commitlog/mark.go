package commitlog

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"path/filepath"

	"dlnode/internal/disk"
)

// mark is a small file with a position that the log is durable up to. It is
// raised after each sync but not synced itself, so it may lag and never leads.
// A missing or damaged one reads as zero. A nil mark records nothing.
type mark struct {
	file disk.File
	buf  [12]byte // position, checksum
}

func readMark(path string) (int64, error) {
	if path == "" {
		return 0, nil
	}
	data, err := disk.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
		return 0, nil
	}
	if content, ok := disk.Unseal(data); ok && len(content) == 8 {
		return int64(binary.BigEndian.Uint64(content)), nil
	}
	return 0, err
}

func openMark(path string) (*mark, error) {
	if path == "" {
		return nil, nil
	}
	dir := filepath.Dir(path)
	if err := disk.MkdirAll(dir); err != nil {
		return nil, err
	}
	file, err := disk.For(path).Open(path, disk.Create)
	if err != nil {
		return nil, err
	}
	m := &mark{file: file}
	return m, errors.Join(file.Resize(int64(len(m.buf))), disk.For(path).SyncDir(dir))
}

func (m *mark) raise(pos int64) error {
	if m == nil {
		return nil
	}
	_, err := m.file.WriteAt(disk.Seal(binary.BigEndian.AppendUint64(m.buf[:0], uint64(pos))), 0)
	return err
}

// set moves the mark durably. A log must do that before it cuts below the mark.
func (m *mark) set(pos int64) error {
	if err := m.raise(pos); err != nil || m == nil {
		return err
	}
	return m.file.Sync()
}

func (m *mark) close() error {
	if m == nil {
		return nil
	}
	return m.file.Close()
}
