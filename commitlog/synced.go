package commitlog

import (
	"encoding/binary"
	"errors"
	"path/filepath"
	"sync"

	"dlnode/internal/base/disk"
)

// syncedFile is Options.SyncedFile: a position that the log is known to be durable up to. Recover
// uses it to tell damage, which lies below it, from a torn write, which lies above.
//
// It is written after each sync but itself synced only now and then, so it may lag and never leads.
// A missing or damaged file reads as zero. A nil syncedFile records nothing.
type syncedFile struct {
	fsys disk.FS
	mu   sync.Mutex // keeps sync, which runs beside the log's writer, from a closed file
	file disk.File
	buf  [12]byte // position, checksum
}

func readSynced(fsys disk.FS, path string) (pos int64, sound bool, err error) {
	if path == "" {
		return 0, true, nil
	}
	data, err := fsys.ReadFile(path)
	if disk.IsDamage(err) {
		return 0, false, nil
	}
	pos, sound = parseSynced(data)
	return pos, sound, err
}

func parseSynced(data []byte) (pos int64, sound bool) {
	if content, ok := disk.Unseal(data); ok && len(content) == 8 {
		return int64(binary.BigEndian.Uint64(content)), true
	}
	return 0, false
}

func openSynced(fsys disk.FS, path string) (*syncedFile, error) {
	if path == "" {
		return nil, nil
	}
	dir := filepath.Dir(path)
	if err := fsys.MkdirAll(dir); err != nil {
		return nil, err
	}
	file, err := fsys.Driver().Open(path, disk.Create)
	if err != nil {
		return nil, err
	}
	m := &syncedFile{fsys: fsys, file: file}
	return m, errors.Join(file.Resize(int64(len(m.buf))), fsys.Driver().SyncDir(dir))
}

func (m *syncedFile) raise(pos int64) error {
	if m == nil {
		return nil
	}
	_, err := m.file.WriteAt(disk.Seal(binary.BigEndian.AppendUint64(m.buf[:0], uint64(pos))), 0)
	return err
}

// set records pos durably. The log must do that before it cuts below the recorded position.
func (m *syncedFile) set(pos int64) error {
	if err := m.raise(pos); err != nil || m == nil {
		return err
	}
	return m.file.Sync()
}

func (m *syncedFile) sync() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.file.Sync()
}

// reopen replaces the file. Nothing may call raise meanwhile.
func (m *syncedFile) reopen(path string, pos int64) error {
	fresh, err := openSynced(m.fsys, path)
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

func (m *syncedFile) close() error {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.file.Close()
}
