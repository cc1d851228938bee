package cq

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"dlnode/internal/disk"
)

// queue is one ConsumeQueue. Its offsets keep first <= min <= max and
// first <= written <= max.
type queue struct {
	set *Set
	id  ID

	mu      sync.Mutex
	first   int64  // the first unit in the files that is not a filler
	min     int64  // the first unit whose message is still in the log
	written int64  // units from here on are only in pending
	max     int64  // the next unit
	pending []byte // appended to or replaced, never overwritten
	files   []file // those that hold [first, written)
}

// file is what is known of one file's units.
type file struct {
	sum     uint32
	checked bool // it has matched sum since Open, or was created since
}

func (q *queue) dir() string {
	return filepath.Join(q.set.dir, q.id.Topic, strconv.Itoa(int(q.id.Queue)))
}

// The next five take any offset, and speak of the file that holds it.

func (q *queue) fileStart(offset int64) int64 { return offset - offset%q.set.perFile }
func (q *queue) fileEnd(offset int64) int64   { return q.fileStart(offset) + q.set.perFile }
func (q *queue) fileIndex(offset int64) int64 { return offset/q.set.perFile - q.first/q.set.perFile }
func (q *queue) byteIn(offset int64) int64    { return offset % q.set.perFile * unitSize }
func (q *queue) path(offset int64) string {
	return filepath.Join(q.dir(), disk.PosName(q.fileStart(offset)*unitSize))
}

func (q *queue) offsets() (minOffset, maxOffset int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.min, q.max
}

func (q *queue) append(offset int64, u Unit) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if offset != q.max {
		return fmt.Errorf("queue %s is at offset %d, but the record at pos %d has offset %d", q.id, q.max, u.Pos, offset)
	}
	q.pending = u.appendTo(q.pending)
	q.max++
	return nil
}

func (q *queue) trim(offset int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.min = max(q.min, min(offset, q.max))
	// The last file stays: to the Java broker it is the only trace of the queue's length.
	for len(q.files) > 1 && q.fileEnd(q.first) <= q.min {
		q.first, q.files = q.fileEnd(q.first), q.files[1:]
	}
}

func (q *queue) read(offset int64, units []Unit) (int, error) {
	q.mu.Lock()
	if offset < q.min || offset >= q.max {
		q.mu.Unlock()
		return 0, nil
	}
	if offset >= q.written {
		raw := q.pending[(offset-q.written)*unitSize:]
		q.mu.Unlock()
		return parseUnits(units, raw), nil
	}
	n := min(int64(len(units)), q.written-offset, q.fileEnd(offset)-offset)
	checked := q.files[q.fileIndex(offset)].checked
	q.mu.Unlock()

	var raw []byte
	var err error
	if !checked {
		err = q.checkFile(offset)
	}
	if err == nil {
		raw, err = q.readFile(offset, n)
	}
	if err != nil {
		if minOffset, _ := q.offsets(); offset < minOffset {
			return 0, nil // trimmed meanwhile
		}
		return 0, err
	}
	return parseUnits(units, raw), nil
}

func parseUnits(units []Unit, raw []byte) int {
	n := min(len(units), len(raw)/unitSize)
	for i := range n {
		units[i] = parseUnit(raw[i*unitSize:])
	}
	return n
}

func (q *queue) readFile(offset, n int64) ([]byte, error) {
	raw := make([]byte, n*unitSize)
	err := disk.With(q.path(offset), disk.ReadOnly, func(f disk.File) error {
		_, err := f.ReadAt(raw, q.byteIn(offset))
		return err
	})
	return raw, disk.MissingIsCorrupt(err)
}

// checkFile compares the file that holds offset with its checksum.
func (q *queue) checkFile(offset int64) error {
	q.mu.Lock()
	if offset < q.first {
		q.mu.Unlock()
		return nil
	}
	from, to := max(q.first, q.fileStart(offset)), min(q.written, q.fileEnd(offset))
	want := q.files[q.fileIndex(offset)].sum
	q.mu.Unlock()

	if err := disk.CheckRange(q.path(offset), q.byteIn(from), (to-from)*unitSize, want); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if offset >= q.first {
		q.files[q.fileIndex(offset)].checked = true
	}
	return nil
}

// delta is what one snapshot adds to a queue's files.
type delta struct {
	queue *queue
	from  int64
	units []byte
	files []file // the queue's files once the units are written
	fresh bool   // the queue had no file yet
}

// delta captures the pending units. The caller holds q.mu.
func (q *queue) delta() delta {
	d := delta{queue: q, from: q.written, units: q.pending, files: q.files, fresh: len(q.files) == 0}
	if len(d.units) > 0 {
		d.files = slices.Clone(q.files)
	}
	for offset, units := range d.byFile {
		i := q.fileIndex(offset)
		if i == int64(len(d.files)) {
			d.files = append(d.files, file{checked: true})
		}
		d.files[i].sum = crc32.Update(d.files[i].sum, disk.Castagnoli, units)
	}
	return d
}

// byFile yields the units that go into each file, with the offset of the first.
func (d delta) byFile(yield func(int64, []byte) bool) {
	for offset, rest := d.from, d.units; len(rest) > 0; {
		n := min(int64(len(rest))/unitSize, d.queue.fileEnd(offset)-offset)
		if !yield(offset, rest[:n*unitSize]) {
			return
		}
		offset, rest = offset+n, rest[n*unitSize:]
	}
}

// filler is what RocketMQ puts before the first unit of a queue that does not start at zero.
var filler = Unit{Size: 1<<31 - 1}.appendTo(nil)

// write makes the delta durable. It may be repeated after a failure, since it
// writes every byte again before it syncs.
func (d delta) write() error {
	q, fsys := d.queue, disk.For(d.queue.set.dir)
	var grown []string // directories with a new name in them
	if d.fresh {
		for _, dir := range []string{q.set.dir, filepath.Dir(q.dir()), q.dir()} {
			if err := fsys.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
			grown = append(grown, filepath.Dir(dir))
		}
	}
	for offset, units := range d.byFile {
		at, mode := q.byteIn(offset), disk.ReadWrite
		if at == 0 || d.fresh {
			units = append(slices.Repeat(filler, int(at/unitSize)), units...)
			at, mode = 0, disk.Create
			grown = append(grown, q.dir())
		}
		err := disk.With(q.path(offset), mode, func(f disk.File) error {
			if mode == disk.Create {
				if err := errors.Join(f.Resize(0), f.Resize(q.set.perFile*unitSize)); err != nil {
					return err
				}
			}
			if _, err := f.WriteAt(units, at); err != nil {
				return err
			}
			return f.Sync()
		})
		if err != nil {
			return disk.MissingIsCorrupt(err)
		}
	}
	for _, dir := range slices.Compact(grown) {
		if err := fsys.SyncDir(dir); err != nil {
			return err
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.written += int64(len(d.units)) / unitSize
	q.pending, q.files = append([]byte(nil), q.pending[len(d.units):]...), d.files
	return nil
}

// recoverFiles checks that the queue's files are all there, and clears what an
// interrupted snapshot wrote past its end.
func (q *queue) recoverFiles(readOnly bool) error {
	mode := disk.ReadWrite
	if readOnly {
		mode = disk.ReadOnly
	}
	size := q.set.perFile * unitSize
	for offset := q.first; offset < q.max; offset = q.fileEnd(offset) {
		err := disk.With(q.path(offset), mode, func(f disk.File) error {
			if got, err := f.Size(); err != nil {
				return err
			} else if got != size {
				return fmt.Errorf("%s has %d bytes, want %d: %w", q.path(offset), got, size, ErrCorrupt)
			}
			if readOnly || q.max >= q.fileEnd(offset) {
				return nil
			}
			var next [unitSize]byte
			at := q.byteIn(q.max)
			if _, err := f.ReadAt(next[:], at); err != nil || next == [unitSize]byte{} {
				return err
			}
			return errors.Join(f.Zero(at, size-at), f.Sync())
		})
		if err != nil {
			return disk.MissingIsCorrupt(err)
		}
	}
	return nil
}
