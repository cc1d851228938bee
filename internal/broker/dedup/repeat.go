// Package dedup remembers where a leader stored its recent messages, and who
// sent them, so that it can tell a retry from a message sent twice on purpose.
//
// It holds fingerprints, which only say where to look: a repeat is compared with the
// stored message itself. Forgetting one costs a duplicate, never a message.
package dedup

import (
	"hash/maphash"
	"sync"
	"time"
)

// capacity is how many messages a table remembers at least, of this term and of
// earlier ones each. A full table takes about 20 MB.
const capacity = 200_000

// A fingerprint is a hash of a message's topic, unique key and body. It is never zero.
type fingerprint uint64

var seed = maphash.MakeSeed()

// printOf takes the body's CRC, which a stored record has at hand.
func printOf(topic, uniqueKey string, bodyCRC uint32) fingerprint {
	return fingerprint(maphash.Comparable(seed, struct {
		topic, key string
		crc        uint32
	}{topic, uniqueKey, bodyCRC}) | 1)
}

// A senderID is a client's connection. The zero senderID is one of an earlier term.
type senderID uint32

// Positions that a lastCopy has instead of its own.
const (
	posPending = -1 // the store has yet to answer
	posUnknown = -2 // it has answered that it does not know
)

// A lastCopy is the latest storing of a message.
type lastCopy struct {
	Pos    int64
	sender senderID
	// Deliberate says that the message has been stored twice, so its sender may mean every send.
	Deliberate bool

	counted bool // an inherited copy was no known retry
}

// table is safe for concurrent use. The zero value is empty.
type table struct {
	mu                     sync.Mutex
	own                    *ring
	inherited              map[fingerprint]lastCopy // apart, so that new traffic does not push out what a failover left in doubt
	ownLast, inheritedLast time.Time                // no addition is later; zero until Expire has seen the latest
	era                    uint64

	lastSender senderID
	open       map[senderID]bool
}

// Open returns a new sender.
func (t *table) Open() senderID {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		t.open = map[senderID]bool{}
	}
	for t.lastSender++; t.lastSender == 0 || t.open[t.lastSender]; {
		t.lastSender++
	}
	t.open[t.lastSender] = true
	return t.lastSender
}

// Close puts all that a sender has sent in doubt.
func (t *table) Close(s senderID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.open, s)
}

// IsOpen reports whether a sender can still get its answers.
func (t *table) IsOpen(s senderID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.open[s]
}

// Claim notes that a sender is about to store a message, unless there is a copy, which it then returns.
func (t *table) Claim(p fingerprint, s senderID) (c lastCopy, found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if in := t.own.find(p); in != nil {
		return in.copy, true
	}
	if c, found = t.inherited[p]; !found {
		t.add(p, lastCopy{Pos: posPending, sender: s})
	}
	return c, found
}

// Set replaces the latest copy of a message.
func (t *table) Set(p fingerprint, c lastCopy) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if in := t.own.find(p); in != nil {
		in.print = 0
	}
	t.add(p, c)
}

func (t *table) add(p fingerprint, c lastCopy) {
	if t.own == nil {
		t.own = &ring{last: ringSize} // so that a link of zero is too old
	}
	t.own.add(p, c)
	t.ownLast = time.Time{}
}

// Settle gives a sender's pending copy its position, or posUnknown. posPending itself
// means that it was not stored. A copy that another has replaced is left alone.
func (t *table) Settle(p fingerprint, s senderID, pos int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if in := t.own.find(p); in != nil && in.copy.sender == s && in.copy.Pos == posPending {
		if in.copy.Pos = pos; pos == posPending {
			in.print = 0
		}
	}
}

// Reset forgets every copy, and returns a function that adds those of earlier
// terms, in any order. That reports false once it will take no more. A copy that
// was stored as a retry does not make its message Deliberate.
func (t *table) Reset() (inherit func(p fingerprint, pos int64, retry bool) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.own, t.inherited, t.inheritedLast = nil, map[fingerprint]lastCopy{}, time.Time{}
	t.era++
	era := t.era
	return func(p fingerprint, pos int64, retry bool) bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		copies := t.inherited
		if era != t.era || copies == nil {
			return false
		}
		c := copies[p]
		copies[p] = lastCopy{Pos: max(c.Pos, pos), Deliberate: c.Deliberate || c.counted && !retry, counted: c.counted || !retry}
		return len(copies) < capacity
	}
}

// Expire frees what has had no addition for the length of the window. It is to be called regularly.
func (t *table) Expire(now time.Time, window time.Duration) {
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
