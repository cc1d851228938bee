package dledger

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"dlnode/internal/base/disk"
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
	if old := w.traces[traceKey(id)]; s.Life > old.life {
		w.traces[traceKey(id)], w.urgent = trace{s.Life, s.Held}, true
	} else if s.Life == old.life && s.Held > old.held {
		w.traces[traceKey(id)] = trace{s.Life, s.Held}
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

// witnessed reports whether a leader, or enough others to make a majority, have
// said what they remember of this replica.
func (g *Group) witnessed() bool {
	w := &g.witness
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.led || len(w.asked) >= len(g.roster.Load().voters)/2
}

// weigh compares what a peer remembers of this replica with the store.
func (g *Group) weigh(id string, remembered trace) {
	w := &g.witness
	w.mu.Lock()
	defer w.mu.Unlock()
	lostLife := remembered.life > w.began && remembered.life != w.life
	if (lostLife || remembered.held > g.ledger.last().index) && g.guard.doubtVote() {
		g.opts.Logger.Warn("this store has been rolled back: a member remembers a later state of it", "member", id)
	}
	if !w.asked[id] || remembered.life > w.highest {
		wait.Wake(g.news)
	}
	w.highest, w.asked[id] = max(w.highest, remembered.life), true
}

// nextLife returns the life that is due. Lives are times so that a rolled-back
// store does not draw the one that it has lost; nothing rests on the clock being right.
func (g *Group) nextLife() uint64 {
	witnessed, w := g.witnessed(), &g.witness
	w.mu.Lock()
	defer w.mu.Unlock()
	if !witnessed || w.life != w.began && w.life >= w.highest {
		return w.life
	}
	return max(uint64(max(time.Now().UnixMilli(), 0)), w.life+1, w.highest+1)
}

// saveNotes brings the vote file up to date with what is not Raft's.
func (g *Group) saveNotes(traces bool) error {
	saved, known := g.votes.get()
	uid, epoch, blank := g.who.own()
	if !known || blank {
		return nil
	}
	r, w := g.roster.Load(), &g.witness
	life := g.nextLife() // before the guard is read: a life is never saved without the doubt that came before it
	w.mu.Lock()
	traces = traces || w.urgent
	w.mu.Unlock()
	if traces {
		saved.traces = w.encode(r.ids(true))
	}
	birth := saved.birth
	if birth == 0 {
		birth = disk.Birth(g.votes.path)
	}
	err := g.votes.update(func(v *vote) {
		v.uid, v.epoch, v.life, v.traces, v.birth = uid, epoch, life, saved.traces, birth
		v.firmConfig, v.joined = max(v.firmConfig, r.applied.index), max(v.joined, g.joined.Load())
		if g.guard.lostVote() {
			v.unsure, v.outdated = true, true
		}
	})
	if err == nil {
		w.mu.Lock()
		w.life = life
		w.mu.Unlock()
	}
	return err
}

// saveDeparture keeps a replica that has left from starting again.
func (g *Group) saveDeparture() error {
	why, left := errors.AsType[departure](g.Err())
	if !left {
		return nil
	}
	return g.votes.update(func(v *vote) { v.left, v.unsure, v.outdated = why, true, true })
}

// noteConfig follows a configuration that is committed, here or on a peer. The
// replica has been removed if one leaves it out that came after one that had it.
func (g *Group) noteConfig(index uint64, listed bool) {
	for {
		joined := g.joined.Load()
		if !listed && joined > 0 && index > joined {
			g.fail(removed)
		}
		if !listed || index <= joined || g.joined.CompareAndSwap(joined, index) {
			return
		}
	}
}
