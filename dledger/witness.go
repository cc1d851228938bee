package dledger

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"dlnode/internal/base/wait"
	"dlnode/internal/base/wire"
	"dlnode/transport"
)

// notesPeriod is how often at most the peers' progress is saved. Under load
// that write also shows whether the store's own volume still answers.
const notesPeriod = time.Second

// trace is the most that one replica has seen of another: see transport.Status.
type trace struct{ life, held uint64 }

// witness lets a replica notice that its store is an older copy of itself.
//
// The members remember each other's traces, and say them in every handshake.
// So a replica has heard from a candidate or a voter before any vote passes
// between them, and an ordinary restart waits for nobody whose vote it would not
// need anyway. It begins a new life only after that, lest it hide the lost one.
type witness struct {
	local
	config    func() *roster
	lastEntry func() point
	doubtVote func() bool
	news      chan struct{} // wakes the rejoiner

	mu      sync.Mutex
	traces  map[uint32]trace // by the checksum of the id, to fit the vote's sector
	urgent  bool             // a peer has begun a new life
	began   uint64           // this replica's life in the store, as it opened
	life    uint64           // and now
	highest uint64           // of its lives that a peer remembers
	held    uint64
	asked   map[string]bool // who has said what it remembers
	led     bool            // a leader has
}

func traceKey(id string) uint32 { return checksum([]byte(id)) }

func (w *witness) load(v vote) {
	w.began, w.life = v.life, v.life
	w.traces, w.asked = map[uint32]trace{}, map[string]bool{}
	r := wire.NewReader([]byte(v.traces))
	for range r.Count() {
		key := uint32(r.Uint())
		w.traces[key] = trace{r.Uint(), r.Uint()}
	}
}

// encode drops the traces of all but those members.
func (w *witness) encode(members []string) string {
	members = members[:min(len(members), MaxMembers)]
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.traces, func(key uint32, _ trace) bool {
		return !slices.ContainsFunc(members, func(id string) bool { return traceKey(id) == key })
	})
	b := wire.AppendUint(nil, uint64(len(w.traces)))
	for _, key := range slices.Sorted(maps.Keys(w.traces)) {
		b = wire.AppendUint(b, uint64(key), w.traces[key].life, w.traces[key].held)
	}
	w.urgent = false
	return string(b)
}

func (w *witness) recall(id string) trace {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.traces[traceKey(id)]
}

// note reports whether the status has news that should be saved at once.
func (w *witness) note(id string, s transport.Status) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.led = w.led || s.Leading
	if old := w.traces[traceKey(id)]; s.Incarnation > old.life {
		w.traces[traceKey(id)], w.urgent = trace{s.Incarnation, s.DurableIndex}, true
	} else if s.Incarnation == old.life && s.DurableIndex > old.held {
		w.traces[traceKey(id)] = trace{s.Incarnation, s.DurableIndex}
	}
	return w.urgent
}

// own returns this replica's trace, given an index that is committed and durable here.
func (w *witness) own(held uint64) trace {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.held = max(w.held, held)
	return trace{w.life, w.held}
}

// saveDeparture keeps a replica that has left from starting again.
func (g *Group) saveDeparture() error {
	why, left := errors.AsType[departure](g.Err())
	if !left {
		return nil
	}
	return g.votes.update(func(v *vote) { v.left, v.unsure, v.outdated = why, true, true })
}

func (w *witness) isUrgent() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.urgent
}

func (w *witness) setLife(saved uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.life = saved
}

// witnessed reports whether a leader, or enough others to make a majority, have
// said what they remember of this replica.
func (w *witness) witnessed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.led || len(w.asked) >= len(w.config().voters)/2
}

// weigh compares what a peer remembers of this replica with the store.
func (w *witness) weigh(id string, remembered trace) {
	w.mu.Lock()
	defer w.mu.Unlock()
	lostLife := remembered.life > w.began && remembered.life != w.life
	if (lostLife || remembered.held > w.lastEntry().index) && w.doubtVote() {
		w.logger.Warn("this store has been rolled back: a member remembers a later state of it", "member", id)
	}
	if !w.asked[id] || remembered.life > w.highest {
		wait.Wake(w.news)
	}
	w.highest, w.asked[id] = max(w.highest, remembered.life), true
}

// nextLife returns the life that is due. Lives are times so that a rolled-back
// store does not draw the one that it has lost; nothing rests on the clock being right.
func (w *witness) nextLife() uint64 {
	witnessed := w.witnessed()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !witnessed || w.life != w.began && w.life >= w.highest {
		return w.life
	}
	return max(uint64(max(time.Now().UnixMilli(), 0)), w.life+1, w.highest+1)
}
