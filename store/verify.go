package store

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
)

// Report describes a store that Verify found sound.
type Report struct {
	// Mode is "classic" or "raft".
	Mode string
	// Segments counts those with data. Entries counts Raft's.
	Segments          int
	Entries, Messages int64
	Queues            int
	// MinPos and MaxPos span the log. The queues and the index reach CheckpointPos.
	MinPos, MaxPos, CheckpointPos int64
}

// Verify reads all of a stopped store: every checksum of the log, the queues,
// the index and the saved states, and every message's place in its queue. Its
// error names the first damage. A torn tail that was never synced is none.
// Verify changes nothing, and refuses a store that is in use.
func Verify(ctx context.Context, dir string) (report Report, err error) {
	logs, segmentSize, err := findLogs(dir)
	if err != nil {
		return report, err
	}
	if len(logs) != 1 {
		return report, fmt.Errorf("%s is not a store: want segments in either commitlog or dledger-<id>/data, found %q", dir, logs)
	}
	opts := Options{Dir: dir, SegmentSize: segmentSize}
	report.Mode = "classic"
	if id, isRaft := strings.CutPrefix(filepath.Dir(logs[0]), raftDirPrefix); isRaft {
		report.Mode, opts.ID, opts.Peers = "raft", id, []Peer{{ID: id}}
	}
	s := newStore(opts.withDefaults())
	defer func() { err = errors.Join(err, s.Close()) }()
	if err := s.openParts(true); err != nil {
		return report, err
	}
	report.MinPos, report.MaxPos, report.CheckpointPos = s.log.Start(), s.log.End(), s.fsm.Applied()
	report.Segments = int((report.MaxPos - report.MinPos + s.opts.SegmentSize - 1) / s.opts.SegmentSize)
	if s.group != nil {
		st := s.group.Status()
		report.Entries = int64(st.LastIndex + 1 - st.FirstIndex)
	}
	report.Messages, report.Queues, err = s.fsm.Verify(ctx, source{s.log, s.mode}, report.MaxPos)
	return report, err
}
