package commitlog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"dlnode/internal/base/disk"
)

// segmentSet is the log's files: it finds, creates and deletes them. It knows nothing of where the content ends.
type segmentSet struct {
	opts Options
	fail func(error) error // stops the log
	stop <-chan struct{}   // closed by Close

	// mu is held while segments are added or removed.
	mu sync.Mutex
	// current has no gaps, and is never empty in a writable log. It is replaced, never changed, so readers need no lock.
	current  atomic.Pointer[[]*segment]
	allocErr error     // why the last allocation failed
	allocAt  time.Time // when it was tried
	paused   bool      // no segment may be added for now
}

func (ss *segmentSet) all() []*segment { return *ss.current.Load() }

// at returns the segment that holds pos, or nil.
func (ss *segmentSet) at(pos int64) *segment {
	segments := ss.all()
	if len(segments) == 0 || pos < segments[0].pos {
		return nil
	}
	if i := (pos - segments[0].pos) / ss.opts.SegmentSize; i < int64(len(segments)) {
		return segments[i]
	}
	return nil
}

// load opens the segments that are there. It changes no file, so a store that
// is refused stays as it was.
func (ss *segmentSet) load() error {
	files, err := ss.opts.list()
	if err != nil {
		return err
	}
	for i, f := range files {
		if i == len(files)-1 && f.size < ss.opts.SegmentSize {
			if empty, err := beginsWithZeros(ss.opts.FS, f.path); err != nil {
				return err
			} else if empty {
				break // its allocation was interrupted
			}
		}
		switch {
		case f.size != ss.opts.SegmentSize || f.pos%ss.opts.SegmentSize != 0:
			return fmt.Errorf("segment %s has %d bytes, but the segment size (mappedFileSizeCommitLog) is %d",
				f.path, f.size, ss.opts.SegmentSize)
		case i > 0 && f.pos == files[i-1].pos:
			return fmt.Errorf("%s and %s are the same segment: remove the one that is a copy", files[i-1].path, f.path)
		case i > 0 && f.pos != files[i-1].pos+ss.opts.SegmentSize:
			return fmt.Errorf("segment %s is missing from %s: %w", disk.PosName(files[i-1].pos+ss.opts.SegmentSize), ss.opts.where(), ErrCorrupt)
		}
		s, err := ss.open(f.pos, f.path)
		if err != nil {
			return err
		}
		ss.push(s)
	}
	return nil
}

// prepareToWrite makes the directories, and removes the files that load passed over.
func (ss *segmentSet) prepareToWrite() (err error) {
	for _, dir := range ss.opts.dirs() {
		if err := ss.opts.FS.MkdirAll(dir); err != nil {
			return err
		}
	}
	for _, dir := range ss.opts.allDirs() {
		err = ss.opts.FS.Prune(dir, func(e disk.Entry) bool {
			pos, isSegment := disk.ParsePosName(e.Name)
			s := ss.at(pos)
			return !isSegment || s != nil && s.path == filepath.Join(dir, e.Name)
		})
		if err != nil {
			return err
		}
		// A killed process may have left names that are not durable yet.
		if err := ss.opts.FS.Driver().SyncDir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// add creates the next segment, in the first directory that has room
// for it. The caller holds mu.
func (ss *segmentSet) add(pos int64) (err error) {
	for _, dir := range ss.opts.dirsFor(pos) {
		path := filepath.Join(dir, disk.PosName(pos))
		if err = ss.create(pos, path); err == nil {
			return nil
		}
		// With one directory the next attempt would reuse a leftover, or Recover
		// remove it. With several it could become the segment's twin.
		if removeErr := ss.opts.FS.Remove(path); !disk.IsShortage(err) || removeErr != nil && len(ss.opts.MoreDirs) > 0 {
			return ss.fail(err)
		}
		if !disk.IsFull(err) {
			return err
		}
	}
	return fmt.Errorf("%w: %w", ErrFull, err)
}

// create makes a segment's length and name durable before anything is written to it.
func (ss *segmentSet) create(pos int64, path string) error {
	if err := sizeSegment(ss.opts.FS, path, ss.opts.SegmentSize); err != nil {
		return err
	}
	s, err := ss.open(pos, path)
	if err != nil {
		return err
	}
	if err := ss.warm(s); err != nil {
		return errors.Join(err, s.close())
	}
	ss.push(s)
	return nil
}

// warm takes a new segment's page faults and block allocation out of the way of
// its appends. Close cuts it short.
func (ss *segmentSet) warm(s *segment) error {
	if ss.opts.WarmStep <= 0 {
		return nil
	}
	zeros := make([]byte, min(ss.opts.WarmStep, 64<<10))
	limit := s.pos + ss.opts.SegmentSize
	for from := s.pos; from < limit; from += ss.opts.WarmStep {
		to := min(from+ss.opts.WarmStep, limit)
		for at := from; at < to; at += int64(len(zeros)) {
			select {
			case <-ss.stop:
				return nil
			default:
			}
			if err := s.write(zeros[:min(int64(len(zeros)), to-at)], at, ss.opts.Buffered); err != nil {
				return err
			}
		}
		if err := s.sync(from, to, ss.opts.Buffered); err != nil {
			return err
		}
	}
	return nil
}

// open maps an existing file.
func (ss *segmentSet) open(pos int64, path string) (s *segment, err error) {
	s = &segment{fsys: ss.opts.FS, pos: pos, path: path}
	mode := disk.ReadWrite
	if ss.opts.ReadOnly {
		mode = disk.ReadOnly
	}
	if s.file, err = ss.opts.FS.Driver().Open(path, mode); err != nil {
		return nil, err
	}
	if s.mapping, err = s.file.Map(ss.opts.SegmentSize, !ss.opts.ReadOnly && !ss.opts.Buffered); err != nil {
		return nil, errors.Join(err, s.file.Close())
	}
	return s, nil
}

func (ss *segmentSet) push(s *segment) { ss.set(append(slices.Clip(ss.all()), s)) }

func (ss *segmentSet) set(segments []*segment) { ss.current.Store(&segments) }

// removeFrom deletes the segments that start at or after pos, newest first,
// so that a crash leaves no gap.
func (ss *segmentSet) removeFrom(pos int64) error {
	for i, s := range slices.Backward(ss.all()) {
		if s.pos < pos {
			break
		}
		ss.set(ss.all()[:i])
		if err := s.remove(); err != nil {
			return err
		}
	}
	return nil
}

// relink copies a deleted segment, which its descriptor has kept, into the new file at its path.
func (ss *segmentSet) relink(s *segment) error {
	fresh, err := ss.open(s.pos, s.path)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	buf := make([]byte, min(ss.opts.SegmentSize, 1<<20))
	for at := int64(0); at < ss.opts.SegmentSize && err == nil; at += int64(len(buf)) {
		p := buf[:min(int64(len(buf)), ss.opts.SegmentSize-at)]
		n, _ := s.file.ReadAt(p, at) // what is unreadable stays zero, which is damage like any other
		if bytes.Count(p[:n], []byte{0}) < n {
			_, err = fresh.file.WriteAt(p[:n], at)
		}
	}
	if err == nil {
		if err = fresh.file.Sync(); err == nil {
			s.file, s.mapping, fresh.file, fresh.mapping = fresh.file, fresh.mapping, s.file, s.mapping
		}
	}
	_ = fresh.close() // whichever file is left over
	return err
}

// sizeSegment creates a segment's file if need be, and durably gives it its length.
func sizeSegment(fsys disk.FS, path string, size int64) error {
	err := fsys.With(path, disk.Create, func(f disk.File) error {
		have, err := f.Size()
		if err == nil && have > size {
			err = f.Resize(size)
		} else if err == nil {
			err = f.Allocate(size)
		}
		if err != nil {
			return err
		}
		return f.Sync()
	})
	if err != nil {
		return err
	}
	return fsys.Driver().SyncDir(filepath.Dir(path))
}

func beginsWithZeros(fsys disk.FS, path string) (bool, error) {
	var head [disk.SectorSize]byte
	err := fsys.With(path, disk.ReadOnly, func(f disk.File) error {
		_, err := f.ReadAt(head[:], 0)
		return err
	})
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	return head == [disk.SectorSize]byte{}, nil
}
