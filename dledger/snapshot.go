package dledger

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// snapshotStore shows Raft two states as snapshots, and stores none itself.
//
// While Raft starts it is the applied state, so that Raft reads only the
// entries after it. Afterwards it is the base state at the log's start: a
// follower that is sent that, and then the log, holds every retained message.
type snapshotStore struct {
	base     func() ([]byte, appliedState, error)
	starting atomic.Pointer[appliedState]
}

func (m appliedState) snapshot(size int) *raft.SnapshotMeta {
	return &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, ID: fmt.Sprint(m.index), Index: m.index, Term: m.term,
		Configuration: raft.DecodeConfiguration(m.config), ConfigurationIndex: m.configIndex, Size: int64(size),
	}
}

func (s *snapshotStore) List() ([]*raft.SnapshotMeta, error) {
	if m := s.starting.Load(); m != nil {
		if m.index == 0 {
			return nil, nil
		}
		return []*raft.SnapshotMeta{m.snapshot(0)}, nil
	}
	meta, _, err := s.Open("")
	return []*raft.SnapshotMeta{meta}, err
}

// Open returns the current base state whatever the id: Raft goes by the meta that comes with it.
func (s *snapshotStore) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	base, m, err := s.base()
	if err == nil && m.index == 0 {
		err = errors.New("the log has not been trimmed")
	}
	if err != nil {
		return nil, nil, err
	}
	return m.snapshot(len(base)), io.NopCloser(bytes.NewReader(base)), nil
}

func (*snapshotStore) Create(raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport) (raft.SnapshotSink, error) {
	return nil, errors.ErrUnsupported
}

// Trim deletes the segments before start, a segment boundary whose base state
// the state machine has saved together with the appliedState in saved. Raft never deletes segments.
func (g *Group) Trim(start int64, saved []byte) error {
	m, err := parseApplied(saved)
	if err != nil || m.index <= 1 { // Raft sends entry 1 without a look at what precedes it
		return err
	}
	return g.entries.trim(start, m.at(start))
}
