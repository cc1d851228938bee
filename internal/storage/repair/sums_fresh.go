package repair

import (
	"cmp"
	"slices"
)

// sparePages is how many pages are kept for the next fresh ones.
const sparePages = 2048

// freshPages has the sums that are not in the files yet, by rising position. They come at
// the end and leave at the start, so a list costs far less than a map and a sort would.
type freshPages struct {
	list  []placed
	spare []*page
}

// placed repeats a page's position, so that a search touches no page.
type placed struct {
	start int64
	*page
}

// search returns how many pages lie before start, and whether the next is at it.
func (f *freshPages) search(start int64) (i int, found bool) {
	switch n := len(f.list); {
	case n == 0 || f.list[n-1].start < start:
		return n, false
	case start < f.list[0].start:
		return 0, false
	}
	return slices.BinarySearchFunc(f.list, start, func(p placed, start int64) int { return cmp.Compare(p.start, start) })
}

// find returns nil if there is no page at start.
func (f *freshPages) find(start int64) *page {
	if i, found := f.search(start); found {
		return f.list[i].page
	}
	return nil
}

// at returns the page at start, which it adds if need be.
func (f *freshPages) at(start int64) *page {
	i, found := f.search(start)
	if !found {
		var p *page
		if n := len(f.spare); n > 0 {
			p, f.spare = f.spare[n-1], f.spare[:n-1]
			*p = page{pos: start}
		} else {
			p = &page{pos: start}
		}
		f.list = slices.Insert(f.list, i, placed{start, p})
	}
	return f.list[i].page
}

// before returns a list of the pages that start before pos, which later changes leave alone.
func (f *freshPages) before(pos int64) []placed {
	n, _ := f.search(pos)
	return slices.Clone(f.list[:n])
}

// drop removes the pages that start in [from, to), except for those that keep, if set, wants.
func (f *freshPages) drop(from, to int64, keep func(*page) bool) {
	i, _ := f.search(from)
	j, _ := f.search(to)
	kept := slices.DeleteFunc(f.list[i:j], func(p placed) bool {
		gone := keep == nil || !keep(p.page)
		if gone && len(f.spare) < sparePages {
			f.spare = append(f.spare, p.page)
		}
		return gone
	})
	f.list = slices.Delete(f.list, i+len(kept), j)
}
