package dledger

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/raft"

	"dlnode/commitlog"
)

// keptHeaders is how many applied entries stay in memory for followers that lag a little.
const keptHeaders = 4096

// point is the place just after an entry: its index and term, and the position where it ends.
type point struct {
	index, term uint64
	end         int64
}

func (h header) point() point { return point{h.index, h.term, h.end()} }

// before compares two logs by their last entries, as an election does.
func (p point) before(q point) bool { return p.term < q.term || p.term == q.term && p.index < q.index }

// entryLog is the commitlog seen as Raft entries. It keeps no file of its own.
//
// The headers of all entries not yet applied are in memory, so Raft's main
// loop, which panics on a failed read, never waits for one. Older entries are
// committed, so they never change; they are found by reading the segments.
type entryLog struct {
	log     *commitlog.Log
	damaged func(pos int64) // told where a committed entry could not be read
	recent  recent

	mu      sync.RWMutex
	base    point             // the last entry that has been trimmed away; base <= anchor
	anchor  point             // the entry just before tail; it and all before it are applied
	tail    []header          // the entries after anchor, up to the last, without gaps
	configs map[uint64][]byte // the bodies of the configuration entries stored or recovered since reset, by index
	old     *locator          // finds the entries between base and anchor
}

// recover finds the entries after from, the last one that the state machine has saved.
// It reports whether they end at damage, and not at a torn write.
func (l *entryLog) recover(base, from point) (wasWhole bool, err error) {
	l.reset(base, from)
	s := scanner{log: l.log}
	err = l.log.Recover(from.end, func(pos int64) (_ int64, err error) {
		defer func() { wasWhole = errors.Is(err, commitlog.ErrCorrupt) && l.wasWhole(pos) }()
		h, size, err := s.next(pos)
		if err != nil || h.index == 0 {
			return size, err
		}
		last := l.last()
		if err := h.follows(last.index, last.term); err != nil {
			return 0, err
		}
		body, err := s.body(h)
		if err != nil {
			return 0, err
		}
		l.add(h, body)
		return size, nil
	})
	return wasWhole, err
}

// dropTrailingBlank cuts a blank whose entry was lost: another entry may fit there.
func (l *entryLog) dropTrailingBlank() error {
	if end := l.last().end; end < l.log.End() {
		return l.log.Truncate(end)
	}
	return nil
}

func (l *entryLog) reset(base, last point) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.base, l.anchor, l.tail = base, last, nil
	l.configs, l.old = map[uint64][]byte{}, newLocator(l.log)
	l.old.damaged = l.damaged
}

func (l *entryLog) add(h header, body []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail = append(l.tail, h)
	if h.kind == raft.LogConfiguration {
		l.configs[h.index] = slices.Clone(body)
	}
}

// configsAfter returns the configurations in the log past an applied index, in order.
func (l *entryLog) configsAfter(index uint64) (configs []config) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, at := range slices.Sorted(maps.Keys(l.configs)) {
		if at > index {
			configs = append(configs, parseConfig(at, l.configs[at]))
		}
	}
	return configs
}

func (l *entryLog) first() uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.base.index + 1
}

func (l *entryLog) last() point { return l.upTo(1<<64 - 1) }

// upTo returns the point after the entry at index, or the nearest that is in memory.
func (l *entryLog) upTo(index uint64) point {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if index <= l.anchor.index || len(l.tail) == 0 {
		return l.anchor
	}
	return l.tail[min(index-l.anchor.index, uint64(len(l.tail)))-1].point()
}

// header finds an entry. Of the one before the first, only the index and term
// are known: Raft asks for it after it has sent a snapshot.
func (l *entryLog) header(index uint64) (header, error) {
	l.mu.RLock()
	base, anchor, old := l.base, l.anchor, l.old
	if index > anchor.index && index-anchor.index <= uint64(len(l.tail)) {
		defer l.mu.RUnlock()
		return l.tail[index-anchor.index-1], nil
	}
	l.mu.RUnlock()
	switch {
	case index == 0 || index < base.index || index > anchor.index:
		return header{}, raft.ErrLogNotFound
	case index == base.index:
		return header{index: index, term: base.term, kind: raft.LogNoop}, nil
	}
	h, err := old.find(index, anchor)
	if err != nil && index < l.first() {
		return header{}, raft.ErrLogNotFound // trimmed meanwhile; damage is never reported so
	}
	return h, err
}

// read appends an entry's stored bytes to dst, checked against its header.
func (l *entryLog) read(dst []byte, h header) ([]byte, error) {
	at := len(dst)
	dst = slices.Grow(dst, int(h.size()))[:at+int(h.size())]
	_, err := l.log.ReadAt(dst[at:], h.pos)
	if err == nil {
		var found header
		if found, err = parseEntry(dst[at:]); err == nil && found != h {
			err = fmt.Errorf("entry %d of term %d is there: %w", found.index, found.term, commitlog.ErrCorrupt)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("entry %d at pos %d: %w", h.index, h.pos, err)
	}
	return dst, nil
}

var errMisplaced = errors.New("the logs are laid out differently")

// append stores an encoded entry after the last.
func (l *entryLog) append(h header, encoded []byte) error {
	last := l.last()
	if pos := place(l.log, last.end, h.size()); h.index != last.index+1 || h.pos != pos {
		return fmt.Errorf("entry %d at pos %d, but entry %d at pos %d comes next: %w", h.index, h.pos, last.index+1, pos, errMisplaced)
	}
	if err := l.log.Reserve(h.end()); err != nil {
		return err
	}
	if h.pos > last.end {
		if err := l.log.Pad(blank(h.pos - last.end)); err != nil {
			return err
		}
	}
	if err := l.log.Append(encoded); err != nil {
		return err
	}
	l.add(h, encoded[headerSize:])
	return nil
}

// cut drops the entries from index on, which must not have been applied.
func (l *entryLog) cut(index uint64) error {
	l.mu.Lock()
	l.tail = l.tail[:min(index-l.anchor.index-1, uint64(len(l.tail)))]
	maps.DeleteFunc(l.configs, func(at uint64, _ []byte) bool { return at >= index })
	l.mu.Unlock()
	return l.log.Truncate(l.last().end)
}

// release lets go of headers from well before the applied index.
func (l *entryLog) release(applied uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n := applied - l.anchor.index; n > 2*keptHeaders {
		n -= keptHeaders
		l.anchor, l.tail = l.tail[n-1].point(), l.tail[n:]
	}
}

// trim deletes the segments before start. The last entry in them is base.
func (l *entryLog) trim(start int64, base point) error {
	l.mu.Lock()
	l.base = base
	if base.index >= l.anchor.index {
		l.tail, l.anchor = l.tail[base.index-l.anchor.index:], base
	}
	l.mu.Unlock()
	return l.log.Trim(start)
}

// config returns the body of a configuration entry that was stored or recovered since the log was opened.
func (l *entryLog) config(index uint64) []byte {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.configs[index]
}

// next returns the header of an entry that would follow the last, with a body of that size. appendEntry completes it.
func (l *entryLog) next(term uint64, kind raft.LogType, bodySize int) header {
	last := l.last()
	return header{index: last.index + 1, term: term, kind: kind, pos: place(l.log, last.end, headerSize+int64(bodySize))}
}
