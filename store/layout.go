package store

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"dlnode/internal/disk"
)

const raftDirPrefix = "dledger-"

// raftDir holds a member's Raft state.
func (s *Store) raftDir() string { return filepath.Join(s.opts.Dir, raftDirPrefix+s.opts.ID) }

// findLogs returns the directories under root that hold segments, relative to it.
func findLogs(root string) (logs []string, segmentSize int64, err error) {
	entries, err := disk.List(root)
	if err != nil {
		return nil, 0, err
	}
	for _, e := range entries {
		dir := e.Name
		if strings.HasPrefix(dir, raftDirPrefix) && e.IsDir {
			dir = filepath.Join(dir, "data")
		} else if dir != "commitlog" {
			continue
		}
		files, err := disk.List(filepath.Join(root, dir))
		if err != nil {
			return nil, 0, err
		}
		for _, f := range files {
			if _, ok := disk.ParsePosName(f.Name); ok {
				logs, segmentSize = append(logs, dir), max(segmentSize, f.Size)
			}
		}
	}
	return slices.Compact(logs), segmentSize, nil
}

// logDir is where this node's log is, relative to the root.
func (s *Store) logDir() string {
	if len(s.opts.Peers) == 0 {
		return "commitlog"
	}
	return filepath.Join(raftDirPrefix+s.opts.ID, "data")
}

// checkMode refuses a store that another mode or member wrote. Its queues
// would be taken for damaged, and its messages would seem to be gone.
func (s *Store) checkMode() error {
	logs, _, err := findLogs(s.opts.Dir)
	for _, dir := range logs {
		if dir != s.logDir() {
			return fmt.Errorf("store %s has its log in %q, but these settings would use %q: start it with the peers and id that wrote it",
				s.opts.Dir, dir, s.logDir())
		}
	}
	return err
}

func (o Options) checkDirs() error { return nil }
