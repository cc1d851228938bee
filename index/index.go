// Package index keeps RocketMQ's IndexFiles: hash tables from a topic and key
// to positions in the log. The files are RocketMQ's, byte for byte.
//
// One goroutine adds; any number search. Add touches only memory. Entries reach
// their file at a Snapshot, whose state says how far each file is filled and
// what its checksums are. Open trusts nothing beyond that state, and a file is
// compared with its checksums before it is first searched.
package index

import (
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
)

// ErrCorrupt means that the files are missing or damaged: rebuild them from the log.
var ErrCorrupt = disk.ErrCorrupt

// Options configure an Index.
type Options struct {
	FS disk.FS
	// Dir is the index directory.
	Dir string
	// Slots and Entries are each file's dimensions. Entry 0 is never used, so
	// Entries is at least 2.
	Slots, Entries int32
	// ReadOnly changes no file, and takes the dimensions from the state.
	ReadOnly bool
}

// Index is all the index files of a store. It needs no closing.
type Index struct {
	opts Options

	mu    sync.Mutex // guards the files' fields too
	files []*file    // oldest first; only the last has room
}

func keyHash(topic, key string) int32 {
	h := record.Hash(topic, "#", key)
	if h == math.MinInt32 {
		return 0
	}
	return max(h, -h)
}

// Add indexes the record at pos under a key. Times are Unix milliseconds.
func (x *Index) Add(topic, key string, pos, storeTime int64) {
	hash := keyHash(topic, key)
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.files) == 0 || x.files[len(x.files)-1].full() {
		x.roll(storeTime)
	}
	x.files[len(x.files)-1].add(hash, pos, storeTime)
}

// roll starts a file. Its name comes from the first record's time, not from a
// clock, so that every replica and every rebuild gives the same files.
func (x *Index) roll(storeTime int64) {
	f := &file{opts: &x.opts, created: max(storeTime, 0), header: header{next: 1}, written: 1, slotsNext: 1, checked: true}
	f.table = newTable(x.opts.Slots)
	if len(x.files) > 0 {
		last := x.files[len(x.files)-1]
		f.created = max(f.created, last.created+1)
		f.header.firstTime = last.header.lastTime
	}
	x.files = append(x.files, f)
}

var errStop = errors.New("the visitor has had enough")

// Find calls visit, newest first, with each position that may hold a record
// with that key and a store time from begin to end, until visit returns false.
// Hashes collide and times are kept in seconds, so visit must check the record.
func (x *Index) Find(topic, key string, begin, end int64, visit func(pos int64) bool) error {
	hash := keyHash(topic, key)
	for _, f := range slices.Backward(x.list()) {
		v := x.view(f, hash%x.opts.Slots)
		if v.header.lastTime < begin || v.header.firstTime > end {
			continue
		}
		var err error
		if !v.checked {
			err = x.check(f)
		}
		if err == nil {
			err = v.walk(func(number int32, e entry) error {
				at := v.header.firstTime
				if number > 1 { // entry 1 counts its seconds from the file before
					at += int64(e.seconds) * time.Second.Milliseconds()
				}
				if e.hash == hash && at <= end && at+time.Second.Milliseconds() > begin && !visit(e.pos) {
					return errStop
				}
				return nil
			})
		}
		if errors.Is(err, errStop) {
			return nil
		}
		if err != nil && slices.Contains(x.list(), f) { // unless it was trimmed meanwhile
			return err
		}
	}
	return nil
}

func (x *Index) list() []*file {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Clip(x.files)
}

// Last returns the store time and position of the newest entry, or zeros.
func (x *Index) Last() (storeTime, pos int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.files) == 0 {
		return 0, 0
	}
	h := x.files[len(x.files)-1].header
	return h.lastTime, h.lastPos
}

// Trim forgets the files whose records all lie below pos, except the last.
// Sweep deletes them.
func (x *Index) Trim(pos int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for len(x.files) > 1 && x.files[0].header.lastPos < pos {
		x.files = x.files[1:]
	}
}

// Check compares every file with its checksums, now.
func (x *Index) Check() error {
	for _, f := range x.list() {
		if err := x.check(f); err != nil {
			return err
		}
	}
	return nil
}

func (x *Index) check(f *file) error {
	v := x.view(f, 0)
	if v.written == 1 {
		return nil
	}
	if err := x.opts.FS.With(f.path(), disk.ReadOnly, v.checkEntries); err != nil {
		return disk.MissingIsCorrupt(err)
	}
	if v.slotsOnDisk { // otherwise they were checked as they were loaded
		if err := f.readSlots(nil); err != nil {
			return err
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	f.checked = true
	return nil
}
