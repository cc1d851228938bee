package clientport

import (
	"container/list"
	"math"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	defaultMaxConnections = 50_000
	// maxWaiting bounds the connections beyond the limit, which stay only to be
	// told so, or to show that they are a node's. A newer one pushes out the oldest.
	maxWaiting = 256
	// waitingLimit is how long they stay. Stock clients give a request 3 s.
	waitingLimit = 3 * time.Second
)

// A slot is what a connection counts as.
type slot int

const (
	waitingSlot slot = iota
	clientSlot
	nodeSlot
)

// slots counts connections. Nodes have their own count, so clients cannot lock them out.
type slots struct {
	limits [3]int

	mu      sync.Mutex
	taken   [3]int
	waiting list.List // of *conn, the oldest first
}

// setLimits leaves the store a fifth of the process's descriptors. A follower needs
// two for each client, and a leader one for its own and one for each of its followers'.
func (s *slots) setLimits(wanted int, log hclog.Logger) {
	const followers = 8
	var files syscall.Rlimit
	room := math.MaxInt32
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		room = int(min(files.Cur, math.MaxInt32)) / 5 * 2
	}
	if wanted > room {
		log.Warn("the limit on open files allows fewer connections than maxConnections", "connections", room)
	} else if wanted == 0 {
		wanted = defaultMaxConnections
	}
	s.limits = [3]int{min(maxWaiting, room/8+1), min(wanted, room), min(followers*(wanted+1), room)}
}

// enter counts a new connection as a client, or lets it wait.
func (s *slots) enter(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.moveLocked(c, clientSlot) {
		return
	}
	if s.waiting.Len() == s.limits[waitingSlot] {
		s.waiting.Remove(s.waiting.Front()).(*conn).socket.cut()
	}
	c.gate.place = s.waiting.PushBack(c)
	c.gate.barred.Store(true)
}

func (s *slots) move(c *conn, to slot) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.moveLocked(c, to)
}

// moveLocked always lets a connection go to waitingSlot, which is how it leaves.
func (s *slots) moveLocked(c *conn, to slot) bool {
	g := &c.gate
	if to != waitingSlot && s.taken[to] >= s.limits[to] {
		return false
	}
	if g.place != nil {
		s.waiting.Remove(g.place) // does nothing if it was pushed out
	}
	s.taken[g.slot]--
	s.taken[to]++
	g.slot, g.place = to, nil
	return true
}

func (s *slots) full() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.taken[clientSlot] >= s.limits[clientSlot]
}
