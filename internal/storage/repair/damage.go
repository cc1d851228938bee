package repair

import (
	"context"
	"fmt"
	"slices"
	"sort"
	"strings"
	"sync/atomic"

	"dlnode/cq"
)

// Damage is a stretch of this node's log that is damaged, and that no other
// replica has supplied. The node keeps asking. Reading a message in it is ErrCorrupt.
type Damage struct {
	From, To int64
	// Everywhere says that every other replica has answered, and none has a sound copy.
	Everywhere bool
	// Messages are those that cannot be read. The list ends after 1,000 runs.
	Messages []MessageRun
}

// MessageRun is the messages of one queue from one offset up to another.
type MessageRun struct {
	Topic    string
	QueueID  int32
	From, To int64
}

// String names the first and the last offset.
func (r MessageRun) String() string {
	if r.To == r.From+1 {
		return fmt.Sprintf("%s/%d offset %d", r.Topic, r.QueueID, r.From)
	}
	return fmt.Sprintf("%s/%d offsets %d-%d", r.Topic, r.QueueID, r.From, r.To-1)
}

// Counts are what a node has put right since it was opened.
type Counts struct {
	// Frames are the Raft entries or classic records that were overwritten, and Bytes their size.
	Frames, Bytes int64
	// Files counts the other repairs to files, and Rebuilds those of the queues and the index.
	Files, Rebuilds int64
}

// Counts never waits.
func (s *Service) Counts() (c Counts) {
	c.Frames, c.Bytes = s.mender.Repaired()
	c.Files, c.Rebuilds = s.state.Repairs()
	c.Files += s.files.Load()
	return c
}

// Damage returns what the last attempt could not repair. It never waits.
func (s *Service) Damage() (all []Damage) {
	if report := s.report.damage.Load(); report != nil {
		for _, d := range *report {
			d.Messages = slices.Clone(d.Messages)
			all = append(all, d)
		}
	}
	return all
}

const (
	maxDamages, maxRuns = 100, 1000
	// In a hole up to this size each message is tried: an entry may be lost while most of its records are not.
	maxTriedHole = 32 << 20
)

// queues tells which messages lie where in the log.
type queues interface {
	Queues() []cq.ID
	Offsets(id cq.ID) (minOffset, maxOffset int64)
	Units(id cq.ID, offset int64, units []cq.Unit) (n int, err error)
}

// reporter finds and logs the messages that lie in holes. One goroutine updates it; any may load damage.
type reporter struct {
	cfg    *Config
	mender *mender
	queues queues

	damage atomic.Pointer[[]Damage]
	// damage is up to date while the holes, and the counts of repaired frames and of rebuilds, stay as these.
	holes    []hole
	progress [2]int64
	logged   map[string]bool
}

func (r *reporter) update(ctx context.Context, counts Counts) {
	holes := r.mender.Holes()
	progress := [2]int64{counts.Frames, counts.Rebuilds}
	if slices.Equal(holes, r.holes) && progress == r.progress {
		return
	}
	r.holes, r.progress = holes, progress
	var report []Damage
	logged, runs := map[string]bool{}, 0
	for _, h := range holes[:min(len(holes), maxDamages)] {
		d := Damage{From: h.From, To: h.To, Everywhere: h.Everywhere, Messages: r.messagesIn(ctx, h, maxRuns-runs)}
		report, runs = append(report, d), runs+len(d.Messages)
		key := fmt.Sprint(d)
		if logged[key] = true; r.logged[key] || ctx.Err() != nil {
			continue
		}
		var names []string
		for _, run := range d.Messages {
			names = append(names, run.String())
		}
		say, text := r.cfg.Logger.Warn, "the log is damaged, and no replica with a sound copy can be reached"
		if d.Everywhere {
			say, text = r.cfg.Logger.Error, "the log is damaged, and there is no sound copy"
		}
		say(text, "from", d.From, "to", d.To, "messages", strings.Join(names, ", "))
	}
	r.logged = logged
	r.damage.Store(&report)
}

func (r *reporter) messagesIn(ctx context.Context, h hole, limit int) (runs []MessageRun) {
	add := func(id cq.ID, offset int64) {
		if n := len(runs); n > 0 && runs[n-1] == (MessageRun{id.Topic, id.Queue, runs[n-1].From, offset}) {
			runs[n-1].To++
		} else if n < limit {
			runs = append(runs, MessageRun{id.Topic, id.Queue, offset, offset + 1})
		}
	}
	if h.From >= r.mender.opts.Applied() { // no queue has them, so only they themselves can tell
		for _, rec := range r.mender.DamagedRecords(ctx, h) {
			if topic, _ := rec.Tail(); rec.Queued() && r.cfg.CheckTopic(string(topic)) == nil {
				add(cq.ID{Topic: string(topic), Queue: rec.QueueID()}, rec.QueueOffset())
			}
		}
		return runs
	}
	units := make([]cq.Unit, 256)
	for _, id := range r.queues.Queues() {
		first, end := r.queues.Offsets(id)
		offset := first + int64(sort.Search(int(end-first), func(i int) bool {
			n, _ := r.queues.Units(id, first+int64(i), units[:1])
			return n == 1 && units[0].Pos >= h.From
		}))
		for more := true; more && len(runs) < limit && ctx.Err() == nil; {
			n, _ := r.queues.Units(id, offset, units)
			more = n > 0
			for _, unit := range units[:n] {
				if more = unit.Pos < h.To; !more {
					break
				}
				if h.To-h.From > maxTriedHole || !r.cfg.Readable(id, offset, unit) {
					add(id, offset)
				}
				offset++
			}
		}
	}
	return runs
}
