package deferred

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"dlnode/cq"
	"dlnode/internal/base/record"
	"dlnode/internal/base/wire"
)

// replica is a log in memory, with its queues and its machines.
type replica struct {
	*Survey
	limits limits
	log    []record.Record // a record's position is its index
	start  int
	units  map[cq.ID][]cq.Unit
	shown  map[cq.ID]int64 // the end of each queue, as far as the log is applied
	unread int             // how many more units may be read
}

func newReplica(l limits) *replica {
	r := &replica{limits: l, units: map[cq.ID][]cq.Unit{}, shown: map[cq.ID]int64{}, unread: math.MaxInt}
	r.Survey = newSurvey(r, l)
	return r
}

func (r *replica) Offsets(id cq.ID) (first, end int64) {
	i, _ := slices.BinarySearchFunc(r.units[id], r.start, func(u cq.Unit, pos int) int { return int(u.Pos) - pos })
	return int64(i), r.shown[id]
}

func (r *replica) Read(id cq.ID, offset int64, units []cq.Unit) (int, error) {
	n := copy(units, r.units[id][offset:r.shown[id]])
	if r.unread -= n; r.unread < 0 {
		return 0, fmt.Errorf("too many units were read")
	}
	return n, nil
}

func (r *replica) append(f record.Fields) record.Record {
	rec, id := record.Record(record.Append(nil, &f)), cq.ID{Topic: f.Topic}
	rec.Stamp(int64(len(r.units[id])), int64(len(r.log)), 1000+int64(len(r.log)))
	if r.log = append(r.log, rec); rec.Queued() {
		r.units[id] = append(r.units[id], cq.Unit{Pos: rec.Pos(), TagCode: Due(rec)})
		r.shown[id]++
	}
	r.Apply(rec)
	return rec
}

func (r *replica) rebuild() {
	r.Survey = newSurvey(r, r.limits)
	for id := range r.shown {
		r.shown[id], _ = r.Offsets(id)
	}
	for _, rec := range r.log[r.start:] {
		if topic, _ := rec.Tail(); rec.Queued() {
			r.shown[cq.ID{Topic: string(topic)}]++
		}
		r.Apply(rec)
	}
}

func (r *replica) snapshot() []byte {
	b, _ := r.Timers.Snapshot(nil, r.view.LockView())
	b, _ = r.Transactions.Snapshot(b, r.view.LockView())
	return b
}

func (r *replica) restore(snapshot []byte) bool {
	r.Survey = newSurvey(r, r.limits)
	from, v := wire.NewReader(snapshot), r.view.LockView()
	return errors.Join(r.Timers.Restore(from, v), r.Transactions.Restore(from, v), from.Err()) == nil
}

func (r *replica) restart() bool {
	saved := r.snapshot()
	return !r.restore(saved[:len(saved)-1]) && r.restore(saved)
}

func properties(pairs ...any) (text string) {
	for pair := range slices.Chunk(pairs, 2) {
		text += fmt.Sprint(pair[0]) + record.NameEnd + fmt.Sprint(pair[1]) + record.ValueEnd
	}
	return text
}

func (r *replica) putTimer(due int64) record.Record {
	return r.append(record.Fields{Topic: TimerTopic, Properties: properties(DueTime, due)})
}

// deliver does what the log's writer does with a delivery.
func (r *replica) deliver(t Timer) bool {
	delivery := record.Fields{Topic: "T", Properties: t.Before("")}
	admitted := r.Timers.Admit(record.Append(nil, &delivery), int64(len(r.log)), r.view.LockView()) == 0
	if admitted {
		r.append(delivery)
	}
	return admitted
}

// The clock goes anywhere, and rounds of deliveries reach the log late, in part, twice or between each other's.
func TestTimersAgainstASet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r, waiting := newReplica(limits{chunkTimers: 4, soonTimers: 2}), map[int64]record.Record{}
		var rounds [][]Timer
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				for _, due := range rapid.SliceOfN(rapid.Int64Range(1, 12), 1, 6).Draw(t, "due") {
					rec := r.putTimer(due)
					waiting[rec.QueueOffset()] = rec
				}
			},
			"plan": func(t *rapid.T) {
				now := rapid.Int64Range(0, 13).Draw(t, "now")
				round, next, err := r.Timers.Due(now, 5)
				want := slices.SortedFunc(maps.Values(waiting), func(a, b record.Record) int {
					return key{Due(a), a.QueueOffset()}.compare(key{Due(b), b.QueueOffset()})
				})
				for i, timer := range round {
					if i >= len(want) || timer.Offset != want[i].QueueOffset() || timer.Pos != want[i].Pos() || timer.Due > now {
						t.Fatalf("timer %d of the round is %+v", i, timer)
					}
				}
				if rest := want[len(round):]; err != nil || len(rest) > 0 && (next > Due(rest[0]) || len(round) == 0 && Due(rest[0]) <= now) {
					t.Fatalf("%d are due and the next at %d, with %d more waiting, %v", len(round), next, len(rest), err)
				}
				if rapid.Bool().Draw(t, "at once") {
					for _, timer := range round {
						if delete(waiting, timer.Offset); !r.deliver(timer) {
							t.Fatalf("a fresh delivery is void: %+v", timer)
						}
					}
				}
				rounds = append(rounds, round)
			},
			"stamp late": func(t *rapid.T) {
				if len(rounds) == 0 {
					t.Skip()
				}
				for _, timer := range rapid.SampledFrom(rounds[max(len(rounds)-3, 0):]).Draw(t, "round") {
					if rapid.IntRange(0, 3).Draw(t, "lost") < 3 && r.deliver(timer) {
						if waiting[timer.Offset] == nil {
							t.Fatalf("delivered again: %+v", timer)
						}
						delete(waiting, timer.Offset)
					}
				}
			},
			"trim": func(t *rapid.T) {
				held, _ := r.Timers.Oldest(r.view.LockView())
				r.start = rapid.IntRange(r.start, int(min(held, int64(len(r.log))))).Draw(t, "start")
			},
			"rebuild": func(*rapid.T) { r.rebuild() },
			"restart": func(t *rapid.T) {
				if !r.restart() {
					t.Fatal("a checkpoint is misjudged")
				}
			},
			"": func(t *rapid.T) {
				oldest := int64(math.MaxInt64)
				for _, rec := range waiting {
					oldest = min(oldest, rec.Pos())
				}
				if held, err := r.Timers.Oldest(r.view.LockView()); err != nil || held != oldest || r.Timers.Pending() != int64(len(waiting)) {
					t.Fatalf("%d wait from pos %d, want %d from %d, %v", r.Timers.Pending(), held, len(waiting), oldest, err)
				}
				for offset, unit := range r.units[Timers] {
					if int(unit.Pos) >= r.start && r.Timers.progress.delivered(key{unit.TagCode, int64(offset)}) != (waiting[int64(offset)] == nil) {
						t.Fatalf("the progress %+v is wrong about offset %d", r.Timers.progress, offset)
					}
				}
			},
		})
	})
}

// The second round counted on a timer that the first never saw, so no part of it may follow the first.
func TestRoundsDoNotMix(t *testing.T) {
	r := newReplica(defaultLimits)
	r.putTimer(2)
	r.putTimer(3)
	first, _, _ := r.Timers.Due(9, 9)
	r.putTimer(1)
	second, _, _ := r.Timers.Due(9, 9)
	if !r.deliver(first[0]) || slices.ContainsFunc(second, r.deliver) {
		t.Errorf("the rounds %v and %v were mixed", first, second)
	}
}

// This is a million timers at a sixty-fourth of the size.
func TestTimersTakeBoundedRoom(t *testing.T) {
	scaled := limits{chunkTimers: defaultLimits.chunkTimers / 64, soonTimers: defaultLimits.soonTimers / 64}
	const count = 1_000_000 / 64
	random := rand.New(rand.NewPCG(1, 2))
	for name, due := range map[string]func(i int64) int64{
		"at random": func(int64) int64 { return 1 + random.Int64N(259_200_000) },
		"at once":   func(int64) int64 { return 1000 },
		"backwards": func(i int64) int64 { return count - i },
	} {
		r := newReplica(scaled)
		for i := range int64(count) {
			r.putTimer(due(i))
		}
		r.unread = 70 * count
		for delivered, last := 0, int64(0); delivered < count; {
			round, _, err := r.Timers.Due(math.MaxInt64-1, 32)
			if s := &r.Timers.schedule; err != nil || len(round) == 0 || cap(s.soon) > 3*scaled.soonTimers || len(s.chunks) > 245 || len(r.snapshot()) > 30 {
				t.Fatalf("%s, after %d: room for %d timers and %d chunks, a checkpoint of %d bytes, %v", name, delivered, cap(s.soon), len(s.chunks), len(r.snapshot()), err)
			}
			for _, timer := range round {
				if timer.Due < last || !r.deliver(timer) {
					t.Fatalf("%s: %+v is out of turn", name, timer)
				}
				delivered, last = delivered+1, timer.Due
			}
		}
	}
}

// java, half, commit and op make records as the Java broker does.
func java(name, topic string, more ...any) record.Fields {
	return record.Fields{Topic: topic, Body: []byte(name), BornTime: 5, Properties: properties(append([]any{
		"UNIQ_KEY", name, RealTopic, "T", RealQueue, 0, Group, "p"}, more...)...)}
}

func (r *replica) half(name string, more ...any) record.Record {
	return r.append(java(name, HalfTopic, more...))
}

func (r *replica) commit(name string, of record.Record) {
	f := java(name, "T")
	f.SysFlag, f.PreparedPos = record.Committed, of.Pos()
	r.append(f)
}

func (r *replica) op(format string, args ...any) {
	r.append(record.Fields{Topic: OpTopic, Properties: properties("TAGS", DecidedTag), Body: fmt.Appendf(nil, format, args...)})
}

// The steps are a check, a copy made during the immunity, a commit of the first half or of the latest,
// the op for that, and a restart of dlnode. Every order of up to five is tried.
func TestCommitSettlesWhateverJavaWritesAroundIt(t *testing.T) {
	var try func(steps string)
	try = func(steps string) {
		r := newReplica(defaultLimits)
		r.half("other")
		first := r.half("it")
		latest, committed := first, record.Record(nil)
		for _, step := range steps {
			switch step {
			case 'k':
				latest = r.half("it", CheckTimes, 1)
			case 'i':
				latest = r.half("it", FirstOffset, first.QueueOffset())
			case 'f', 'l':
				committed = map[rune]record.Record{'f': first, 'l': latest}[step]
				r.commit("it", committed)
			case 'o':
				if committed != nil {
					r.op("%d,", committed.QueueOffset())
				}
			case 'r':
				if !r.restart() {
					t.Fatalf("after %s the state does not come back", steps)
				}
			}
		}
		want := map[bool]int{true: 2, false: 1}[committed == nil]
		if open, count := r.Transactions.List(0, 9); count != want || open[0].Offset != 0 {
			t.Fatalf("after %s, %+v are open: want %d", steps, open, want)
		}
		for _, step := range "kiflor" {
			if len(steps) < 5 {
				try(steps + string(step))
			}
		}
	}
	try("")
}

func TestCommitWithoutAnOpOutlastsThoseWithOne(t *testing.T) {
	const maxCommits = 4
	r := newReplica(limits{javaCommits: maxCommits})
	r.commit("no op", r.half("no op"))
	for i := range 20 {
		half := r.half(fmt.Sprint(i))
		r.commit(fmt.Sprint(i), half)
		r.op("%d", half.QueueOffset())
	}
	r.half("no op", CheckTimes, 1)
	r.commit("began before the log", r.log[0])
	r.half("began before the log", CheckTimes, 3)
	waits := r.half("began before the log, and waits", CheckTimes, 3)
	if open, _ := r.Transactions.List(0, 9); len(open) != 1 || open[0].Pos != waits.Pos() || len(r.Transactions.open.java.withOp) > maxCommits {
		t.Errorf("%+v are open, and the commits are %+v", open, r.Transactions.open.java)
	}
}

func TestJavasRecordsSettleTransactions(t *testing.T) {
	r := newReplica(defaultLimits)
	half, commit, op := r.half, r.commit, r.op
	half("open")
	op("%d", half("rolled back by 4.9").QueueOffset())
	op("%d,%d,999,", half("rolled back by 5").QueueOffset(), half("and another").QueueOffset())
	commit("committed without an op", half("committed without an op"))
	half("checked")
	half("checked", CheckTimes, 1)
	half("checked", CheckTimes, 2)
	half("immune", FirstOffset, half("immune").QueueOffset())
	first := half("committed late")
	half("committed late", CheckTimes, 1)
	commit("committed late", first)
	op("%d", first.QueueOffset())
	half("discarded", CheckTimes, 15)
	r.append(java("discarded", DiscardTopic, CheckTimes, 15))
	half("twin")
	commit("twin", half("twin"))
	commit("expired", r.log[0]) // from a log that began elsewhere
	r.append(record.Fields{Topic: HalfTopic, Body: []byte("not a half")})

	for _, change := range []func(){func() {}, func() { r.restart() }, r.rebuild} {
		change()
		open, count := r.Transactions.List(0, 99)
		var got []string
		for _, t := range open {
			got = append(got, fmt.Sprintf("%s:%d", r.log[t.Pos].Body(), t.Checks))
		}
		if text := strings.Join(got, " "); text != "open:0 checked:2 immune:0 twin:0" || count != len(open) {
			t.Errorf("%d are open: %s", count, text)
		}
	}
}

func TestClosedTransactionsTakeBoundedRoom(t *testing.T) {
	r := newReplica(defaultLimits)
	half := record.Fields{Topic: HalfTopic, Properties: properties(RealTopic, "T", Group, "p")}
	r.append(half) // which stays open
	for range 1000 {
		rec := r.append(half)
		r.append(record.Fields{Topic: "T", PreparedPos: rec.Pos(), Properties: Mark{Kind: Outcome, Offset: rec.QueueOffset()}.Before("")})
	}
	if open, _ := r.Transactions.List(0, 9); len(open) != 1 || cap(r.Transactions.open.list) > 8 {
		t.Errorf("%d are open, in room for %d", len(open), cap(r.Transactions.open.list))
	}
}
