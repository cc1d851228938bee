package retention

import (
	"errors"

	"dlnode/internal/base/disk"
)

// maxBallast covers a checkpoint that rewrites all the slots of a default index file.
const maxBallast = 32 << 20

// ballast is a file that only holds disk space. Segments can be deleted only
// below a checkpoint, and a checkpoint needs room: giving the ballast up keeps
// a full disk from staying full for good.
type ballast struct {
	fsys disk.FS
	path string
	size int64
	// Neither is set at first: the file may be there from an earlier run.
	taken, released bool
}

// newBallast returns the ballast at path, for a log of such segments on that
// volume. It is at most a twentieth of the volume, so that giving it up does not
// take a disk with no byte left below the Full watermark, and admit messages.
func newBallast(fsys disk.FS, path string, segmentSize int64, volume disk.Usage) *ballast {
	return &ballast{fsys: fsys, path: path, size: min(4*segmentSize, maxBallast, volume.Used/20+volume.Available/20)}
}

// Size is the room that the ballast holds.
func (b *ballast) Size() int64 { return b.size }

// MayExist reports whether Release may free anything.
func (b *ballast) MayExist() bool { return !b.released }

// Take reserves the space, unless it has already. It leaves no file if it fails.
func (b *ballast) Take() error {
	if b.taken {
		return nil
	}
	if err := b.fsys.With(b.path, disk.Create, func(f disk.File) error { return f.Allocate(b.size) }); err != nil {
		return errors.Join(err, b.Release())
	}
	b.taken, b.released = true, false
	return nil
}

// Release frees the space.
func (b *ballast) Release() error {
	err := b.fsys.Remove(b.path)
	b.taken, b.released = false, err == nil
	return err
}
