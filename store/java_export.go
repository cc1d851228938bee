package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"path/filepath"
	"slices"
	"time"

	"dlnode/cq"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
	"dlnode/internal/base/wait"
	"dlnode/internal/storage/javameta"
)

// exportPeriod is how old config/ can be after a crash. The Java broker saves its own as often.
const exportPeriod = 10 * time.Second

// exportPause is the least time between two exports.
const exportPause = 100 * time.Millisecond

func checksum(data []byte) uint32 { return crc32.ChecksumIEEE(data) }

// tendJava keeps a classic store fit for the Java broker, and a Java master's deliveries counted.
func (s *Store) tendJava() {
	for failing := false; s.mode.JavaReadable(); {
		select {
		case <-s.ctx.Done():
			return
		case <-s.java.wake:
		case <-time.After(exportPeriod):
		}
		var err error
		s.java.mu.Lock()
		master := s.java.master
		if !master && s.java.ready && s.mode.Foreign() {
			err = s.findJavaDeliveries()
		}
		s.java.mu.Unlock()
		began := time.Now()
		err = errors.Join(err, s.exportConfig())
		pause := min(max(exportPause, 20*time.Since(began)), exportPeriod) // large tables must not keep a core busy
		if master && s.mode.Foreign() {
			err = errors.Join(err, s.takeJavaTimers())
		}
		if err != nil && !failing && s.ctx.Err() == nil {
			s.opts.Logger.Warn("cannot keep up with the Java broker's files, delays or timers", "error", err)
		}
		failing = err != nil
		wait.Sleep(s.ctx, pause)
	}
}

// exportConfig writes the files of config/ that are out of date.
func (s *Store) exportConfig() error {
	s.java.mu.Lock()
	ready := s.java.ready
	s.java.mu.Unlock()
	if !ready {
		return nil
	}
	for _, f := range javameta.Files {
		table := javameta.Table{}
		if found := s.fsm.MetaTable(f.Table); found != nil {
			table = found
		}
		if f == javameta.Offsets {
			javameta.AddChecker(table, s.RuntimeInfo())
		}
		name, content := "config/"+f.Name, f.Render(table)
		sum, written := s.java.exported[name]
		if written && sum == checksum(content) || len(table) == 0 && !exists(s.path(name)) {
			continue
		}
		if !written {
			if err := s.makeWayFor(name); err != nil {
				return err
			}
		}
		if err := s.writeState(name, content); err != nil {
			return err
		}
		s.java.exported[name] = checksum(content)
	}
	return nil
}

// makeWayFor keeps the Java broker's own file as the backup, as it does itself.
func (s *Store) makeWayFor(name string) error {
	if err := s.markTaken(); err != nil || !exists(s.path(name)) {
		return err
	}
	old, err := disk.ReadFile(s.path(name))
	if err != nil || javameta.IsOwn(old) {
		return err
	}
	return disk.WriteFile(s.path(name+".bak"), old)
}

// exportExpiredQueues gives a file to each queue that has none, since that is
// how the Java broker knows where it ends. The next start of dlnode deletes them.
func (s *Store) exportExpiredQueues() error {
	fileSize := (s.opts.QueueFileSize + javaUnitSize - 1) / javaUnitSize * javaUnitSize
	unit := func(size uint32) []byte {
		return append(binary.BigEndian.AppendUint32(make([]byte, 8), size), make([]byte, 8)...)
	}
	for _, q := range s.Queues() {
		dir := s.path(filepath.Join("consumequeue", cq.ID{Topic: q.Topic, Queue: q.QueueID}.String()))
		if q.MaxOffset == 0 || q.MinOffset < q.MaxOffset {
			continue
		}
		if files, err := disk.List(dir); err != nil {
			return err
		} else if len(files) > 0 {
			continue
		}
		// Fillers, and then a unit that lies before the log's start. A filler there would seem to end 2 GiB into the log.
		last := (q.MaxOffset - 1) * javaUnitSize
		units := append(bytes.Repeat(unit(math.MaxInt32), int(last%fileSize/javaUnitSize)), unit(record.MinSize)...)
		err := disk.MkdirAll(dir)
		if err == nil {
			err = disk.With(filepath.Join(dir, disk.PosName(last-last%fileSize)), disk.Create, func(f disk.File) error {
				_, err := f.WriteAt(units, 0)
				return errors.Join(err, f.Resize(fileSize), f.Sync())
			})
		}
		if err = errors.Join(err, disk.For(dir).SyncDir(dir)); err != nil {
			return err
		}
	}
	return nil
}

// urgentForJava reports whether changes that are about to be made must not wait for the
// period. An old offset only repeats messages, but a consumer that finds none skips them.
func (s *Store) urgentForJava(changes []MetaChange) bool {
	return s.mode.JavaReadable() && slices.ContainsFunc(changes, func(c MetaChange) bool {
		if c.Table == javameta.Offsets.Table {
			_, had := s.fsm.Meta(c.Table, c.Key)
			return !had || c.Delete
		}
		return c.Table == javameta.Topics.Table || c.Table == javameta.Groups.Table
	})
}
