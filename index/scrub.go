package index

import (
	"errors"
	"fmt"
	"slices"

	"dlnode/internal/base/disk"
)

// Scrub reads every file past the page cache, and compares it with its checksums. It calls spend before
// each read, so that the caller can limit the rate, and stops if that fails. It may run beside any other call.
func (x *Index) Scrub(spend func(bytes int64) error) error {
	for _, f := range x.list() {
		v := x.view(f, 0)
		if v.written == 1 {
			continue
		}
		err := x.opts.FS.With(f.path(), disk.Direct, func(from disk.File) error {
			if err := x.checkUnsummed(f, from, spend); err != nil {
				return err
			}
			if err := v.checkEntries(pacedFile{from, spend}); err != nil {
				return err
			}
			return x.checkSlots(f, from, spend)
		})
		if err != nil && slices.Contains(x.list(), f) { // unless it was trimmed meanwhile
			return disk.MissingIsCorrupt(err)
		}
	}
	return nil
}

var errRewritten = errors.New("the slots are being written anew")

// checkSlots compares the slots on disk with their checksum, unless a snapshot is writing them, or is about to.
func (x *Index) checkSlots(f *file, from disk.File, spend func(int64) error) error {
	v := x.view(f, 0)
	v.header.next, v.slotSum = v.slotsNext, v.writtenSlotSum
	// A newer slot is followed back by another read, so the change is noticed.
	err := v.readSlotsFrom(pacedFile{from, func(bytes int64) error {
		if v.slotsNext == 0 || x.view(f, 0).slotsNext != v.slotsNext {
			return errRewritten
		}
		return spend(bytes)
	}}, nil)
	if errors.Is(err, errRewritten) {
		return nil
	}
	return err
}

// checkUnsummed checks what no checksum covers: the header, and the entries that are not in use.
func (x *Index) checkUnsummed(f *file, from disk.File, spend func(int64) error) error {
	before := x.view(f, 0)
	var head [headerSize]byte
	var zeroth [entrySize]byte
	if _, err := from.ReadAt(head[:], 0); err != nil {
		return err
	}
	if _, err := from.ReadAt(zeroth[:], f.entryAt(0)); err != nil {
		return err
	}
	last, err := disk.LastNonZero(from, f.entryAt(before.written), f.entryAt(x.opts.Entries), spend)
	if err != nil {
		return err
	}
	// A snapshot may have written meanwhile, as far as the file is filled now.
	now := x.view(f, 0)
	if now.header.next == before.written && parseHeader(head[:]) != now.header {
		return fmt.Errorf("%s: the header has changed: %w", f.path(), ErrCorrupt)
	}
	if zeroth != [entrySize]byte{} || last >= max(f.entryAt(now.header.next), now.leftoverEnd) {
		return fmt.Errorf("%s: an unused entry has changed: %w", f.path(), ErrCorrupt)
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
