package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"dlnode/internal/base/disk"
)

// judgeLogDirs looks at the log directory of each mode. The store is told only
// of the chosen mode's, so it could not notice a log in the other's.
func (l *loader) judgeLogDirs(draft *Config) {
	root := l.byKey["storePathRootDir"]
	for _, key := range []string{"storePathCommitLog", "storePathDLedgerCommitLog"} {
		s := l.byKey[key]
		switch {
		case s == nil || s.Verdict == Refused:
		case s.Source == fromFile && root != nil && root.shadowed != "" &&
			filepath.Clean(root.shadowed) != filepath.Clean(root.Value) && filepath.Clean(s.Value) == filepath.Join(root.shadowed, "commitlog"):
			s.ignore("it names the usual place under the file's storePathRootDir, which " + root.Source + " replaces")
		case s.Verdict == Ignored && fileSizeIn(splitPaths(s.Value)...) > 0:
			s.refuse("%q holds a log, which enableDLegerCommitLog=%t would not use: start the store in the mode that wrote it", clip(s.Value), draft.raft)
		}
	}
}

// trustFilesOnDisk handles the spellings from before RocketMQ 4.5.2. Later
// brokers ignore them, so a store may well have files of another size.
func (l *loader) trustFilesOnDisk(c *Config) {
	o := &c.Store
	trust := func(s *setting, size *int64, found int64) {
		if found > 0 && found != *size {
			*size = found
			s.ignore(fmt.Sprintf("it is an old spelling of %s, and the store's files have %d bytes; that size is used", s.key.sameAs, found))
		}
	}
	if s := l.honoured("mapedFileSizeCommitLog"); s != nil {
		usual := []string{filepath.Join(o.Dir, "commitlog"), filepath.Join(o.Dir, "dledger-"+o.ID, "data")}
		trust(s, &o.SegmentSize, fileSizeIn(slices.Concat(o.LogDirs, o.ReadOnlyLogDirs, usual)...))
	}
	if s := l.honoured("mapedFileSizeConsumeQueue"); s != nil {
		o.QueueFileSize = (o.QueueFileSize + queueUnit - 1) / queueUnit * queueUnit
		trust(s, &o.QueueFileSize, queueFileSizeIn(filepath.Join(o.Dir, "consumequeue")))
	}
}

// queueUnit is the size of an entry in a queue file.
const queueUnit = 20

// fileSizeIn returns the size of the segments or queue files in dirs, or 0 if
// there are none. What cannot be listed is for the store to report.
func fileSizeIn(dirs ...string) (size int64) {
	for _, dir := range dirs {
		entries, _ := disk.OS.List(dir)
		for _, e := range entries {
			if _, ok := disk.ParsePosName(e.Name); ok {
				size = max(size, e.Size)
			}
		}
	}
	return size
}

// queueFileSizeIn is fileSizeIn for the first queue under dir that has a file.
func queueFileSizeIn(dir string) int64 {
	topics, _ := os.ReadDir(dir)
	for _, topic := range topics {
		queues, _ := os.ReadDir(filepath.Join(dir, topic.Name()))
		for _, queue := range queues {
			if size := fileSizeIn(filepath.Join(dir, topic.Name(), queue.Name())); size > 0 {
				return size
			}
		}
	}
	return 0
}
