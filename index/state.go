package index

import (
	"bytes"
	"fmt"
	"hash/crc32"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/spool"
	"dlnode/internal/base/wire"
)

// Open returns the index as it was at the snapshot that gave state, and
// deletes whatever else is in the directory. With no state the index is empty.
// It returns ErrCorrupt if a file is missing, or has other dimensions.
func Open(opts Options, state []byte) (*Index, error) {
	x := &Index{opts: opts}
	r := wire.NewReader(state)
	slots, entries := r.Int32(), r.Int32()
	if opts.ReadOnly {
		x.opts.Slots, x.opts.Entries = slots, entries
	}
	if x.opts.Slots < 1 || x.opts.Entries < 2 {
		return nil, fmt.Errorf("index of %d slots and %d entries: want at least 1 and 2", x.opts.Slots, x.opts.Entries)
	}
	if len(state) > 0 {
		if slots != x.opts.Slots || entries != x.opts.Entries {
			return nil, fmt.Errorf("index files have %d slots and %d entries, want %d and %d: %w",
				slots, entries, x.opts.Slots, x.opts.Entries, ErrCorrupt)
		}
		if err := x.load(r); err != nil {
			return nil, err
		}
	}
	if opts.ReadOnly {
		return x, nil
	}
	return x, x.Sweep()
}

func (x *Index) load(r *wire.Reader) error {
	for range r.Count() {
		f := &file{opts: &x.opts, created: r.Int(), slotSum: r.Uint(), entrySum: uint32(r.Uint())}
		raw := r.Bytes()
		if len(raw) != headerSize {
			r.Fail()
			break
		}
		f.header = parseHeader(raw)
		f.written, f.slotsNext, f.writtenSlotSum = f.header.next, f.header.next, f.slotSum
		if err := f.recover(raw); err != nil {
			return err
		}
		x.files = append(x.files, f)
	}
	if r.Err() != nil {
		return fmt.Errorf("the index's saved state is malformed: %w", ErrCorrupt)
	}
	return nil
}

// recover checks the file's size, puts its header back, and loads its slots if it has room.
func (f *file) recover(header []byte) error {
	mode := disk.ReadWrite
	if f.opts.ReadOnly {
		mode = disk.ReadOnly
	}
	err := f.opts.FS.With(f.path(), mode, func(file disk.File) error {
		if size, err := file.Size(); err != nil {
			return err
		} else if want := f.entryAt(f.opts.Entries); size != want {
			return fmt.Errorf("%s has %d bytes, want %d: %w", f.path(), size, want, ErrCorrupt)
		}
		if err := f.findLeftovers(file); err != nil {
			return err
		}
		found := make([]byte, headerSize)
		if _, err := file.ReadAt(found, 0); err != nil || f.opts.ReadOnly || bytes.Equal(found, header) {
			return err
		}
		if _, err := file.WriteAt(header, 0); err != nil {
			return err
		}
		return file.Sync() // the scrub reads the disk itself
	})
	if err != nil || f.full() {
		return disk.MissingIsCorrupt(err)
	}
	// Every loaded page is dirty, so the next snapshot also mends what parsePage rewound.
	if f.table = newTable(f.opts.Slots); f.leftoverEnd > 0 {
		f.slotsNext = 0
	}
	return f.readSlots(f.table)
}

// findLeftovers notes the entries past the header's count. They are added again as the log is replayed.
func (f *file) findLeftovers(from disk.File) error {
	if f.full() {
		return nil
	}
	last, err := disk.LastNonZero(from, f.entryAt(f.written), f.entryAt(f.written+1), nil)
	if last >= 0 && err == nil {
		last, err = disk.LastNonZero(from, last, f.entryAt(f.opts.Entries), nil)
	}
	f.leftoverEnd = last + 1
	return err
}

// delta is what one snapshot adds to a file.
type delta struct {
	file     *file
	header   header
	from     int32
	entries  spool.Spool
	entrySum uint32
	slotSum  uint64
	slots    bool // the slots are written too, as far as they are in pages
	pages    []int32
}

// Snapshot captures the index as it is now, and must not run beside Add. Open
// accepts the state once write has succeeded; write may run beside Add and
// Find. Call it, and let it finish, before the next Snapshot, Trim or Sweep.
func (x *Index) Snapshot() (state []byte, write func() error) { return x.snapshot(false) }

// LazySnapshot is Snapshot, but lets the slots on disk lag by up to maxLag entries. Open rebuilds the rest from the entries.
func (x *Index) LazySnapshot() (state []byte, write func() error) { return x.snapshot(true) }

func (x *Index) snapshot(lazy bool) (state []byte, write func() error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	state = wire.AppendInt(nil, int64(x.opts.Slots), int64(x.opts.Entries), int64(len(x.files)))
	var deltas []delta
	for _, f := range x.files {
		d := delta{file: f, header: f.header, from: f.written, entries: f.pending, entrySum: f.entrySum, slotSum: f.slotSum}
		for _, piece := range d.entries.Pieces(0, d.entries.Len()) {
			d.entrySum = crc32.Update(d.entrySum, disk.Castagnoli, piece)
		}
		state = wire.AppendUint(state, uint64(f.created), f.slotSum, uint64(d.entrySum))
		state = wire.AppendBytes(state, f.header.appendTo(nil))
		lag := f.header.next - f.slotsNext
		if d.slots = lag > 0 && (!lazy || f.full() || f.slotsNext == 0 || lag > f.maxLag()); !d.slots && d.entries.Len() == 0 {
			continue
		}
		for page, dirty := range f.table.dirty {
			if dirty && d.slots {
				d.pages = append(d.pages, int32(page))
			}
		}
		deltas = append(deltas, d)
	}
	return state, func() error {
		for _, d := range deltas {
			if err := x.write(d); err != nil {
				return disk.MissingIsCorrupt(err)
			}
			x.retire(d)
		}
		return nil
	}
}

// write makes the delta durable. It may be repeated after a failure, since it
// writes every byte again before it syncs.
func (x *Index) write(d delta) error {
	f, mode := d.file, disk.ReadWrite
	if d.from == 1 {
		mode = disk.Create
		if err := x.opts.FS.MkdirAll(x.opts.Dir); err != nil {
			return err
		}
	}
	err := x.opts.FS.With(f.path(), mode, func(to disk.File) error {
		if to = disk.Trickle(to); mode == disk.Create {
			if err := disk.Recreate(to, f.entryAt(x.opts.Entries)); err != nil {
				return err
			}
		}
		for at, piece := range d.entries.Pieces(0, d.entries.Len()) {
			if _, err := to.WriteAt(piece, f.entryAt(d.from)+at); err != nil {
				return err
			}
		}
		if err := to.Sync(); err != nil { // first, so that after a crash no slot points at an entry that is missing
			return err
		}
		if d.slots {
			x.mu.Lock()
			f.slotsNext = 0
			x.mu.Unlock()
		}
		if err := x.writeSlots(to, f, d.pages, d.header.next); err != nil {
			return err
		}
		if _, err := to.WriteAt(d.header.appendTo(nil), 0); err != nil {
			return err
		}
		return to.Sync()
	})
	if err != nil || mode != disk.Create {
		return err
	}
	return x.opts.FS.Driver().SyncDir(x.opts.Dir)
}

// retire frees the memory of what has been written.
func (x *Index) retire(d delta) {
	x.mu.Lock()
	defer x.mu.Unlock()
	f := d.file
	f.written, f.entrySum = d.header.next, d.entrySum
	if f.pending = f.pending.After(d.entries.Len()); !d.slots {
		return
	}
	f.slotsNext, f.writtenSlotSum = d.header.next, d.slotSum
	clear(f.table.dirty)
	for at := int64(0); at < f.pending.Len(); at += entrySize {
		f.table.dirty[parseEntry(f.pending.From(at)).hash%x.opts.Slots/pageSlots] = true
	}
	if f.full() && f.pending.Len() == 0 {
		f.table = nil
	}
}

// Sweep deletes the files that the index does not need. After Trim, call it
// once a newer state has been saved.
func (x *Index) Sweep() error {
	keep := map[string]bool{"lost+found": true}
	for _, f := range x.list() {
		keep[f.name()] = true
	}
	return x.opts.FS.Prune(x.opts.Dir, func(e disk.Entry) bool { return keep[e.Name] })
}
