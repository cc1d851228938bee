package commitlog

import (
	"encoding/binary"
	"errors"
	"path/filepath"
	"sync"

	"dlnode/internal/base/disk"
)

// mark is a small file with a position that the log is durable up to. It is
// raised after each sync but synced only now and then, so it may lag and never leads.
// A missing or damaged one reads as zero. A nil mark records nothing.
type mark struct {
	mu   sync.Mutex // keeps sync, which runs beside the log's writer, from a closed file
	file disk.File
	buf  [12]byte // position, checksum
}

func readMark(path string) (pos int64, sound bool, err error) {
	if path == "" {
		return 0, true, nil
	}
	data, err := disk.ReadFile(path)
	if disk.IsDamage(err) {
		return 0, false, nil
	}
	pos, sound = parseMark(data)
	return pos, sound, err
}

func parseMark(data []byte) (pos int64, sound bool) {
	if content, ok := disk.Unseal(data); ok && len(content) == 8 {
		return int64(binary.BigEndian.Uint64(content)), true
	}
	return 0, false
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

func (m *mark) sync() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.file.Sync()
}

// reopen replaces the file. Nothing may raise the mark meanwhile.
func (m *mark) reopen(path string, pos int64) error {
	fresh, err := openMark(path)
	if err == nil {
		err = fresh.set(pos)
	}
	if err == nil {
		m.mu.Lock()
		m.file, fresh.file = fresh.file, m.file
		m.mu.Unlock()
	}
	return errors.Join(err, fresh.close())
}

func (m *mark) close() error {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.file.Close()
}
