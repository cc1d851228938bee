// Package dedup remembers where a leader stored its recent messages, and who
// sent them, so that it can tell a retry from a message sent twice on purpose.
//
// It holds fingerprints, which only say where to look: the caller compares the
// stored message itself. Forgetting one costs a duplicate, never a message.
package dedup

import (
	"hash/maphash"
	"sync"
	"time"
)

// Capacity is how many messages a Table remembers at least, of this term and of
// earlier ones each.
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

// Table is safe for concurrent use. The zero value is empty.
type Table struct {
	mu                     sync.Mutex
	own                    *ring
	inherited              map[Print]Copy // apart, so that new traffic does not push out what a failover left in doubt
	ownLast, inheritedLast time.Time      // no addition is later; zero until Expire has seen the latest
	era                    uint64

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
	if in := t.own.find(p); in != nil {
		return in.copy, true
	}
	if c, found = t.inherited[p]; !found {
		t.add(p, Copy{Pos: Pending, Sender: s})
	}
	return c, found
}

// Set replaces the latest copy of a message.
func (t *Table) Set(p Print, c Copy) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if in := t.own.find(p); in != nil {
		in.print = 0
	}
	t.add(p, c)
}

func (t *Table) add(p Print, c Copy) {
	if t.own == nil {
		t.own = &ring{last: ringSize} // so that a link of zero is too old
	}
	t.own.add(p, c)
	t.ownLast = time.Time{}
}

// Settle gives a sender's pending copy its position, or Unknown. Pending itself
// means that it was not stored. A copy that another has replaced is left alone.
func (t *Table) Settle(p Print, s Sender, pos int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if in := t.own.find(p); in != nil && in.copy.Sender == s && in.copy.Pos == Pending {
		if in.copy.Pos = pos; pos == Pending {
			in.print = 0
		}
	}
}

// Reset forgets every copy, and returns a function that adds those of earlier
// terms, in any order. That reports false once it will take no more. A copy that
// was stored as a retry does not make its message Deliberate.
func (t *Table) Reset() (inherit func(p Print, pos int64, retry bool) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.own, t.inherited, t.inheritedLast = nil, map[Print]Copy{}, time.Time{}
	t.era++
	era := t.era
	return func(p Print, pos int64, retry bool) bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		copies := t.inherited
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
	expired := func(last *time.Time) bool {
		if last.IsZero() {
			*last = now
		}
		return now.Sub(*last) > window
	}
	if expired(&t.ownLast) {
		t.own = nil
	}
	if expired(&t.inheritedLast) {
		t.inherited = nil
	}
}
