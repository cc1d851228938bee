package dledger

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/commitlog"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/wait"
	"dlnode/internal/base/wire"
)

// appliedState is Raft's share of the applied state: the last applied entry, and the configuration
// in force there. The state machine saves it, as opaque bytes, in step with its own.
type appliedState struct {
	index, term uint64
	configIndex uint64
	config      []byte // as raft.EncodeConfiguration gives it
}

func (m appliedState) appendTo(b []byte) []byte {
	return wire.AppendBytes(wire.AppendUint(b, m.index, m.term, m.configIndex), m.config)
}

// parseApplied reads no bytes as the start of the log.
func parseApplied(b []byte) (appliedState, error) {
	if len(b) == 0 {
		return appliedState{}, nil
	}
	r := wire.NewReader(b)
	m := appliedState{r.Uint(), r.Uint(), r.Uint(), slices.Clone(r.Bytes())}
	if r.Err() != nil || checkConfiguration(m.config) != nil {
		return m, fmt.Errorf("the saved Raft state is malformed: %w", commitlog.ErrCorrupt)
	}
	return m, nil
}

func (m appliedState) at(end int64) point { return point{m.index, m.term, end} }

// checkConfiguration turns the library's panic into an error.
func checkConfiguration(encoded []byte) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	raft.DecodeConfiguration(encoded)
	return nil
}

// applier is the raft.FSM, and the only caller of the state machine's Apply and Restore.
//
// Raft only tells it how far the log is committed. It reads the entries up to there
// itself, since Raft would skip the no-ops and could repeat entries after a restart.
type applier struct {
	fsys disk.FS
	local
	sm           StateMachine
	log          *commitlog.Log
	entries      *entryLog
	proposer     *proposer
	members      *membership
	learn        func(config) // tells the identity of a committed configuration
	beginTerm    func(appliedTerm uint64)
	raftStopping func() bool
	busy         *meter
	news         chan struct{} // wakes the rejoiner
	dir          string
	readOnly     bool
	repairs      bool // damage that is reported gets repaired, so it is worth waiting for

	applied      appliedState  // belongs to Raft's apply goroutine; others may use it only while Raft is stopped
	appliedIndex atomic.Uint64 // applied.index, for any goroutine
	entry, saved []byte        // buffers
}

func (a *applier) Apply(committed *raft.Log) any {
	for a.applied.index < committed.Index && a.Err() == nil {
		a.busy.begin()
		err := a.applyNext()
		if a.busy.end(); errors.Is(err, errInterrupted) {
			return nil
		} else if err != nil {
			a.fail(err)
		}
	}
	a.entries.release(a.applied.index)
	if a.applied.term != a.proposer.leadTerm.Load() {
		a.beginTerm(a.applied.term)
	}
	return nil
}

// StoreConfiguration has Raft report a committed configuration too.
func (a *applier) StoreConfiguration(index uint64, _ raft.Configuration) {
	a.Apply(&raft.Log{Index: index})
}

func (a *applier) applyNext() error {
	h, err := a.entries.header(a.applied.index + 1)
	if err != nil {
		return fmt.Errorf("committed entry %d: %w", a.applied.index+1, err)
	}
	own := a.proposer.committed(h)
	if own == nil {
		if a.entry, err = a.readCommitted(a.entry[:0], h); err != nil {
			return err
		}
		return a.apply(h, a.entry[headerSize:])
	}
	if err := a.apply(h, own.Data); err != nil {
		a.proposer.finish(own, fmt.Errorf("%w: %s", ErrUnknownOutcome, err.Error()))
		return err
	}
	a.proposer.finish(own, nil)
	return nil
}

func (a *applier) apply(h header, body []byte) error {
	m := a.applied
	m.index, m.term = h.index, h.term
	if h.kind == raft.LogConfiguration {
		m.configIndex, m.config = h.index, slices.Clone(body)
	}
	if h.kind != raft.LogCommand {
		body = nil
	}
	a.saved = m.appendTo(a.saved[:0])
	if err := a.sm.Apply(h.end()-int64(len(body)), body, a.saved); err != nil {
		return err
	}
	a.setApplied(m)
	if h.kind == raft.LogConfiguration {
		c := a.members.current.Load().applied
		a.learn(c)
		a.members.noteConfig(c.index, c.has(a.id))
		wait.Wake(a.news)
	}
	return nil
}

// Raft is set never to take a snapshot, and the transport keeps installs from it.

func (*applier) Snapshot() (raft.FSMSnapshot, error) { return nil, errors.ErrUnsupported }
func (*applier) Restore(io.ReadCloser) error         { return errors.ErrUnsupported }

// Replay visits the records of the entries from one position to another, checking each entry.
func (g *Group) Replay(from, to int64, visit func(pos int64, records []byte) error) error {
	s := scanner{log: g.log}
	var previous header
	for pos := from; pos < to; {
		h, size, err := s.next(pos)
		if err == nil && size == 0 {
			err = fmt.Errorf("no entry at pos %d: %w", pos, commitlog.ErrCorrupt)
		}
		if err != nil {
			return err
		}
		if pos += size; h.index == 0 {
			continue
		}
		if previous.index != 0 {
			if err := h.follows(previous.index, previous.term); err != nil {
				return err
			}
		}
		previous = h
		body, err := s.body(h)
		if err == nil && h.kind == raft.LogCommand {
			err = visit(h.pos+headerSize, body)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// setApplied is for Raft's apply goroutine, or for others while Raft is stopped.
func (a *applier) setApplied(m appliedState) {
	if m.configIndex != a.applied.configIndex {
		a.members.refresh(new(parseConfig(m.configIndex, m.config)))
	}
	a.applied = m
	a.appliedIndex.Store(m.index)
}

// readCommitted is entryLog.read for the applier. It waits for damage to be repaired.
func (a *applier) readCommitted(dst []byte, h header) ([]byte, error) {
	for {
		entry, err := a.entries.read(dst, h)
		if !disk.IsDamage(err) || !a.repairs || len(a.members.current.Load().servers) < 2 {
			return entry, err
		}
		a.entries.damaged(h.pos)
		if a.raftStopping() || !wait.Sleep(a.ctx, rereadPause) {
			return nil, errInterrupted
		}
	}
}

// base returns the state at the log's start.
func (a *applier) base() ([]byte, appliedState, error) {
	base, saved, err := a.sm.Base(a.log.Start())
	if err != nil {
		return nil, appliedState{}, err
	}
	m, err := parseApplied(saved)
	return base, m, err
}

func (a *applier) intentPath() string { return filepath.Join(a.dir, "installing") }

// restore does the work of install. Once it has begun, an intent file makes
// Open finish it after a crash.
func (a *applier) restore(base []byte) (began bool, err error) {
	err = a.sm.Restore(base, func(pos int64, saved []byte) error {
		m, err := parseApplied(saved)
		if err == nil && (m.index == 0 || a.log.Room(pos) != a.log.SegmentSize()) {
			err = fmt.Errorf("pos %d and entry %d are no segment boundary", pos, m.index)
		}
		if err != nil {
			return err
		}
		if err := a.fsys.WriteFile(a.intentPath(), base); err != nil {
			began = a.fsys.Remove(a.intentPath()) != nil
			return err
		}
		began = true
		a.entries.reset(m.at(pos), m.at(pos))
		a.setApplied(m)
		a.members.refresh(nil)
		a.learn(a.members.current.Load().applied)
		return a.log.Reset(pos)
	})
	if err != nil {
		return began, err
	}
	return true, a.fsys.Remove(a.intentPath())
}

func (a *applier) finishInstall() error {
	base, err := a.fsys.ReadFile(a.intentPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && a.readOnly {
		err = errors.New("the node stopped while it took a base state from the leader; start it to finish that")
	}
	if err == nil {
		_, err = a.restore(base)
	}
	return err
}

const rereadPause = 50 * time.Millisecond

var errInterrupted = errors.New("raft has stopped")
