package repeat

const (
	ringSize = 1 << 18 // at least Capacity
	chains   = 2 * ringSize
)

// A ring holds the latest ringSize copies, each new one in the oldest's place. It stands in
// for a map because every send looks up a print that is not there, adds it and finds it again:
// here that mostly touches one word that is not in the processor's cache.
//
// Copies are numbered as they come, and those that share a chain are linked, newest
// first. Nothing is unlinked: a chain ends where its numbers are too old. When the numbers
// wrap, a stale link can lead into another chain, which has no such print.
type ring struct {
	last   uint32
	newest [chains]uint32
	slots  [ringSize]slot
}

type slot struct {
	print   Print // zero if the copy was removed
	copy    Copy
	earlier uint32
}

func chainOf(p Print) uint64 { return uint64(p) >> 1 % chains }

// find returns nil if there is no copy, as in a nil ring.
func (r *ring) find(p Print) *slot {
	if r == nil {
		return nil
	}
	for n, least := r.newest[chainOf(p)], uint32(0); r.last-n >= least && r.last-n < ringSize; {
		s := &r.slots[n%ringSize]
		if s.print == p {
			return s
		}
		n, least = s.earlier, r.last-n+1
	}
	return nil
}

// add needs p to have no copy.
func (r *ring) add(p Print, c Copy) {
	newest := &r.newest[chainOf(p)]
	r.last++
	r.slots[r.last%ringSize] = slot{p, c, *newest}
	*newest = r.last
}
