package cq

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"weak"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/spool"
	"dlnode/internal/base/wire"
)

// stream is append-only bytes in files of one size, whose newest part is only
// in memory. Its positions keep first <= written <= end.
type stream struct {
	fsys     disk.FS
	dir      string // root/topic/queue
	fileSize int64

	mu      sync.Mutex
	first   int64 // where the bytes in the files begin, after any filler units
	written int64 // bytes from here on are only in pending
	pending spool.Spool
	files   []file // those that hold [first, written)
	// recent is the blocks that were read last, which spares a consumer an open and a read at each
	// pull. The pointer is weak, so an idle queue keeps none.
	recent weak.Pointer[checked]
}

// checked is whole blocks of one file that matched their checksums. It never changes.
type checked struct {
	pos  int64
	data []byte
}

// file is what is known of one file's bytes.
type file struct {
	sum uint32
	// blocks has a checksum for each block that holds bytes, so that every read
	// can be checked. It is nil until the file has matched sum since Open, unless
	// the file was created since. It is replaced, never overwritten.
	blocks []uint32
}

const (
	// blockSize is a whole number of units.
	blockSize = 200 * unitSize
	// readAhead is how much is read at once for a reader that continues where the last read ended.
	readAhead = 6 * blockSize
)

// add takes in bytes that follow the file's, at that offset in it.
func (f *file) add(at int64, data []byte) {
	f.sum = crc32.Update(f.sum, disk.Castagnoli, data)
	if f.blocks == nil {
		return
	}
	blocks := make([]uint32, (at+int64(len(data))+blockSize-1)/blockSize)
	copy(blocks, f.blocks)
	for len(data) > 0 {
		n := min(int64(len(data)), blockSize-at%blockSize)
		blocks[at/blockSize] = crc32.Update(blocks[at/blockSize], disk.Castagnoli, data[:n])
		at, data = at+n, data[n:]
	}
	f.blocks = blocks
}

func newFile() file { return file{blocks: []uint32{}} }

// The next four take any position, and speak of the file that holds it.

func (s *stream) fileStart(pos int64) int64 { return pos - pos%s.fileSize }
func (s *stream) fileEnd(pos int64) int64   { return s.fileStart(pos) + s.fileSize }
func (s *stream) fileIndex(pos int64) int64 { return pos/s.fileSize - s.first/s.fileSize }
func (s *stream) path(pos int64) string     { return filepath.Join(s.dir, disk.PosName(s.fileStart(pos))) }

func (s *stream) bounds() (first, end int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.first, s.written + s.pending.Len()
}

func (s *stream) append(b []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending.Append(b)
}

// trim forgets the files below pos. The last one stays: to the Java broker it
// is the only record of a queue's length.
func (s *stream) trim(pos int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.files) > 1 && s.fileEnd(s.first) <= pos {
		s.first, s.files = s.fileEnd(s.first), s.files[1:]
	}
}

// read returns up to n bytes from pos on, all from one file or all from
// memory. It returns none only if pos is outside the stream.
func (s *stream) read(pos, n int64) ([]byte, error) {
	s.mu.Lock()
	if pos < s.first || pos >= s.written {
		defer s.mu.Unlock()
		if pos < s.first || pos-s.written >= s.pending.Len() {
			return nil, nil
		}
		raw := s.pending.From(pos - s.written)
		return raw[:min(n, int64(len(raw)))], nil
	}
	ahead := n
	if c := s.recent.Value(); c != nil && c.pos <= pos && pos <= c.pos+int64(len(c.data)) {
		if rest := c.data[pos-c.pos:]; n <= int64(len(rest)) {
			s.mu.Unlock()
			return rest[:n], nil
		}
		ahead = max(n, readAhead)
	}
	v := s.view(pos)
	s.mu.Unlock()

	var err error
	if v.blocks == nil {
		v, err = s.checkFile(pos, disk.ReadOnly)
	}
	c := new(checked)
	if err == nil && v.blocks != nil {
		c.pos, c.data, err = v.read(pos%s.fileSize, ahead)
		c.pos += s.fileStart(pos)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if pos < s.first {
		return nil, nil // trimmed meanwhile
	}
	if err != nil || c.data == nil {
		return nil, err
	}
	s.recent = weak.Make(c)
	raw := c.data[pos-c.pos:]
	return raw[:min(n, int64(len(raw)))], nil
}

// fileView is a file at one moment, usable without the lock.
type fileView struct {
	fsys disk.FS
	file
	path     string
	from, to int64 // the offsets in it that hold bytes
}

// view is called with mu held, for a position in [first, written).
func (s *stream) view(pos int64) fileView {
	start := s.fileStart(pos)
	return fileView{s.fsys, s.files[s.fileIndex(pos)], s.path(pos), max(s.first-start, 0), min(s.written-start, s.fileSize)}
}

func (v fileView) readRaw(from, to int64, mode disk.Mode) ([]byte, error) {
	raw := make([]byte, to-from)
	return raw, disk.MissingIsCorrupt(v.fsys.With(v.path, mode, func(f disk.File) error {
		_, err := f.ReadAt(raw, from)
		return err
	}))
}

// read returns the blocks that hold up to n bytes from at on, checked, and their offset.
func (v fileView) read(at, n int64) (int64, []byte, error) {
	end := min(at+n, v.to)
	from, to := max(v.from, at-at%blockSize), min(v.to, (end+blockSize-1)/blockSize*blockSize)
	raw, err := v.readRaw(from, to, disk.ReadOnly)
	for block := from; err == nil && block < to; block += blockSize - block%blockSize {
		data := raw[block-from : min(to, block+blockSize-block%blockSize)-from]
		if crc32.Checksum(data, disk.Castagnoli) != v.blocks[block/blockSize] {
			err = fmt.Errorf("%s has changed at byte %d: %w", v.path, block, ErrCorrupt)
		}
	}
	return from, raw, err
}

// check calls spend, if it is set, before it reads each file.
func (s *stream) check(mode disk.Mode, spend func(int64) error) error {
	s.mu.Lock()
	first, written := s.first, s.written
	s.mu.Unlock()
	for pos := first; pos < written; pos = s.fileEnd(pos) {
		if spend != nil {
			if err := spend(min(written, s.fileEnd(pos)) - pos); err != nil {
				return err
			}
		}
		if _, err := s.checkFile(pos, mode); err != nil {
			return err
		}
	}
	if first == written { // it has no file
		return nil
	}
	return s.checkFillers(first, mode)
}

// checkFile compares the file that holds pos with its checksum, and returns it
// with its blocks' checksums. It returns no blocks if the file has been trimmed.
func (s *stream) checkFile(pos int64, mode disk.Mode) (fileView, error) {
	s.mu.Lock()
	if pos < s.first {
		s.mu.Unlock()
		return fileView{}, nil
	}
	v := s.view(pos)
	s.mu.Unlock()

	const chunk = 256 * blockSize
	found := newFile()
	var err error
	for at := v.from; at < v.to && err == nil; at += chunk {
		var raw []byte
		raw, err = v.readRaw(at, min(at+chunk, v.to), mode)
		found.add(at, raw)
	}
	if err == nil && found.sum != v.sum {
		err = fmt.Errorf("%s: crc %08x, want %08x: %w", v.path, found.sum, v.sum, ErrCorrupt)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if pos < s.first {
		return fileView{}, nil
	}
	if v.file = found; err == nil && s.view(pos).to == v.to {
		s.files[s.fileIndex(pos)] = found
	}
	return v, err
}

// delta is what one snapshot adds to a stream's files.
type delta struct {
	stream *stream
	from   int64
	data   spool.Spool
	files  []file // the stream's files once data is written
	fresh  bool   // the stream had no file yet
}

// snapshot captures the pending bytes, and appends the state that will be true once they are written.
func (s *stream) snapshot(state []byte) ([]byte, delta) {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := delta{stream: s, from: s.written, data: s.pending, files: s.files, fresh: len(s.files) == 0}
	if d.data.Len() > 0 {
		d.files = slices.Clone(s.files)
	}
	for pos, end := range d.byFile {
		i := s.fileIndex(pos)
		if i == int64(len(d.files)) {
			d.files = append(d.files, newFile())
		}
		for at, piece := range d.data.Pieces(pos-d.from, end-d.from) {
			d.files[i].add((d.from+at)%s.fileSize, piece)
		}
	}
	state = wire.AppendInt(state, s.first, s.written+d.data.Len(), int64(len(d.files)))
	for _, f := range d.files {
		state = wire.AppendUint(state, uint64(f.sum))
	}
	return state, d
}

// load is the inverse of snapshot.
func (s *stream) load(r *wire.Reader) {
	s.first, s.written = r.Int(), r.Int()
	s.files = make([]file, r.Count())
	for i := range s.files {
		s.files[i].sum = uint32(r.Uint())
	}
	var wantFiles int64
	if s.written > s.first {
		wantFiles = s.fileIndex(s.written-1) + 1
	}
	if s.written < s.first || s.written > 1<<62 || int64(len(s.files)) != wantFiles {
		r.Fail()
	}
}

// byFile yields the positions between which the bytes go into one file.
func (d delta) byFile(yield func(from, to int64) bool) {
	for pos, end := d.from, d.from+d.data.Len(); pos < end; pos = d.stream.fileEnd(pos) {
		if !yield(pos, min(end, d.stream.fileEnd(pos))) {
			return
		}
	}
}

// filler is what RocketMQ puts before the first unit of a queue that does not start at zero.
var filler = Unit{Size: 1<<31 - 1}.appendTo(nil)

// write puts the delta into its files, and with sync makes it durable. It may
// be repeated after a failure, since it writes every byte again.
func (d delta) write(sync bool) error {
	s, driver := d.stream, d.stream.fsys.Driver()
	var grown []string // directories with a new name in them
	if d.fresh {
		topicDir := filepath.Dir(s.dir)
		for _, dir := range []string{filepath.Dir(topicDir), topicDir, s.dir} {
			if err := driver.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
			grown = append(grown, filepath.Dir(dir))
		}
	}
	for pos, end := range d.byFile {
		at, mode := pos%s.fileSize, disk.ReadWrite
		if at == 0 || d.fresh {
			mode, grown = disk.Create, append(grown, s.dir)
		}
		err := s.fsys.With(s.path(pos), mode, func(f disk.File) error {
			if sync {
				f = disk.Trickle(f)
			}
			if mode == disk.Create {
				if err := disk.Recreate(f, s.fileSize); err != nil {
					return err
				}
			}
			if mode == disk.Create && at > 0 {
				if _, err := f.WriteAt(slices.Repeat(filler, int(at/unitSize)), 0); err != nil {
					return err
				}
			}
			for from, piece := range d.data.Pieces(pos-d.from, end-d.from) {
				if _, err := f.WriteAt(piece, (d.from+from)%s.fileSize); err != nil {
					return err
				}
			}
			if !sync {
				return nil
			}
			return f.Sync()
		})
		if err != nil {
			return disk.MissingIsCorrupt(err)
		}
	}
	if !sync {
		return nil
	}
	for _, dir := range slices.Compact(grown) {
		if err := driver.SyncDir(dir); err != nil {
			return err
		}
	}
	return nil
}

// retire frees the memory of a delta that is durable.
func (d delta) retire() {
	s := d.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	s.written += d.data.Len()
	s.pending, s.files = s.pending.After(d.data.Len()), d.files
}

// recoverFiles checks that the files are all there, and clears what an
// interrupted snapshot wrote past the end.
func (s *stream) recoverFiles(readOnly bool) error {
	mode := disk.ReadWrite
	if readOnly {
		mode = disk.ReadOnly
	}
	for pos := s.first; pos < s.written; pos = s.fileEnd(pos) {
		err := s.fsys.With(s.path(pos), mode, func(f disk.File) error {
			if size, err := f.Size(); err != nil {
				return err
			} else if size != s.fileSize {
				return fmt.Errorf("%s has %d bytes, want %d: %w", s.path(pos), size, s.fileSize, ErrCorrupt)
			}
			rest := s.fileEnd(pos) - s.written
			if readOnly || rest <= 0 {
				return nil
			}
			var next [unitSize]byte
			if _, err := f.ReadAt(next[:min(unitSize, rest)], s.fileSize-rest); err != nil || next == [unitSize]byte{} {
				return err
			}
			return errors.Join(f.Zero(s.fileSize-rest, rest), f.Sync())
		})
		if err != nil {
			return disk.MissingIsCorrupt(err)
		}
	}
	return nil
}

// sweep deletes the files in the stream's directory that are not its own.
func (s *stream) sweep() error {
	s.mu.Lock()
	from := s.fileStart(s.first)
	to := from + int64(len(s.files))*s.fileSize
	s.mu.Unlock()
	return s.fsys.Prune(s.dir, func(e disk.Entry) bool {
		pos, ok := disk.ParsePosName(e.Name)
		return ok && from <= pos && pos < to && pos%s.fileSize == 0
	})
}
