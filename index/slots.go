package index

import (
	"bytes"
	"fmt"
	"slices"

	"dlnode/internal/base/disk"
)

const (
	pageSlots  = 1024
	chunkPages = 64 // read or written in one call
)

// table holds a file's slots in memory. Pages are allocated as they are first
// used, so an idle store pays nothing for millions of slots.
type table struct {
	pages []*[pageSlots]int32
	dirty []bool // the page may differ from the file
}

func newTable(slots int32) *table {
	n := (int(slots) + pageSlots - 1) / pageSlots
	return &table{pages: make([]*[pageSlots]int32, n), dirty: make([]bool, n)}
}

func (t *table) get(slot int32) int32 {
	if page := t.pages[slot/pageSlots]; page != nil {
		return page[slot%pageSlots]
	}
	return 0
}

func (t *table) set(slot, number int32) {
	i := slot / pageSlots
	if t.pages[i] == nil {
		t.pages[i] = new([pageSlots]int32)
	}
	t.pages[i][slot%pageSlots], t.dirty[i] = number, true
}

// slotTerm is one slot's part in a checksum that can be kept up to date as
// slots change in any order. An empty slot adds nothing.
func slotTerm(slot, number int32) uint64 {
	weight := uint64(slot+1) * 0x9E3779B97F4A7C15
	return uint64(uint32(number)) * (weight ^ weight>>29 | 1)
}

// readSlots compares the slots, as of the header, with their checksum, and
// loads them into a table if one is given. Nothing may be adding to the file.
func (f *file) readSlots(into *table) error {
	return disk.MissingIsCorrupt(f.opts.FS.With(f.path(), disk.ReadOnly, func(from disk.File) error { return f.readSlotsFrom(from, into) }))
}

func (f *file) readSlotsFrom(from disk.File, into *table) error {
	var sum uint64
	buf := make([]byte, min(chunkPages*pageSlots, f.opts.Slots)*slotSize)
	for slot := int32(0); slot < f.opts.Slots; {
		chunk := buf[:min(int64(len(buf)), int64(f.opts.Slots-slot)*slotSize)]
		if _, err := from.ReadAt(chunk, f.slotAt(slot)); err != nil {
			return err
		}
		for raw := range slices.Chunk(chunk, pageSlots*slotSize) {
			if !bytes.Equal(raw, emptyPage[:len(raw)]) {
				page, terms, err := f.parsePage(from, slot, raw)
				if sum += terms; err != nil {
					return err
				}
				if into != nil {
					into.pages[slot/pageSlots], into.dirty[slot/pageSlots] = page, true
				}
			}
			slot += int32(len(raw) / slotSize)
		}
	}
	if sum != f.slotSum && into != nil {
		terms, err := f.catchUp(from, into)
		if sum, f.slotsNext = sum+terms, 0; err != nil {
			return err
		}
	}
	if sum != f.slotSum {
		return fmt.Errorf("%s: the slots do not match their checksum: %w", f.path(), ErrCorrupt)
	}
	return nil
}

// maxLag is by how many entries the slots on disk may be behind. A few thousand keys touch
// every page of slots, so writing them at each snapshot would cost more than the log does.
// At this lag they cost less than the entries, from which they can be rebuilt.
func (f *file) maxLag() int32 { return f.opts.Slots / 4 }

// catchUp puts the newest entries into their slots, and returns what that adds to the checksum.
func (f *file) catchUp(from disk.File, into *table) (terms uint64, err error) {
	const chunkEntries = 8192
	buf := make([]byte, chunkEntries*entrySize)
	for number := max(f.header.next-f.maxLag(), 1); number < f.header.next; {
		chunk := buf[:min(chunkEntries, f.header.next-number)*entrySize]
		if _, err := from.ReadAt(chunk, f.entryAt(number)); err != nil {
			return 0, err
		}
		for raw := range slices.Chunk(chunk, entrySize) {
			slot := max(parseEntry(raw).hash, 0) % f.opts.Slots // only damage is negative
			if old := into.get(slot); old < number {
				into.set(slot, number)
				terms += slotTerm(slot, number) - slotTerm(slot, old)
			}
			number++
		}
	}
	return terms, nil
}

var emptyPage [pageSlots * slotSize]byte

// parsePage returns the slots from first on, and the sum of their terms.
//
// A snapshot that was cut short can leave slots that point past the header. It
// synced its entries before it wrote any slot, so their chains lead back.
func (f *file) parsePage(from disk.File, first int32, raw []byte) (page *[pageSlots]int32, sum uint64, err error) {
	page = new([pageSlots]int32)
	for i := range int32(len(raw) / slotSize) {
		number := int32(be.Uint32(raw[i*slotSize:]))
		for number >= f.header.next {
			e, err := f.readEntry(from, number)
			if err != nil {
				return nil, 0, err
			}
			number = e.previous
		}
		page[i] = number
		sum += slotTerm(first+i, number)
	}
	return page, sum, nil
}

// writeSlots writes the given pages as they were when next was the next entry.
func (x *Index) writeSlots(to disk.File, f *file, pages []int32, next int32) error {
	var buf []byte
	for i, page := range pages {
		buf = x.appendPage(buf, f, page, next)
		runEnds := i+1 == len(pages) || pages[i+1] != page+1
		if runEnds || len(buf) >= chunkPages*pageSlots*slotSize {
			end := int32(min(int64(page+1)*pageSlots, int64(x.opts.Slots)))
			if _, err := to.WriteAt(buf, f.slotAt(end)-int64(len(buf))); err != nil {
				return err
			}
			buf = buf[:0]
		}
	}
	return nil
}

func (x *Index) appendPage(dst []byte, f *file, page, next int32) []byte {
	x.mu.Lock()
	numbers, pending, written := *f.table.pages[page], f.pending, f.written
	x.mu.Unlock()
	for _, number := range numbers[:min(pageSlots, x.opts.Slots-page*pageSlots)] {
		for number >= next { // added since the snapshot
			number = parseEntry(pending.From(int64(number-written) * entrySize)).previous
		}
		dst = be.AppendUint32(dst, uint32(number))
	}
	return dst
}
