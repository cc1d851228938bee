package dledger

import (
	"cmp"
	"fmt"
	"sort"
	"sync"

	"dlnode/commitlog"
)

const (
	blockEntries = 256
	cachedBlocks = 16
	cachedStarts = 1 << 16
)

var errNoEntry = fmt.Errorf("an entry is not where its neighbours say: %w", commitlog.ErrCorrupt)

// locator finds committed entries without an index file. Every segment begins
// with an entry, so a binary search finds the segment, and a walk over its
// headers the entry. What a walk passes is remembered by blocks of indexes, so
// a follower that catches up pays for one walk.
type locator struct {
	log     *commitlog.Log
	damaged func(pos int64) // may be nil

	mu     sync.Mutex
	blocks map[uint64][]header // by index / blockEntries; may be partial
	starts map[uint64]int64    // where a block's first entry, or the blank before it, is
}

func newLocator(log *commitlog.Log) *locator {
	return &locator{log: log, blocks: map[uint64][]header{}, starts: map[uint64]int64{}}
}

// find returns the header at index, which is in the log and at or before limit.
func (c *locator) find(index uint64, limit point) (header, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	block := index / blockEntries
	if cached := c.blocks[block]; len(cached) > 0 && index-cached[0].index < uint64(len(cached)) {
		return cached[index-cached[0].index], nil
	}
	if len(c.blocks) >= cachedBlocks {
		clear(c.blocks)
	}
	if len(c.starts) >= cachedStarts {
		clear(c.starts)
	}
	s := scanner{log: c.log, damaged: c.damaged}
	h, err := c.nearest(&s, index, limit)
	var found header
	var headers []header
	for err == nil {
		if h.index/blockEntries == block {
			headers = append(headers, h)
		}
		if h.index == index {
			found = h
		}
		if (h.index+1)%blockEntries == 0 {
			c.starts[(h.index+1)/blockEntries] = h.end()
		}
		if h.index >= min(limit.index, (block+1)*blockEntries-1) {
			break
		}
		previous := h
		if h, err = s.entry(h.end()); err == nil {
			err = h.follows(previous.index, previous.term)
		}
	}
	if found.index == 0 {
		return found, cmp.Or(err, errNoEntry)
	}
	c.blocks[block] = headers
	return found, nil
}

// nearest returns a known entry at or before index.
func (c *locator) nearest(s *scanner, index uint64, limit point) (h header, err error) {
	start := c.log.Start()
	if pos, ok := c.starts[index/blockEntries]; ok && pos >= start {
		return s.entry(pos)
	}
	size := c.log.SegmentSize()
	after := sort.Search(int((limit.end-start+size-1)/size), func(i int) bool {
		h, searchErr := s.entry(start + int64(i)*size)
		if searchErr != nil {
			err = searchErr
		}
		return searchErr != nil || h.index > index
	})
	if after == 0 {
		return h, cmp.Or(err, errNoEntry)
	}
	if h, err = s.entry(start + int64(after-1)*size); err != nil {
		return h, err
	}
	for block := index / blockEntries; block > h.index/blockEntries; block-- {
		if pos, ok := c.starts[block]; ok {
			return s.entry(pos)
		}
	}
	return h, nil
}
