package deferred

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"dlnode/cq"
)

// key orders timers.
type key struct{ due, offset int64 }

var never = key{math.MaxInt64, math.MaxInt64}

func (k key) compare(o key) int {
	if k.due != o.due {
		return cmp.Compare(k.due, o.due)
	}
	return cmp.Compare(k.offset, o.offset)
}

func (k key) after(o key) bool { return k.compare(o) > 0 }

// progress says which timers were delivered, in a size that does not depend on their number.
//
// Each delivery is the soonest of the timers that its writer had seen, so it
// stands for all of those up to its key: that is a step. A timer that the writer
// had not seen is not covered, however early it is due. So one that was on its way
// into the log is safe, and so is one that was put after the clock went back.
// Its delivery adds a lower step, and the steps merge once time passes the higher.
type progress struct {
	steps   []step // seen rises, last falls
	pending int64
	turn    int64 // what the next delivery must bear
}

type step struct {
	seen int64
	last key
}

func (p *progress) delivered(k key) bool {
	for _, s := range p.steps {
		if k.offset < s.seen {
			return !k.after(s.last)
		}
	}
	return false
}

func (p *progress) deliver(m Mark) {
	k := key{m.Due, m.Offset}
	if p.delivered(k) { // a copy, made by a broker that knows no marks
		return
	}
	p.steps = append(slices.DeleteFunc(p.steps, func(s step) bool { return k.after(s.last) }), step{m.Seen, k})
	p.pending, p.turn = p.pending-1, m.NextTurn()
}

// PendingTimers is how many wait.
func (l *Ledger) PendingTimers() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.timers.pending
}

// Turn returns the Turn of the next delivery, and whether the timer that m names still waits.
func (l *Ledger) Turn(queues Queues, m Mark) (turn int64, waits bool) {
	first, end := queues.Offsets(Timers)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.timers.turn, first <= m.Offset && m.Seen <= end && !l.timers.delivered(key{m.Due, m.Offset})
}

// beginScan copies the progress. The caller holds scanMu.
func (l *Ledger) beginScan() progress {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.scanned != l.drops {
		l.schedule, l.oldest, l.scanned = schedule{}, 0, l.drops
	}
	p := l.timers
	p.steps = slices.Clone(p.steps)
	return p
}

// These are variables for tests.
var (
	// chunkTimers is how many units are read at once, and share an entry of a schedule's chunks.
	chunkTimers int64 = 4096
	// soonTimers is how many timers a schedule keeps in order. It holds up to twice as many.
	soonTimers = 16 << 10
)

// eachWaiting visits the timers between two offsets that are not delivered, until visit returns false.
func eachWaiting(queues Queues, p *progress, from, to int64, visit func(timer) bool) error {
	units := make([]cq.Unit, max(min(to-from, chunkTimers), 0))
	for from < to {
		n, err := queues.Read(Timers, from, units[:min(to-from, chunkTimers)])
		if err != nil {
			return err
		}
		for i, u := range units[:n] {
			if t := (timer{key{u.TagCode, from + int64(i)}, u.Pos, u.Size}); !p.delivered(t.key) && !visit(t) {
				return nil
			}
		}
		first, end := queues.Offsets(Timers) // it may have been trimmed, or dropped
		from, to = max(from+int64(n), first), min(to, end)
	}
	return nil
}

// OldestTimer returns the position of the first in the log that waits, or math.MaxInt64.
func (l *Ledger) OldestTimer(queues Queues) (int64, error) {
	l.scanMu.Lock()
	defer l.scanMu.Unlock()
	first, end := queues.Offsets(Timers)
	p := l.beginScan()
	pos, oldest := int64(math.MaxInt64), end-1 // the last may be in the queue, and not counted yet
	if p.pending > 0 {
		err := eachWaiting(queues, &p, max(l.oldest, first), end, func(t timer) bool {
			pos, oldest = t.pos, t.offset
			return false
		})
		if err != nil {
			return 0, err
		}
	}
	l.oldest = oldest
	return pos, nil
}

// HasLostTimers reports whether one that waits has a unit of size zero, as a rebuild
// gives to a damaged record. Its time is then unknown, so any delivery might stand for it.
func (l *Ledger) HasLostTimers(queues Queues) (bool, error) {
	l.scanMu.Lock()
	defer l.scanMu.Unlock()
	first, end := queues.Offsets(Timers)
	p, sound := l.beginScan(), int64(0)
	err := eachWaiting(queues, &p, first, end, func(t timer) bool {
		if t.size > 0 {
			sound++
		}
		return true
	})
	return sound < p.pending, err
}

// schedule finds the soonest timers without holding them all. The queue's units
// have the due times; it remembers the soonest few, and where to look for more.
type schedule struct {
	seen int64 // the offset that it has read up to
	// chunks has, for each run of chunkTimers in which some may wait, a key that none is before.
	chunks map[int64]key
	// soon has every waiting timer below seen whose key is not after horizon.
	soon     []timer
	horizon  key
	unsorted bool
}

type timer struct {
	key
	pos  int64
	size int32
}

func (s *schedule) add(t timer) bool {
	if least, ok := s.chunks[t.offset/chunkTimers]; !ok || least.after(t.key) {
		s.chunks[t.offset/chunkTimers] = t.key
	}
	if !t.after(s.horizon) {
		if s.soon, s.unsorted = append(s.soon, t), true; len(s.soon) >= 2*soonTimers {
			s.sort()
			s.soon, s.horizon = s.soon[:soonTimers], s.soon[soonTimers-1].key
		}
	}
	return true
}

func (s *schedule) sort() {
	if s.unsorted {
		slices.SortFunc(s.soon, func(a, b timer) int { return a.compare(b.key) })
	}
	s.unsorted = false
}

// update reads the new units, and leaves soon in order, beginning with the next timer if there is one.
func (s *schedule) update(queues Queues, p *progress) error {
	if s.chunks == nil {
		*s = schedule{chunks: map[int64]key{}, horizon: never}
	}
	first, end := queues.Offsets(Timers)
	if err := eachWaiting(queues, p, max(s.seen, first), end, s.add); err != nil {
		return err
	}
	s.seen = end
	s.soon = slices.DeleteFunc(s.soon, func(t timer) bool { return t.offset < first || p.delivered(t.key) })
	maps.DeleteFunc(s.chunks, func(chunk int64, _ key) bool { return (chunk+1)*chunkTimers <= first })
	if len(s.soon) == 0 && s.horizon != never {
		s.horizon = never
		for _, chunk := range slices.SortedFunc(maps.Keys(s.chunks), func(a, b int64) int { return s.chunks[a].compare(s.chunks[b]) }) {
			if s.chunks[chunk].after(s.horizon) {
				break
			}
			delete(s.chunks, chunk)
			if err := eachWaiting(queues, p, max(chunk*chunkTimers, first), min((chunk+1)*chunkTimers, end), s.add); err != nil {
				return err
			}
		}
	}
	s.sort()
	return nil
}

// Timer is one that waits, with the mark that its delivery must bear.
type Timer struct {
	Mark
	Pos  int64
	Size int32
}

// DueTimers returns up to limit of the timers that are due by a time, in the order
// in which they must be delivered, and when the next is due, or math.MaxInt64.
func (l *Ledger) DueTimers(queues Queues, by int64, limit int) (due []Timer, next int64, err error) {
	l.scanMu.Lock()
	defer l.scanMu.Unlock()
	p, s := l.beginScan(), &l.schedule
	if err := s.update(queues, &p); err != nil {
		*s = schedule{}
		return nil, 0, err
	}
	for _, t := range s.soon {
		if t.due > by || len(due) == limit {
			return due, t.due, nil
		}
		m := Mark{Delivery, t.offset, t.due, s.seen, p.turn}
		due, p.turn = append(due, Timer{m, t.pos, t.size}), m.NextTurn()
	}
	return due, s.horizon.due, nil
}
