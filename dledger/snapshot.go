package dledger

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"dlnode/internal/base/disk"
)

// snapshotStore shows Raft two states as snapshots, and stores none itself.
//
// While Raft starts it is the applied state, so that Raft reads only the
// entries after it. Afterwards it is the base state at the log's start: a
// follower that is sent that, and then the log, holds every retained message.
type snapshotStore struct {
	g        *Group
	starting atomic.Pointer[mark]
}

func (m mark) snapshot(size int) *raft.SnapshotMeta {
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
	base, m, err := s.g.base()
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

// base returns the state at the log's start.
func (g *Group) base() ([]byte, mark, error) {
	base, saved, err := g.sm.Base(g.log.Start())
	if err != nil {
		return nil, mark{}, err
	}
	m, err := parseMark(saved)
	return base, m, err
}

// Trim deletes the segments before start, a segment boundary whose base state
// the state machine has saved with that mark. Raft never deletes segments.
func (g *Group) Trim(start int64, saved []byte) error {
	m, err := parseMark(saved)
	if err != nil || m.index <= 1 { // Raft sends entry 1 without a look at what precedes it
		return err
	}
	return g.ledger.trim(start, m.at(start))
}

func (g *Group) intentPath() string { return filepath.Join(g.opts.Dir, "installing") }

// install replaces the log and the state with a base state from the leader.
// Raft is started afresh around it: it would keep its cached last index, and
// ask for the same snapshot for ever.
func (g *Group) install(base []byte) error {
	g.lifeMu.Lock()
	defer g.lifeMu.Unlock()
	if g.raft.Load() == nil {
		return errNotRunning
	}
	g.stopRaft()
	g.abandonFlights(errors.New("the log was replaced"), func(flight) bool { return true })
	began, err := g.restore(base)
	if err != nil && began {
		g.fail(err)
		return err
	}
	if err == nil {
		g.opts.Logger.Info("this replica was behind the leader's oldest segment, and starts again from there", "pos", g.log.Start())
	}
	return errors.Join(err, g.startRaft())
}

// restore does the work of install. Once it has begun, an intent file makes
// Open finish it after a crash.
func (g *Group) restore(base []byte) (began bool, err error) {
	err = g.sm.Restore(base, func(pos int64, saved []byte) error {
		m, err := parseMark(saved)
		if err == nil && (m.index == 0 || g.log.Room(pos) != g.log.SegmentSize()) {
			err = fmt.Errorf("pos %d and entry %d are no segment boundary", pos, m.index)
		}
		if err != nil {
			return err
		}
		if err := disk.WriteFile(g.intentPath(), base); err != nil {
			began = disk.Remove(g.intentPath()) != nil
			return err
		}
		began = true
		g.ledger.reset(m.at(pos), m.at(pos))
		g.setApplied(m)
		g.refreshRoster(nil)
		g.who.learn(g.roster.Load().applied)
		return g.log.Reset(pos)
	})
	if err != nil {
		return began, err
	}
	return true, disk.Remove(g.intentPath())
}

func (g *Group) finishInstall() error {
	base, err := disk.ReadFile(g.intentPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && g.opts.ReadOnly {
		err = errors.New("the node stopped while it took a base state from the leader; start it to finish that")
	}
	if err == nil {
		_, err = g.restore(base)
	}
	return err
}
