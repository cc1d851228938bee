package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"

	"dlnode/cq"
	"dlnode/internal/storage/repair"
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

// Repairs counts what a node has put right since it was opened.
type Repairs struct {
	// Frames are the Raft entries or classic records that were overwritten, and Bytes their size.
	Frames, Bytes int64
	// Files counts the other repairs to files, and Rebuilds those of the queues and the index.
	Files, Rebuilds int64
}

const (
	maxDamages, maxRuns = 100, 1000
	// In a hole up to this size each message is tried: an entry may be lost while most of its records are not.
	maxTriedHole = 32 << 20

	heldProblem = "the end of this node's log is damaged, and it takes no part until another replica has supplied it"
)

// addDamage completes a status.
func (s *Store) addDamage(st *Status) {
	st.Repairs.Frames, st.Repairs.Bytes = s.mending.Repaired()
	st.Repairs.Files, st.Repairs.Rebuilds = s.fsm.Repairs()
	st.Repairs.Files += s.mending.files.Load()
	if report := s.mending.report.Load(); report != nil {
		for _, d := range *report {
			d.Messages = slices.Clone(d.Messages)
			st.Damage = append(st.Damage, d)
		}
	}
	if s.log.Held() {
		st.Problem = heldProblem
	}
}

func (s *Store) repairInfo(info map[string]string) {
	var st Status
	s.addDamage(&st)
	var bytes, messages int64
	for _, d := range st.Damage {
		bytes += d.To - d.From
		for _, run := range d.Messages {
			messages += run.To - run.From
		}
	}
	for key, n := range map[string]int64{
		"repairedFrames": st.Repairs.Frames, "repairedBytes": st.Repairs.Bytes, "repairedFiles": st.Repairs.Files,
		"rebuilds": st.Repairs.Rebuilds, "damagedBytes": bytes, "damagedMessages": messages,
	} {
		info[key] = strconv.FormatInt(n, 10)
	}
}

// reporter says which messages the holes hold, whenever that may have changed.
type reporter struct {
	holes  []repair.Hole
	state  [2]int64
	logged map[string]bool
}

func (r *reporter) update(s *Store) {
	holes := s.mending.Holes()
	frames, _ := s.mending.Repaired()
	_, rebuilds := s.fsm.Repairs()
	state := [2]int64{frames, rebuilds}
	if slices.Equal(holes, r.holes) && state == r.state {
		return
	}
	r.holes, r.state = holes, state
	var report []Damage
	logged, runs := map[string]bool{}, 0
	for _, h := range holes[:min(len(holes), maxDamages)] {
		d := Damage{From: h.From, To: h.To, Everywhere: h.Everywhere, Messages: s.messagesIn(h, maxRuns-runs)}
		report, runs = append(report, d), runs+len(d.Messages)
		key := fmt.Sprint(d)
		if logged[key] = true; r.logged[key] || s.ctx.Err() != nil {
			continue
		}
		var names []string
		for _, run := range d.Messages {
			names = append(names, run.String())
		}
		say, text := s.opts.Logger.Warn, "the log is damaged, and no replica with a sound copy can be reached"
		if d.Everywhere {
			say, text = s.opts.Logger.Error, "the log is damaged, and there is no sound copy"
		}
		say(text, "from", d.From, "to", d.To, "messages", strings.Join(names, ", "))
	}
	r.logged = logged
	s.mending.report.Store(&report)
}

func (s *Store) messagesIn(h repair.Hole, limit int) (runs []MessageRun) {
	add := func(id cq.ID, offset int64) {
		if n := len(runs); n > 0 && runs[n-1] == (MessageRun{id.Topic, id.Queue, runs[n-1].From, offset}) {
			runs[n-1].To++
		} else if n < limit {
			runs = append(runs, MessageRun{id.Topic, id.Queue, offset, offset + 1})
		}
	}
	if h.From >= s.fsm.Applied() { // no queue has them, so only they themselves can tell
		for _, r := range s.mending.Wrecks(s.ctx, h) {
			if topic, _ := r.Tail(); r.Queued() && CheckTopic(string(topic)) == nil {
				add(cq.ID{Topic: string(topic), Queue: r.QueueID()}, r.QueueOffset())
			}
		}
		return runs
	}
	units := make([]cq.Unit, 256)
	for _, id := range s.fsm.Queues() {
		first, end := s.fsm.Offsets(id)
		offset := first + int64(sort.Search(int(end-first), func(i int) bool {
			n, _ := s.fsm.Units(id, first+int64(i), units[:1])
			return n == 1 && units[0].Pos >= h.From
		}))
		for more := true; more && len(runs) < limit && s.ctx.Err() == nil; {
			n, _ := s.fsm.Units(id, offset, units)
			more = n > 0
			for _, unit := range units[:n] {
				if more = unit.Pos < h.To; !more {
					break
				}
				if h.To-h.From > maxTriedHole {
					add(id, offset)
				} else if _, _, err := s.tryUnit(nil, id, offset, unit); err != nil {
					add(id, offset)
				}
				offset++
			}
		}
	}
	return runs
}

// maxDigest is the most that one Digest covers, in bytes.
const maxDigest = 64 << 20

// Digest returns the SHA-256 of the committed log from one position up to
// another, as the disk itself has it. Damage in it is repaired first, and is
// ErrCorrupt if it cannot be. A stretch outside the log is ErrNotFound.
func (s *Store) Digest(ctx context.Context, from, to int64) ([]byte, error) {
	if from > to || to-from > maxDigest {
		return nil, fmt.Errorf("%w digest of pos %d to %d: want at most %d bytes", ErrInvalid, from, to, maxDigest)
	}
	outside := fmt.Errorf("pos %d to %d are not all in the committed log: %w", from, to, ErrNotFound)
	if from < s.log.Start() || to > s.fsm.Applied() {
		return nil, outside
	}
	sum, err := s.digest(ctx, from, to)
	if from < s.log.Start() {
		return nil, outside
	}
	return sum, err
}

func (s *Store) digest(ctx context.Context, from, to int64) ([]byte, error) {
	if err := s.log.Sync(to); err != nil {
		return nil, err
	}
	if from < to {
		if _, err := s.mending.Cover(ctx, from, to, repair.Walk{Stored: true}); err != nil {
			return nil, err
		}
	}
	for _, h := range s.mending.Holes() {
		if h.From < to && h.To > from {
			s.suspect(h.From, h.To) // so that it is reported
			return nil, h.Err()
		}
	}
	sum, buf := sha256.New(), make([]byte, min(to-from, 1<<20))
	for from < to {
		p := buf[:min(int64(len(buf)), to-from, s.log.Room(from))]
		if err := s.log.ReadStored(p, from, false); err != nil {
			return nil, err
		}
		sum.Write(p)
		from += int64(len(p))
	}
	return sum.Sum(nil), nil
}
