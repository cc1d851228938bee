package dledger

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"

	"dlnode/internal/disk"
	"dlnode/internal/wire"
)

const voteVersion = 1

// vote is what a replica must remember of elections.
type vote struct {
	term      uint64
	votedTerm uint64
	votedFor  string
	// unsure is set while the log may lack entries that this replica acknowledged.
	unsure bool
}

// voteFile is the raft.StableStore: one sector, rewritten in place. That is
// atomic, takes one sync, and needs no free space.
type voteFile struct {
	path string
	fail func(error)

	mu     sync.Mutex
	file   disk.File // kept open once written: clients may take every descriptor
	vote   vote
	known  bool   // the file was there and sound, or has been written since
	staged uint64 // the term of a vote whose candidate is still to come
}

// load reads the file. It returns the damage of one that is there but unsound.
func (v *voteFile) load() (damage, err error) {
	data, err := disk.ReadFile(v.path)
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
	v.vote, v.known = vote{r.Uint(), r.Uint(), r.Text(), r.Bool()}, true
	return nil, r.Err()
}

func (v *voteFile) get() (vote, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.vote, v.known
}

// update changes the vote durably. A failure stops the group.
func (v *voteFile) update(change func(*vote)) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	next := v.vote
	if change(&next); next == v.vote && v.known {
		return nil
	}
	b := wire.AppendUint(nil, voteVersion, next.term, next.votedTerm)
	b = wire.AppendBool(wire.AppendBytes(b, next.votedFor), next.unsure)
	b = disk.Seal(append(b, make([]byte, disk.SectorSize-4-len(b))...))
	if err := v.write(b); err != nil {
		v.fail(err)
		return err
	}
	v.vote, v.known = next, true
	return nil
}

func (v *voteFile) write(sector []byte) error {
	if !v.known {
		if err := disk.WriteFile(v.path, sector); err != nil {
			return err
		}
		return v.open()
	}
	if _, err := v.file.WriteAt(sector, 0); err != nil {
		return err
	}
	return v.file.Sync()
}

// open makes a file that is there ready for writing.
func (v *voteFile) open() (err error) {
	v.file, err = disk.For(v.path).Open(v.path, disk.ReadWrite)
	return err
}

func (v *voteFile) close() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.file == nil {
		return nil
	}
	return v.file.Close()
}

func newVoteFile(dir string, fail func(error)) *voteFile {
	return &voteFile{path: filepath.Join(dir, "vote"), fail: fail}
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
		v.mu.Lock()
		defer v.mu.Unlock()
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
