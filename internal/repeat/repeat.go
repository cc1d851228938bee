// Package repeat remembers where a leader stored its recent messages, and who
// sent them, so that it can tell a retry from a message sent twice on purpose.
//
// It holds fingerprints, which only say where to look: the caller compares the
// stored message itself. Forgetting one costs a duplicate, never a message.
package repeat

import (
	"hash/maphash"
	"sync"
	"time"
)

// Capacity is how many messages a Table remembers at least, of this term and of
// earlier ones each. It is just under what a map holds before it doubles.
const Capacity = 200_000

// A Print is the fingerprint of a message. It is never zero.
type Print uint64

var seed = maphash.MakeSeed()

// PrintOf takes the body's CRC, which a stored record has at hand.
func PrintOf(topic, uniqueKey string, bodyCRC uint32) Print {
	return Print(maphash.Comparable(seed, struct {
		topic, key string
		crc        uint32
	}{topic, uniqueKey, bodyCRC}) | 1)
}

// A Sender is a client's connection. The zero Sender is one of an earlier term.
type Sender uint32

// Positions that a Copy has instead of its own.
const (
	Pending = -1 // the store has yet to answer
	Unknown = -2 // it has answered that it does not know
)

// A Copy is the latest storing of a message.
type Copy struct {
	Pos    int64
	Sender Sender
	// Deliberate says that the message has been stored twice, so its sender may mean every send.
	Deliberate bool

	counted bool // an inherited copy was no known retry
}

// generation is the copies noted in one stretch of time.
type generation struct {
	copies map[Print]Copy
	last   time.Time // none is later
}

// Table is safe for concurrent use. The zero value is empty.
type Table struct {
	mu        sync.Mutex
	newer     generation
	older     generation
	inherited generation // apart, so that new traffic does not push out what a failover left in doubt
	era       uint64

	lastSender Sender
	open       map[Sender]bool
}

// Open returns a new sender.
func (t *Table) Open() Sender {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		t.open = map[Sender]bool{}
	}
	for t.lastSender++; t.lastSender == 0 || t.open[t.lastSender]; {
		t.lastSender++
	}
	t.open[t.lastSender] = true
	return t.lastSender
}

// Close puts all that a sender has sent in doubt.
func (t *Table) Close(s Sender) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.open, s)
}

// IsOpen reports whether a sender can still get its answers.
func (t *Table) IsOpen(s Sender) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.open[s]
}

// Claim notes that a sender is about to store a message, unless there is a copy, which it then returns.
func (t *Table) Claim(p Print, s Sender) (c Copy, found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c, found = t.find(p); !found {
		t.set(p, Copy{Pos: Pending, Sender: s})
	}
	return c, found
}

func (t *Table) find(p Print) (c Copy, found bool) {
	if c, found = t.newer.copies[p]; !found {
		if c, found = t.older.copies[p]; !found {
			c, found = t.inherited.copies[p]
		}
	}
	return c, found
}

// Set replaces the latest copy of a message.
func (t *Table) Set(p Print, c Copy) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.set(p, c)
}

func (t *Table) set(p Print, c Copy) {
	if len(t.newer.copies) >= Capacity {
		spare := t.older.copies
		clear(spare)
		t.older, t.newer = generation{copies: t.newer.copies}, generation{copies: spare}
	}
	if t.newer.copies == nil {
		t.newer.copies = map[Print]Copy{}
	}
	t.newer.copies[p], t.newer.last = c, time.Time{}
}

// Settle gives a sender's pending copy its position, or Unknown. Pending itself
// means that it was not stored. A copy that another has replaced is left alone.
func (t *Table) Settle(p Print, s Sender, pos int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, copies := range [...]map[Print]Copy{t.newer.copies, t.older.copies} {
		c, found := copies[p]
		if !found || c.Sender != s || c.Pos != Pending {
			continue
		}
		if c.Pos = pos; pos == Pending {
			delete(copies, p)
		} else {
			copies[p] = c
		}
	}
}

// Reset forgets every copy, and returns a function that adds those of earlier
// terms, in any order. That reports false once it will take no more. A copy that
// was stored as a retry does not make its message Deliberate.
func (t *Table) Reset() (inherit func(p Print, pos int64, retry bool) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.newer, t.older, t.inherited = generation{}, generation{}, generation{copies: map[Print]Copy{}}
	t.era++
	era := t.era
	return func(p Print, pos int64, retry bool) bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		copies := t.inherited.copies
		if era != t.era || copies == nil {
			return false
		}
		c := copies[p]
		copies[p] = Copy{Pos: max(c.Pos, pos), Deliberate: c.Deliberate || c.counted && !retry, counted: c.counted || !retry}
		return len(copies) < Capacity
	}
}

// Expire frees what has had no addition for the length of the window. It is to be called regularly.
func (t *Table) Expire(now time.Time, window time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, g := range [...]*generation{&t.newer, &t.older, &t.inherited} {
		if g.last.IsZero() {
			g.last = now
		} else if now.Sub(g.last) > window {
			*g = generation{}
		}
	}
}
