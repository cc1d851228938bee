package dedup

const (
	ringSize = 1 << 18 // at least capacity
	chains   = ringSize
)

// A ring holds the latest ringSize copies, each new one in the oldest's place. It stands in
// for a map because every send looks up a print that is not there, adds it and finds it again:
// here that mostly touches one word that is not in the processor's cache.
//
// Copies are numbered as they come, and those that share a chain are linked, newest
// first. Nothing is unlinked: a chain ends where its numbers are too old. When the numbers
// wrap, a stale link can lead into another chain, which has no such print.
type ring struct {
	last  uint32
	heads [chains]head
	slots [ringSize]slot
}

// A head has the bit of every print in its chain, and of some that have left it.
// Most searches end at that, and touch no slot.
type head struct{ newest, bits uint32 }

type slot struct {
	print   fingerprint // zero if the copy was removed
	copy    lastCopy
	earlier uint32
}

func chainOf(p fingerprint) uint64 { return uint64(p) >> 1 % chains }
func bitOf(p fingerprint) uint32   { return 1 << (p >> 59) }

// find returns nil if there is no copy, as in a nil ring.
func (r *ring) find(p fingerprint) *slot {
	if r == nil {
		return nil
	}
	h := r.heads[chainOf(p)]
	if h.bits&bitOf(p) == 0 {
		return nil
	}
	for n, least := h.newest, uint32(0); r.last-n >= least && r.last-n < ringSize; {
		s := &r.slots[n%ringSize]
		if s.print == p {
			return s
		}
		n, least = s.earlier, r.last-n+1
	}
	return nil
}

// add needs p to have no copy.
func (r *ring) add(p fingerprint, c lastCopy) {
	h := &r.heads[chainOf(p)]
	if r.last++; r.last-h.newest >= ringSize {
		h.bits = 0
	}
	r.slots[r.last%ringSize] = slot{p, c, h.newest}
	*h = head{r.last, h.bits | bitOf(p)}
}
