package fsm

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"dlnode/cq"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/wire"
)

const (
	stateMagic   = "DLNS"
	stateVersion = 1
	baseSuffix   = ".base"
	// A trimmed store cannot be opened without its oldest base state, so each has a twin.
	twinSuffix = ".twin"
)

// state is the content of a checkpoint or a base state.
type state struct {
	pos, storeTime int64
	mark           []byte
	meta           tables
	ends           []queueEnd   // base states only
	derived        derivedState // checkpoints only
}

type queueEnd struct {
	id     cq.ID
	offset int64
}

// derivedState is what the snapshots of the queues and the index returned.
type derivedState struct{ queues, index []byte }

func (s *state) encode() []byte {
	b := wire.AppendInt([]byte(stateMagic), stateVersion, s.pos, s.storeTime)
	b = s.meta.appendTo(wire.AppendBytes(b, s.mark))
	b = wire.AppendInt(b, int64(len(s.ends)))
	for _, end := range s.ends {
		b = wire.AppendInt(wire.AppendBytes(b, end.id.Topic), int64(end.id.Queue), end.offset)
	}
	return disk.Seal(wire.AppendBytes(wire.AppendBytes(b, s.derived.queues), s.derived.index))
}

func decodeState(data []byte) (*state, error) {
	content, ok := disk.Unseal(data)
	if ok {
		content, ok = bytes.CutPrefix(content, []byte(stateMagic))
	}
	if !ok {
		return nil, fmt.Errorf("bad checksum or magic: %w", ErrCorrupt)
	}
	r := wire.NewReader(content)
	if version := r.Uint(); version != stateVersion {
		return nil, fmt.Errorf("format version %d, but this release reads %d", version, stateVersion)
	}
	s := &state{pos: r.Int(), storeTime: r.Int(), mark: r.Bytes(), meta: readTables(r)}
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		s.ends = append(s.ends, queueEnd{cq.ID{Topic: r.Text(), Queue: r.Int32()}, r.Int()})
	}
	if queues, index := r.Bytes(), r.Bytes(); len(queues) > 0 {
		s.derived = derivedState{queues, index}
	}
	if err := r.Err(); err != nil {
		return nil, fmt.Errorf("%w: %w", err, ErrCorrupt)
	}
	return s, nil
}

func (f *FSM) stateDir() string       { return filepath.Join(f.opts.Dir, "state") }
func (f *FSM) checkpointPath() string { return filepath.Join(f.stateDir(), "checkpoint") }
func (f *FSM) basePath(pos int64) string {
	return filepath.Join(f.stateDir(), disk.PosName(pos)+baseSuffix)
}

func basePos(name string) (int64, bool) {
	name, isBase := strings.CutSuffix(strings.TrimSuffix(name, twinSuffix), baseSuffix)
	pos, ok := disk.ParsePosName(name)
	return pos, ok && isBase
}

func readState(path string) (*state, error) {
	data, err := disk.ReadFile(path)
	if err != nil {
		return nil, disk.MissingIsCorrupt(err)
	}
	s, err := decodeState(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

func (f *FSM) writeState(path string, s *state) error {
	if err := disk.MkdirAll(f.stateDir()); err != nil {
		return err
	}
	return disk.WriteFile(path, s.encode())
}

// readBase returns the state at a segment boundary. Before any record it is empty.
func (f *FSM) readBase(pos int64) (*state, error) {
	if pos == 0 {
		return &state{meta: tables{}}, nil
	}
	s, err := readBaseFile(f.basePath(pos), pos)
	if errors.Is(err, ErrCorrupt) {
		if twin, twinErr := readBaseFile(f.basePath(pos)+twinSuffix, pos); twinErr == nil {
			return twin, nil
		}
	}
	return s, err
}

func readBaseFile(path string, pos int64) (*state, error) {
	s, err := readState(path)
	if err == nil && s.pos != pos {
		return nil, fmt.Errorf("%s is the state at pos %d: %w", path, s.pos, ErrCorrupt)
	}
	return s, err
}

func (f *FSM) writeBase(s *state) error {
	if err := f.writeState(f.basePath(s.pos), s); err != nil {
		return err
	}
	return f.writeState(f.basePath(s.pos)+twinSuffix, s)
}

// newestState is the checkpoint or, failing that, the newest sound base state.
func (f *FSM) newestState() (*state, error) {
	s, err := readState(f.checkpointPath())
	if !errors.Is(err, ErrCorrupt) {
		return s, err
	}
	if !errors.Is(err, fs.ErrNotExist) {
		f.opts.Logger.Warn("ignoring a damaged checkpoint", "error", err)
	}
	entries, err := disk.List(f.stateDir())
	if err != nil {
		return nil, err
	}
	for _, e := range slices.Backward(entries) {
		if pos, ok := basePos(e.Name); ok {
			if s, err := f.readBase(pos); !errors.Is(err, ErrCorrupt) {
				return s, err
			}
		}
	}
	return f.readBase(0)
}

// capture copies what checkpoints and base states share. The caller holds applyMu.
func (f *FSM) capture(pos int64) *state {
	return &state{pos: pos, storeTime: f.storeTime.Load(), mark: slices.Clone(f.mark), meta: f.meta.clone()}
}
