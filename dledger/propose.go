package dledger

import (
	"fmt"
	"runtime"
	"slices"
	"time"

	"dlnode/internal/base/pending"
	"dlnode/internal/base/wait"
)

// maxFlights is how many entries may be uncommitted. While they are, writes
// gather into the next.
const maxFlights = 2

// flight is a batch that is in the log, and not known to be committed or lost.
type flight struct {
	index, term uint64
	batch       *pending.Batch
	began       time.Time
}

// Append replicates records: well-formed, not yet stamped, and kept together.
// It copies them and does not wait. If it returns an error, they are not
// stored. Otherwise done is called once, from one of the group's goroutines,
// and must not block: with the stamped records once they are committed and
// applied, or with an error. Only ErrUnknownOutcome leaves open whether they
// are stored.
func (g *Group) Append(records []byte, done func(stamped []byte, err error)) error {
	size := headerSize + int64(len(records))
	if len(records) > maxBody || size+blankSize > g.log.SegmentSize() {
		return fmt.Errorf("%d bytes are %w of %d", len(records), pending.ErrTooLarge, g.log.SegmentSize())
	}
	if g.leadTerm.Load() != 0 {
		if err := g.reserveRoom(g.log.End() + size + reserve(g.log)); err != nil {
			return err
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.refusal != nil {
		return g.refusal
	}
	if g.leadTerm.Load() == 0 {
		return ErrNotLeader
	}
	if err := g.queue.Add(records, done); err != nil {
		return err
	}
	g.wakeProposer()
	return nil
}

func (g *Group) wakeProposer() {
	if g.wantsEntry() {
		wait.Wake(g.proposals)
	}
}

// proposeLoop asks Raft for entries. It ignores their futures, which may never
// answer once Raft shuts down; a flight is settled by what gets committed.
func (g *Group) proposeLoop() {
	for {
		select {
		case <-g.ctx.Done():
			return
		case <-g.proposals:
		}
		runtime.Gosched() // writers that are ready to run join this entry
		g.mu.Lock()
		wanted := g.wantsEntry()
		if wanted {
			g.asked++
			g.wakeProposer()
		}
		g.mu.Unlock()
		if r := g.raft.Load(); wanted && r != nil {
			r.Apply(nil, 0)
		}
	}
}

// takeBatch returns the writes for a command of that term that will follow
// end, or nil: the state machine can stamp only for the term that it leads in.
func (g *Group) takeBatch(term uint64, end int64) *pending.Batch {
	g.mu.Lock()
	var b *pending.Batch
	if term == g.leadTerm.Load() {
		b = g.gathering.take(g.queue)
	}
	g.mu.Unlock()
	if b == nil {
		return nil
	}
	size := headerSize + int64(len(b.Data))
	if err := g.reserveRoom(place(g.log, end, size) + size + reserve(g.log)); err != nil {
		g.finish(b, err) // an error from StoreLogs would depose the leader
		return nil
	}
	return b
}

// launch notes that Raft has made an entry that was asked for.
func (g *Group) launch(f flight) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if f.term == g.leadTerm.Load() {
		g.asked = max(g.asked-1, 0)
	}
	if f.batch != nil {
		g.flights = append(g.flights, f)
	}
	g.wakeProposer()
}

// takeFlights removes the flights that match, which it calls with mu held. The caller finishes them.
func (g *Group) takeFlights(match func(flight) bool) (taken []flight) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.flights = slices.DeleteFunc(g.flights, func(f flight) bool {
		if !match(f) {
			return false
		}
		taken = append(taken, f)
		return true
	})
	g.wakeProposer()
	return taken
}

func (g *Group) finish(b *pending.Batch, err error) {
	g.mu.Lock()
	g.queue.Release(b)
	g.finished++
	g.mu.Unlock()
	b.Finish(err)
	g.mu.Lock()
	g.wakeProposer()
	g.mu.Unlock()
}

// abandonFlights gives up on learning the outcome of the flights that match.
func (g *Group) abandonFlights(cause error, match func(flight) bool) {
	for _, f := range g.takeFlights(match) {
		// The cause is not wrapped: every other sentinel means "not stored".
		g.finish(f.batch, fmt.Errorf("%w: %s", ErrUnknownOutcome, cause.Error()))
	}
}

// refuseWaiting fails the writes that have not reached the log, for as long as
// the condition holds. It is called with mu held.
func (g *Group) refuseWaiting(cause error, while func() bool) {
	for {
		g.mu.Lock()
		var b *pending.Batch
		if while() {
			b = g.queue.Take()
		}
		g.mu.Unlock()
		if b == nil {
			return
		}
		g.finish(b, cause)
	}
}

// stallTicks is how many times in a WriteTimeout the writes' progress is looked at.
const stallTicks = 4

type stallWatch struct {
	finished uint64
	ticks    int // with writes waiting and none finished
}

// checkStall gives the waiting writes an outcome when none has had one for
// WriteTimeout. A leader keeps its lease while its followers answer heartbeats,
// even if their disks, or its own, take nothing.
func (g *Group) checkStall(w *stallWatch) {
	g.mu.Lock()
	if w.ticks++; g.queue.Bytes() == 0 || g.finished != w.finished {
		*w = stallWatch{finished: g.finished}
	}
	waiting := g.queue.Len()
	g.mu.Unlock()
	if w.ticks <= stallTicks {
		return
	}
	cause := fmt.Errorf("no majority has stored anything for %v", g.opts.WriteTimeout)
	g.opts.Logger.Warn("writes are stuck", "error", cause)
	g.refuseWaiting(fmt.Errorf("%w: %w", pending.ErrBusy, cause), func() bool { waiting--; return waiting >= 0 })
	g.abandonFlights(cause, func(flight) bool { return true })
	w.ticks = 0
}
