package retention

import (
	"errors"

	"dlnode/internal/disk"
)

// maxBallast covers a checkpoint that rewrites all the slots of a default index file.
const maxBallast = 32 << 20

// Ballast is a file that only holds disk space. Segments can be deleted only
// below a checkpoint, and a checkpoint needs room: giving the ballast up keeps
// a full disk from staying full for good.
type Ballast struct {
	path string
	size int64
}

// NewBallast returns the ballast at path, for a log of such segments.
func NewBallast(path string, segmentSize int64) Ballast {
	return Ballast{path, min(4*segmentSize, maxBallast)}
}

// Take reserves the space, unless the file has it already. It leaves no file if it fails.
func (b Ballast) Take() error {
	err := disk.With(b.path, disk.Create, func(f disk.File) error { return f.Allocate(b.size) })
	if err != nil {
		return errors.Join(err, b.Release())
	}
	return nil
}

// Release frees the space.
func (b Ballast) Release() error { return disk.Remove(b.path) }
