package consumers

import (
	"maps"
	"sync"
	"time"
)

const (
	// A queue is contested once it has changed hands contestedFrom times, each within
	// contestWindow of the last. A rebalance moves it once or twice.
	contestedFrom = 4
	contestWindow = 12 * time.Second
	// commitMemory is for how long a queue without commits is remembered.
	commitMemory = 10 * time.Minute
)

// Commits is the leader's memory of which member serves each queue of each group.
// Clients divide the queues among themselves, so their commits are the only sign of a bad division.
type Commits struct {
	mu     sync.Mutex
	queues map[string]*queueCommits
}

type queueCommits struct {
	at            time.Time // of the last commit or query
	client, rival string    // the last to commit, and the one before
	handovers     int
	handedOver    time.Time
	// newcomer has asked for the offset, was told from, and has not committed past that.
	newcomer string
	from     int64
}

func (c *Commits) touch(queue string, now time.Time) *queueCommits {
	if c.queues == nil {
		c.queues = map[string]*queueCommits{}
	}
	if c.queues[queue] == nil {
		c.queues[queue] = new(queueCommits)
	}
	c.queues[queue].at = now
	return c.queues[queue]
}

// Told notes that a member takes a queue over from an offset.
func (c *Commits) Told(queue, client string, offset int64, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.touch(queue, now)
	q.newcomer, q.from = client, offset
}

// Note notes a member's commit. If it is the member's first past the offset that it was told,
// Note returns that offset. The member has read from there, whatever its predecessor has committed since.
func (c *Commits) Note(queue, client string, offset int64, now time.Time) (from int64, first bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.touch(queue, now)
	if now.Sub(q.handedOver) > contestWindow {
		q.handovers = 0
	}
	if q.client != client {
		if client != q.rival { // a deploy hands a queue on, but not back
			q.handovers = 0
		}
		q.client, q.rival, q.handovers, q.handedOver = client, q.client, q.handovers+1, now
	}
	if first = q.newcomer == client && offset > q.from; first {
		q.newcomer = ""
	}
	return q.from, first
}

// Served reports whether a member has asked for a queue's offset, or committed it, since a time.
func (c *Commits) Served(queue string, since time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queues[queue]
	return q != nil && q.at.After(since)
}

// Contested returns two members that keep taking turns to commit a queue, if there are such.
func (c *Commits) Contested(queue string, now time.Time) (one, other string, contested bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queues[queue]
	if q == nil || q.handovers < contestedFrom || now.Sub(q.handedOver) > contestWindow {
		return "", "", false
	}
	return min(q.client, q.rival), max(q.client, q.rival), true
}

// Expire forgets the queues that nobody serves.
func (c *Commits) Expire(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.queues, func(_ string, q *queueCommits) bool { return now.Sub(q.at) > commitMemory })
}
