package faults

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"dlnode/internal/base/disk"
)

// Damage is a way of spoiling a file.
type Damage string

// The kinds of damage.
const (
	FlipBit       Damage = "flipped bit"
	ZeroBlock     Damage = "zeroed block"
	MisplaceBlock Damage = "misplaced block" // another block's content
	Shorten       Damage = "short file"
	Delete        Damage = "missing file"
)

// Damages lists them all.
var Damages = []Damage{FlipBit, ZeroBlock, MisplaceBlock, Shorten, Delete}

// Apply spoils the file at the byte off, or in the sector that holds it, durably.
func (d Damage) Apply(path string, off int64) error {
	if d == Delete {
		return disk.OS.Remove(path)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if off >= int64(len(data)) {
		return fmt.Errorf("%s has no byte %d", path, off)
	}
	begin := off - off%disk.SectorSize
	sector := bytes.Clone(data[begin:min(begin+disk.SectorSize, int64(len(data)))])
	return disk.OS.With(path, disk.ReadWrite, func(f disk.File) error {
		switch d {
		case Shorten:
			return errors.Join(f.Resize(off), f.Sync())
		case FlipBit:
			sector[off-begin] ^= 1 << (off % 8)
		case ZeroBlock:
			clear(sector)
		case MisplaceBlock:
			// The sector before it; for the first, the file from its middle on.
			from := begin - disk.SectorSize
			if from < 0 {
				from = int64(len(data)+1) / 2
			}
			clear(sector[copy(sector, data[from:]):])
		}
		_, err := f.WriteAt(sector, begin)
		return errors.Join(err, f.Sync())
	})
}

// Wipe empties a store, durably. The directory stays, since it may be a Volume.
func Wipe(store string) error {
	return errors.Join(disk.OS.Prune(store, func(disk.Entry) bool { return false }), disk.OS.Driver().SyncDir(store))
}

// CopyStore makes the directory to a durable copy of a stopped store. With an
// older copy as from, it rolls a store back.
func CopyStore(from, to string) error {
	if err := errors.Join(os.MkdirAll(to, 0o750), Wipe(to)); err != nil {
		return err
	}
	if err := os.CopyFS(to, os.DirFS(from)); err != nil {
		return err
	}
	return filepath.WalkDir(to, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return disk.OS.Driver().SyncDir(path) // which is fsync, of a file too
	})
}
