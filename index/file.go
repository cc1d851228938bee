package index

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"path/filepath"
	"strings"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/spool"
)

const (
	headerSize = 40
	slotSize   = 4
	entrySize  = 20
)

var be = binary.BigEndian

type header struct {
	firstTime, lastTime int64
	firstPos, lastPos   int64
	usedSlots           int32
	next                int32 // the number of the next entry
}

func (h header) appendTo(dst []byte) []byte {
	for _, v := range [...]int64{h.firstTime, h.lastTime, h.firstPos, h.lastPos} {
		dst = be.AppendUint64(dst, uint64(v))
	}
	return be.AppendUint32(be.AppendUint32(dst, uint32(h.usedSlots)), uint32(h.next))
}

func parseHeader(b []byte) header {
	at := func(i int) int64 { return int64(be.Uint64(b[i:])) }
	return header{at(0), at(8), at(16), at(24), int32(be.Uint32(b[32:])), int32(be.Uint32(b[36:]))}
}

type entry struct {
	hash     int32
	pos      int64
	seconds  int32 // since the header's first time
	previous int32 // the entry before this one in its slot, or 0
}

func (e entry) appendTo(dst []byte) []byte {
	dst = be.AppendUint64(be.AppendUint32(dst, uint32(e.hash)), uint64(e.pos))
	return be.AppendUint32(be.AppendUint32(dst, uint32(e.seconds)), uint32(e.previous))
}

func parseEntry(b []byte) entry {
	return entry{int32(be.Uint32(b)), int64(be.Uint64(b[4:])), int32(be.Uint32(b[12:])), int32(be.Uint32(b[16:]))}
}

// file is one IndexFile.
type file struct {
	opts    *Options
	created int64 // Unix milliseconds; gives the name

	header   header
	table    *table // the slots, until the file is full and written
	slotSum  uint64 // the checksum of the slots: the sum of their slotTerms
	written  int32  // entries from this number on are only in pending
	entrySum uint32 // the checksum of the written entries
	pending  spool.Spool
	checked  bool // it has matched its sums since Open, or was created since

	// The slots on disk may lag: they cover the entries before slotsNext, and their checksum is
	// writtenSlotSum. slotsNext is 0 while they are being written, and if a crash has left their age unknown.
	slotsNext      int32
	writtenSlotSum uint64
	leftoverEnd    int64 // where the entries end that an interrupted snapshot left before Open
}

// checkEntries compares the written entries with their checksum.
func (f *file) checkEntries(from disk.File) error {
	sum, entries := crc32.New(disk.Castagnoli), io.NewSectionReader(from, f.entryAt(1), int64(f.written-1)*entrySize)
	if _, err := io.CopyBuffer(sum, entries, make([]byte, min(entries.Size(), 1<<20))); err != nil {
		return err
	}
	if sum.Sum32() != f.entrySum {
		return fmt.Errorf("%s: crc %08x, want %08x: %w", f.path(), sum.Sum32(), f.entrySum, ErrCorrupt)
	}
	return nil
}

func (f *file) name() string {
	return strings.Replace(time.UnixMilli(f.created).UTC().Format("20060102150405.000"), ".", "", 1)
}

func (f *file) path() string               { return filepath.Join(f.opts.Dir, f.name()) }
func (f *file) full() bool                 { return f.header.next >= f.opts.Entries }
func (f *file) slotAt(slot int32) int64    { return headerSize + int64(slot)*slotSize }
func (f *file) entryAt(number int32) int64 { return f.slotAt(f.opts.Slots) + int64(number)*entrySize }

func (f *file) add(hash int32, pos, storeTime int64) {
	h, slot := &f.header, hash%f.opts.Slots
	e := entry{hash: hash, pos: pos, previous: f.table.get(slot)}
	if h.firstTime > 0 {
		e.seconds = int32(min(max((storeTime-h.firstTime)/time.Second.Milliseconds(), 0), math.MaxInt32))
	}
	var buf [entrySize]byte
	f.pending.Append(e.appendTo(buf[:0]))
	f.table.set(slot, h.next)
	f.slotSum += slotTerm(slot, h.next) - slotTerm(slot, e.previous)
	if h.next == 1 {
		h.firstTime, h.firstPos = storeTime, pos
	}
	if e.previous == 0 {
		h.usedSlots++
	}
	h.lastTime, h.lastPos = storeTime, pos
	h.next++
}

// readEntry reads an entry that a chain leads to. Chains only go backwards, so
// following one ends whatever the file holds.
func (f *file) readEntry(from disk.File, number int32) (entry, error) {
	var raw [entrySize]byte
	if _, err := from.ReadAt(raw[:], f.entryAt(max(number, 0))); err != nil {
		return entry{}, err
	}
	e := parseEntry(raw[:])
	if e.previous < 0 || e.previous >= number {
		return entry{}, fmt.Errorf("%s: entry %d follows entry %d: %w", f.path(), number, e.previous, ErrCorrupt)
	}
	return e, nil
}

// view is a file and one of its slots at one moment, usable without the lock.
type view struct {
	file
	slot, head  int32
	slotsOnDisk bool // head is still to be read
}

func (x *Index) view(f *file, slot int32) view {
	x.mu.Lock()
	defer x.mu.Unlock()
	v := view{file: *f, slot: slot, slotsOnDisk: f.table == nil}
	if f.table != nil {
		v.head = f.table.get(slot)
	}
	return v
}

// walk visits the slot's entries, newest first.
func (v *view) walk(visit func(number int32, e entry) error) error {
	number := v.head
	for number >= v.written {
		e := parseEntry(v.pending.From(int64(number-v.written) * entrySize))
		if err := visit(number, e); err != nil {
			return err
		}
		number = e.previous
	}
	if number == 0 && !v.slotsOnDisk {
		return nil
	}
	return disk.MissingIsCorrupt(v.opts.FS.With(v.path(), disk.ReadOnly, func(from disk.File) error {
		if v.slotsOnDisk {
			var raw [slotSize]byte
			if _, err := from.ReadAt(raw[:], v.slotAt(v.slot)); err != nil {
				return err
			}
			number = int32(be.Uint32(raw[:]))
		}
		for number != 0 {
			e, err := v.readEntry(from, number)
			if err != nil {
				return err
			}
			if e.hash%v.opts.Slots != v.slot {
				return fmt.Errorf("%s: entry %d is in the wrong slot: %w", v.path(), number, ErrCorrupt)
			}
			if err := visit(number, e); err != nil {
				return err
			}
			number = e.previous
		}
		return nil
	}))
}
