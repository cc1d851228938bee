package index

import (
	"slices"

	"dlnode/internal/disk"
)

// Scrub compares every file, as the disk itself has it, with its checksums. It
// calls spend before each read, and stops at its error. It may run beside anything.
func (x *Index) Scrub(spend func(bytes int64) error) error {
	for _, f := range x.list() {
		v := x.view(f, 0)
		if v.written == 1 {
			continue
		}
		// Slots that a later snapshot writes meanwhile lead back to these: see parsePage.
		v.header.next, v.slotSum = v.written, v.writtenSlotSum
		err := disk.With(f.path(), disk.Direct, func(from disk.File) error {
			from = pacedFile{from, spend}
			if err := v.checkEntries(from); err != nil {
				return err
			}
			return v.readSlotsFrom(from, nil)
		})
		if err != nil && slices.Contains(x.list(), f) { // unless it was trimmed meanwhile
			return disk.MissingIsCorrupt(err)
		}
	}
	return nil
}

type pacedFile struct {
	disk.File
	spend func(bytes int64) error
}

func (f pacedFile) ReadAt(p []byte, off int64) (int, error) {
	if err := f.spend(int64(len(p))); err != nil {
		return 0, err
	}
	return f.File.ReadAt(p, off)
}
