package dledger

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/wire"
)

const voteVersion = 1

// vote is the content of the vote file: Raft's term and vote, and what else a member must know of its own past.
type vote struct {
	term      uint64
	votedTerm uint64
	votedFor  string
	// logInDoubt is set while the log may lack entries that this replica acknowledged.
	logInDoubt bool

	outdated    bool   // the store was rolled back, so the term and vote prove nothing
	birth       uint64 // when the file itself was created; a copy of the store has another
	incarnation uint64 // drawn anew at each start, by rollbackDetector
	peerRecords string // what rollbackDetector remembers of the other members, encoded
	uid         string
	epoch       uint64
	// The indexes of the last committed configuration, and of the last that listed this replica.
	committedConfig, joined uint64
	left                    departure // set once this member is out of its group for good
}

func (v vote) encode() []byte {
	b := wire.AppendUint(nil, voteVersion, v.term, v.votedTerm)
	b = wire.AppendBool(wire.AppendBytes(b, v.votedFor), v.logInDoubt, v.outdated)
	b = wire.AppendUint(b, v.birth, v.incarnation, v.epoch, v.committedConfig, v.joined, uint64(v.left))
	b = wire.AppendBytes(wire.AppendBytes(b, v.uid), v.peerRecords)
	return disk.Seal(append(b, make([]byte, disk.SectorSize-4-len(b))...))
}

// voteFile is the raft.StableStore: one sector, rewritten in place. That is
// atomic, takes one sync, and needs no free space.
type voteFile struct {
	fsys disk.FS
	path string
	fail func(error)

	writeMu sync.Mutex // held during a write, which may hang; taken before mu
	file    disk.File  // kept open once written: clients may take every descriptor
	writing meter

	mu     sync.Mutex
	took   [2]time.Duration // the last writes
	vote   vote
	known  bool   // the file was there and sound, or has been written since
	staged uint64 // the term of a vote whose candidate is still to come; writeMu guards it
}

// load reads the file. It returns the damage of one that is there but unsound.
func (v *voteFile) load() (damage, err error) {
	data, err := v.fsys.ReadFile(v.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	content, ok := disk.Unseal(data)
	if !ok {
		return fmt.Errorf("%s: bad checksum: %w", v.path, disk.ErrCorrupt), nil
	}
	r := wire.NewReader(content)
	if version := r.Uint(); version != voteVersion {
		return nil, fmt.Errorf("%s has version %d: %w", v.path, version, errVersion)
	}
	v.known = true
	v.vote = vote{
		term: r.Uint(), votedTerm: r.Uint(), votedFor: r.Text(), logInDoubt: r.Bool(), outdated: r.Bool(),
		birth: r.Uint(), incarnation: r.Uint(), epoch: r.Uint(), committedConfig: r.Uint(), joined: r.Uint(), left: departure(r.Uint()),
		uid: r.Text(), peerRecords: r.Text(),
	}
	return nil, r.Err()
}

func (v *voteFile) get() (vote, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.vote, v.known
}

// update changes the vote durably. A failure stops the group.
func (v *voteFile) update(change func(*vote)) error {
	v.writeMu.Lock()
	defer v.writeMu.Unlock()
	next := v.vote
	if change(&next); next == v.vote && v.known {
		return nil
	}
	v.writing.begin()
	defer v.writing.end()
	began := time.Now()
	if err := v.write(next.encode()); err != nil {
		v.fail(err)
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.vote, v.known, v.took = next, true, [2]time.Duration{time.Since(began), v.took[0]}
	return nil
}

// pace is how long a write takes. One slow write does not count.
func (v *voteFile) pace() time.Duration {
	v.mu.Lock()
	defer v.mu.Unlock()
	return min(v.took[0], v.took[1])
}

func (v *voteFile) write(sector []byte) error {
	if !v.known {
		if err := v.fsys.WriteFile(v.path, sector); err != nil {
			return err
		}
		return v.open()
	}
	if v.file == nil { // a member that awaits repair has not opened it
		if err := v.open(); err != nil {
			return err
		}
	}
	if _, err := v.file.WriteAt(sector, 0); err != nil {
		return err
	}
	return v.file.Sync()
}

// open makes a file that is there ready for writing.
func (v *voteFile) open() (err error) {
	v.file, err = v.fsys.Driver().Open(v.path, disk.ReadWrite)
	return err
}

func (v *voteFile) close() error {
	v.writeMu.Lock()
	defer v.writeMu.Unlock()
	if v.file == nil {
		return nil
	}
	return v.file.Close()
}

func newVoteFile(fsys disk.FS, dir string, fail func(error)) *voteFile {
	return &voteFile{fsys: fsys, path: filepath.Join(dir, "vote"), fail: fail}
}

// Raft knows a missing key by exactly this text.
var errNoKey = errors.New("not found")

func (v *voteFile) SetUint64(key []byte, value uint64) error {
	switch string(key) {
	case "CurrentTerm":
		// Raft panics on an error here. The group has failed instead, and from
		// then on neither votes nor acknowledges.
		_ = v.update(func(next *vote) { next.term = value })
	case "LastVoteTerm":
		// Written with its candidate. Alone, after a crash, it would pass for a
		// vote in this term for the candidate of the last.
		v.writeMu.Lock()
		defer v.writeMu.Unlock()
		v.staged = value
	default:
		return fmt.Errorf("stable store key %q: %w", key, errors.ErrUnsupported)
	}
	return nil
}

func (v *voteFile) Set(key, value []byte) error {
	if string(key) != "LastVoteCand" {
		return fmt.Errorf("stable store key %q: %w", key, errors.ErrUnsupported)
	}
	return v.update(func(next *vote) { next.votedTerm, next.votedFor = v.staged, string(value) })
}

func (v *voteFile) GetUint64(key []byte) (uint64, error) {
	current, _ := v.get()
	switch string(key) {
	case "CurrentTerm":
		return current.term, nil
	case "LastVoteTerm":
		return current.votedTerm, nil
	}
	return 0, errNoKey
}

func (v *voteFile) Get(key []byte) ([]byte, error) {
	if current, _ := v.get(); string(key) == "LastVoteCand" && current.votedFor != "" {
		return []byte(current.votedFor), nil
	}
	return nil, errNoKey
}

func (v *voteFile) mend() (mended bool, err error) {
	if current, known := v.get(); !known || !differs(v.fsys, v.path, current.encode()) {
		return false, nil
	}
	v.writeMu.Lock()
	defer v.writeMu.Unlock()
	if !differs(v.fsys, v.path, v.vote.encode()) { // it was being changed
		return false, nil
	}
	if _, err := v.fsys.ReadFile(v.path); !errors.Is(err, fs.ErrNotExist) {
		return true, errors.Join(v.file.Resize(disk.SectorSize), v.write(v.vote.encode()))
	}
	v.mu.Lock()
	v.vote.birth = 0 // of the file that is gone
	v.mu.Unlock()
	if err := errors.Join(v.fsys.MkdirAll(filepath.Dir(v.path)), v.fsys.WriteFile(v.path, v.vote.encode())); err != nil {
		return false, err
	}
	lost := v.file
	if err := v.open(); err != nil { // votes would go on into the file that is gone
		v.file = lost
		return false, errors.Join(err, v.fsys.Remove(v.path))
	}
	return true, lost.Close()
}

func differs(fsys disk.FS, path string, want []byte) bool {
	have, err := fsys.ReadStored(path)
	return disk.IsDamage(err) || err == nil && !bytes.Equal(have, want)
}
