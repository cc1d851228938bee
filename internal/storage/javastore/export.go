package javastore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"path/filepath"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
	"dlnode/internal/storage/javameta"
)

// An Exporter writes what the Java broker needs beside the log and the queues. Its calls must not overlap.
type Exporter struct {
	fsys          disk.FS
	dir           root
	state         State
	queueFileSize int64
	written       map[string]uint32 // the checksums of the files that it has put in config/
}

// NewExporter returns one for the store in dir.
func NewExporter(fsys disk.FS, dir string, state State, queueFileSize int64) *Exporter {
	return &Exporter{fsys, root(dir), state, (queueFileSize + unitSize - 1) / unitSize * unitSize, map[string]uint32{}}
}

// Export readies a new store, which has never run, for the Java broker.
func (e *Exporter) Export() error {
	return errors.Join(e.dir.markTaken(e.fsys), e.writeConfig(), e.writeExpiredQueues())
}

// writeConfig writes the files of config/ that are out of date.
func (e *Exporter) writeConfig() error {
	for _, f := range javameta.Files {
		table := javameta.Table{}
		if found := e.state.MetaTable(f.Table); found != nil {
			table = found
		}
		if offset, end := e.state.Transactions.FirstOpen(); f == javameta.Offsets && end > 0 {
			table[javameta.CheckerKey] = javameta.Offset(offset)
		}
		name, content := "config/"+f.Name, f.Render(table)
		sum, written := e.written[name]
		if written && sum == checksum(content) || len(table) == 0 && !e.dir.has(e.fsys, name) {
			continue
		}
		if !written {
			if err := e.backUp(name); err != nil {
				return err
			}
		}
		if err := e.fsys.WriteFileAll(e.dir.path(name), content); err != nil {
			return err
		}
		e.written[name] = checksum(content)
	}
	return nil
}

// backUp keeps a file that the Java broker wrote under the name that it gives its own backups.
func (e *Exporter) backUp(name string) error {
	if err := e.dir.markTaken(e.fsys); err != nil || !e.dir.has(e.fsys, name) {
		return err
	}
	old, err := e.fsys.ReadFile(e.dir.path(name))
	if err != nil || javameta.IsOwn(old) {
		return err
	}
	return e.fsys.WriteFile(e.dir.path(name+".bak"), old)
}

// writeExpiredQueues gives a file to each queue that has none, since that is
// how the Java broker knows where it ends. The next start of dlnode deletes them.
func (e *Exporter) writeExpiredQueues() error {
	unit := func(size uint32) []byte {
		return append(binary.BigEndian.AppendUint32(make([]byte, 8), size), make([]byte, 8)...)
	}
	for _, id := range e.state.Queues() {
		low, end := e.state.Offsets(id)
		if end == 0 || low < end {
			continue
		}
		dir := e.dir.path(filepath.Join("consumequeue", id.String()))
		if files, err := e.fsys.List(dir); err != nil {
			return err
		} else if len(files) > 0 {
			continue
		}
		// Fillers, and then a unit that lies before the log's start. A filler there would seem to end 2 GiB into the log.
		last := (end - 1) * unitSize
		units := append(bytes.Repeat(unit(math.MaxInt32), int(last%e.queueFileSize/unitSize)), unit(record.MinSize)...)
		err := e.fsys.MkdirAll(dir)
		if err == nil {
			err = e.fsys.With(filepath.Join(dir, disk.PosName(last-last%e.queueFileSize)), disk.Create, func(f disk.File) error {
				_, err := f.WriteAt(units, 0)
				return errors.Join(err, f.Resize(e.queueFileSize), f.Sync())
			})
		}
		if err = errors.Join(err, e.fsys.Driver().SyncDir(dir)); err != nil {
			return err
		}
	}
	return nil
}
