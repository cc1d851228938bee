package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
	"dlnode/internal/storage/deferred"
	"dlnode/internal/storage/move"
)

// moveTo approves every plan. It requires the source to stay as it is, times included.
func moveTo(t *testing.T, o Options, job move.Job) (*move.Plan, error) {
	t.Helper()
	look := func() map[string]string {
		files := testutil.Tree(t, job.From)
		testutil.Must(t, filepath.Walk(job.From, func(path string, info fs.FileInfo, err error) error {
			if err == nil {
				files[path] = info.ModTime().String()
			}
			return err
		}))
		return files
	}
	before, quiet := look(), func(_, _ int64) {}
	job.Reading, job.Writing, job.Approve = quiet, quiet, func(*move.Plan) bool { return true }
	plan, err := Move(ctx, o, job)
	if !maps.Equal(look(), before) {
		t.Error("the source has changed")
	}
	return plan, err
}

// moved returns nodes whose last member has been made from a source.
func moved(t *testing.T, size int, job move.Job) (*nodes, *move.Plan) {
	t.Helper()
	ns := newNodes(t, size, func() Options { return small(t.TempDir()) })
	o := ns.opts[max(size-1, 0)]
	plan, err := moveTo(t, o, job)
	testutil.Must(t, err)
	_, err = Verify(ctx, o.Dir)
	testutil.Must(t, err)
	return ns, plan
}

// unplaced returns a topic's first queue without what a move changes.
func unplaced(t *testing.T, s *Store, topic string) (all []Message) {
	t.Helper()
	for offset, end := s.Offsets(topic, 0); offset < end; {
		res, err := s.Get(GetRequest{Topic: topic, Offset: offset, MaxCount: 100})
		testutil.Must(t, err)
		messages, err := res.Records.Messages()
		testutil.Must(t, err)
		for _, m := range messages {
			m.Pos = 0
			all = append(all, m)
		}
		offset = res.NextOffset
	}
	return all
}

func expectBodies(t *testing.T, s *Store, topic string, want ...string) {
	t.Helper()
	var got []string
	for _, m := range unplaced(t, s, topic) {
		got = append(got, strings.TrimSpace(string(m.Body)))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("%s holds %q, want %q", topic, got, want)
	}
}

// asDLedger frames the log as DLedger does, from a segment on. It returns where each entry starts.
func (j *javaFiles) asDLedger(divided int) (entries []int) {
	be, old, places := binary.BigEndian, j.log[divided:], map[uint64]uint64{}
	j.log = slices.Clone(j.log[:divided])
	for len(old) > 0 {
		size := int(record.Size(old))
		r := record.Record(slices.Clone(old[:size]))
		if old = old[size:]; record.IsBlank(r) {
			continue
		}
		if room := 8192 - len(j.log)%8192; size+56 > room {
			j.log = append(be.AppendUint64(j.log, 0xFFFFFFFF<<32|uint64(room)), make([]byte, room-8)...)
		}
		pos := len(j.log)
		places[uint64(r.Pos())] = uint64(pos + 48)
		r.Stamp(r.QueueOffset(), int64(pos+48), r.StoreTime())
		for _, field := range []int{1<<32 | (48 + size), len(entries), 2, pos, 0, size} {
			j.log = be.AppendUint64(j.log, uint64(field))
		}
		j.log, entries = append(j.log, r...), append(entries, pos)
	}
	for name, content := range j.files {
		for units, at := []byte(content), 0; strings.HasPrefix(name, "consumequeue/") && at < len(units); at += 20 {
			if pos, ok := places[be.Uint64(units[at:])]; ok {
				be.PutUint64(units[at:], pos)
			}
			j.files[name] = string(units)
		}
	}
	j.files["dledger-n1/checkpoint"] = fmt.Sprintf("endIndex=0\ncommittedIndex=%d\n", len(entries)-3)
	return entries
}

// stored writes the files, with the segments from divided on where DLedger has them.
func (j *javaFiles) stored(t *testing.T, divided int) string {
	dir := t.TempDir()
	j.write(t, dir)
	for pos := divided; pos < len(j.log); pos += 8192 {
		name, data := disk.PosName(int64(pos)), filepath.Join(dir, "dledger-n1", "data")
		testutil.Must(t, errors.Join(disk.MkdirAll(data), os.Rename(filepath.Join(dir, "commitlog", name), filepath.Join(data, name))))
	}
	return dir
}

func TestJavaStoreOfEachKindMovesIntoEachMode(t *testing.T) {
	t.Parallel()
	for kind, divided := range map[string]int{move.JavaClassic: 1 << 30, move.JavaDLedger: 8192, move.JavaMixed: 16384} {
		j := javaStore()
		const timer = "REAL_TOPIC\x01Timed\x02REAL_QID\x010\x02TIMER_OUT_MS\x015000"
		for i, topic := range []string{javaTimerTopic, javaTimerTopic, "Timed"} {
			j.add(topic, "xyx"[i:i+1], timer)
		}
		if kind != move.JavaClassic {
			j.asDLedger(divided)
		}
		from := j.stored(t, divided)
		for mode, size := range modes {
			t.Run(kind+" into "+mode, func(t *testing.T) {
				t.Parallel()
				ns, plan := moved(t, size, move.Job{From: from})
				if plan.Source != kind || len(plan.Losses) > 0 || plan.Messages != 36 || plan.Delayed != 2 || plan.Timers != 1 {
					t.Errorf("the plan is %+v", plan)
				}
				s := ns.open()
				expectAdopted(t, s)
				testutil.Eventually(t, "no timer waits", func() bool { return s.machines.Timers.Pending() == 0 })
				for _, s := range ns.settled() {
					expectAdopted(t, s)
					expectBodies(t, s, "Timed", "x", "y")
				}
			})
		}
	}
}

func TestStoreMovesFromModeToModeWithAllThatWaits(t *testing.T) {
	t.Parallel()
	ns := newNodes(t, 1, func() Options { return small(t.TempDir()) })
	s := ns.open()
	put := func(m Message, properties ...string) Transaction {
		for pair := range slices.Chunk(properties, 2) {
			m.Properties = m.Properties.With(pair[0], pair[1])
		}
		r, err := s.Put(ctx, &m)
		testutil.Must(t, err)
		return Transaction{"p", r.Pos, r.QueueOffset}
	}
	half := func(body string, more ...string) Transaction {
		return put(Message{Topic: "Paid", Body: []byte(body), Half: true}, append(more, "PGROUP", "p", "UNIQ_KEY", body)...)
	}
	put(Message{Topic: "Quiet"})
	fill(t, s, 0, 60)
	testutil.Must(t, s.fsm.Trim(8192, s.mode.Trim))
	put(Message{Topic: "Again", Body: []byte("old")})
	_, err := s.CleanUnusedTopics(ctx, func(topic string) bool { return topic != "Again" })
	put(Message{Topic: "Again", Body: []byte("new")})
	testutil.Must(t, errors.Join(err, s.EndTransaction(ctx, half("committed"), true), s.EndTransaction(ctx, half("rolled back"), false)))
	stale := half("open", deferred.Repeats, fmt.Sprint(half("open").Pos))
	put(Message{Topic: "Timed", Body: []byte("far"), DeliverAt: time.Now().Add(time.Hour)})
	put(Message{Topic: "Timed", Body: []byte("fired"), DeliverAt: time.Now().Add(200 * time.Millisecond)})
	put(Message{Topic: "Timed", Body: []byte("level 1")}, "DELAY", "1")
	put(Message{Topic: "Timed", Body: []byte("level 18")}, "DELAY", "18")
	testutil.Eventually(t, "two are delivered", func() bool {
		_, end := s.Offsets("Timed", 0)
		return end == 2
	})
	testutil.Must(t, s.UpdateMeta(ctx, MetaChange{Table: "mine", Key: "k", Value: "v"}))
	want, oldEnd := unplaced(t, s, "T"), s.Status().MaxPos

	for i, size := range []int{0, 3, 0, 1} {
		ns.mustClose()
		if i == 0 { // as after a kill: the metadata is in the log alone
			testutil.Must(t, disk.Remove(filepath.Join(ns.opts[0].Dir, "state/checkpoint")))
		}
		var plan *move.Plan
		ns, plan = moved(t, size, move.Job{From: ns.opts[0].Dir, ForJava: i == 2})
		if plan.Delayed != 1 || plan.Timers != 1 || plan.Transactions != 2 || len(plan.Losses) > 0 {
			t.Fatalf("move %d: the plan is %+v", i, plan)
		}
		s = ns.open()
		testutil.Eventually(t, "the timer is the store's own", func() bool { return s.machines.Timers.Pending() == 1 })
		value, _ := s.Meta("mine", "k")
		if low, high := s.Offsets("Quiet", 0); low != 1 || high != 1 || value != "v" || !reflect.DeepEqual(unplaced(t, s, "T"), want) || want[0].QueueOffset == 0 {
			t.Fatalf("move %d: Quiet spans %d to %d, the value is %q, or T differs", i, low, high, value)
		}
		expectBodies(t, s, "Again", "new")
		expectBodies(t, s, "Timed", "fired", "level 1")
		if err := s.EndTransaction(ctx, stale, true); s.log.Start() < oldEnd || !errors.Is(err, ErrNoTransaction) && !errors.Is(err, ErrNotLeader) {
			t.Fatalf("move %d: the log starts at %d, and a commit by the old position gives %v", i, s.log.Start(), err)
		}
	}
	var asked []Transaction
	testutil.Must(t, s.CheckTransactions(ctx, CheckPolicy{Max: 9}, func(m *Message) bool {
		asked = append(asked, Transaction{"p", m.Pos, m.QueueOffset})
		return true
	}))
	if len(asked) != 1 {
		t.Fatalf("asked about %v: want the retry alone", asked)
	}
	testutil.Must(t, s.EndTransaction(ctx, asked[0], true))
	if _, open := s.machines.Transactions.List(0, 0); open > 0 {
		t.Errorf("%d are still open", open)
	}
	expectBodies(t, s, "Paid", "committed", "open")
}

func TestMoveNamesAllThatItLeavesOut(t *testing.T) {
	t.Parallel()
	j := javaStore()
	maps.Copy(j.files, map[string]string{
		"config/topics.json":             `{"topicConfigTable":{"T":{"attributes":{"reserve.time":"1"}},"C":{"attributes":{"cleanup.policy":"COMPACTION"}},"Wide":{"readQueueNums":2000}}}`,
		"config/subscriptionGroup.json":  `{"subscriptionGroupTable":{"g":{"groupRetryPolicy":{"exponentialRetryPolicy":{}}},"a b":{}}}`,
		"config/consumerOffset.json":     `{"offsetTable":{"T@g":{0:7},"T@ahead":{0:99},"Again@g":{0:2}}}`,
		"config/topicQueueMapping.json":  `{"topicQueueMappingInfoMap":{"S":{}}}`,
		"config/messageRequestMode.json": `{"messageRequestModeMap":{"T":{"g":{"mode":"POP"}}}}`,
		"config/rdb/CURRENT":             "",
		"batchconsumequeue/B/0/x":        "",
	})
	for _, topic := range []string{"B", "a+b", "%LMQ%x", revivePrefix + "c"} {
		j.add(topic, "", "")
	}
	high := j.add(ScheduleTopic, "", "")
	binary.BigEndian.PutUint32(j.log[high+12:], maxDelayLevels) // its queue
	j.add("Light", "kept", "INNER_MULTI_QUEUE_OFFSET\x010")
	ns, plan := moved(t, 0, move.Job{From: j.stored(t, 1<<30)})
	for _, want := range []string{"compacted", "2000 read", "static topic", "by POP", "RocksDB", "batch queues", `"a+b"`, "%LMQ%x", "used POP", "Light has", "delay level 65"} {
		if !strings.Contains(fmt.Sprint(plan.Losses), want) {
			t.Errorf("no loss has %q: %q", want, plan.Losses)
		}
	}
	for _, want := range []string{`topics: ["C" "T"]`, `groups: ["g"]`, `"a b"`, `["ahead/T/0" "g/Again/0"]`, `left out: ["Gone/0"]`} {
		if !strings.Contains(fmt.Sprint(plan.Notes), want) {
			t.Errorf("no note has %q: %q", want, plan.Notes)
		}
	}
	s := ns.open()
	expectAdopted(t, s)
	expectBodies(t, s, "Light", "kept")
	expectBodies(t, s, "B")
	if got := s.MetaTable("offsets"); got["ahead/T/0"] != `{"offset":40}` || got["g/Again/0"] != `{"offset":0}` {
		t.Errorf("the offsets are %v", got)
	}
}

func TestDLedgersTailIsCutOnlyWhereItWasNeverCommitted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		back, at int // the entry, counted from the end, and the byte in it that is changed
		lost     string
	}{
		"a torn record":        {1, 200, ""},
		"a torn header":        {1, 31, ""},
		"a tail that was cut":  {2, 15, ""},
		"a committed entry":    {3, 200, "was committed"},
		"an earlier segment's": {30, 200, "the log goes on"},
	} {
		j := javaStore()
		j.files["abort"], j.files["checkpoint"] = "", string(binary.BigEndian.AppendUint64(nil, 1))
		for range 32 {
			j.add("Tail", "", "")
		}
		entries := j.asDLedger(8192)
		j.log[entries[len(entries)-c.back]+c.at] ^= 0x40
		if c.back == 30 {
			delete(j.files, "abort")
		}
		ns, plan := moved(t, 0, move.Job{From: j.stored(t, 8192)})
		if _, end := ns.open().Offsets("Tail", 0); end != int64(32-c.back) || (len(plan.Losses) == 0) != (c.lost == "") || !strings.Contains(fmt.Sprint(plan.Losses), c.lost) {
			t.Errorf("%s: the queue ends at %d, and the losses are %q", name, end, plan.Losses)
		}
	}
}

func TestMoveRefusesAndLeavesNothing(t *testing.T) {
	t.Parallel()
	j := javaStore()
	j.add("Large", strings.Repeat("x", 5000), "")
	from, running, damaged := j.stored(t, 1<<30), mustOpen(t, small(t.TempDir())), mustOpen(t, small(t.TempDir()))
	fill(t, damaged, 0, 30)
	testutil.Must(t, damaged.Close())
	testutil.FlipBit(t, damaged.path("commitlog/"+disk.PosName(0)), 200)
	for want, change := range map[string]func(*Options, *move.Job){
		"has no segments":       func(_ *Options, job *move.Job) { job.From = t.TempDir() },
		"holds no segments":     func(_ *Options, job *move.Job) { job.FromLog = []string{t.TempDir()} },
		"is in use":             func(_ *Options, job *move.Job) { job.From = running.opts.Dir },
		"another replica":       func(_ *Options, job *move.Job) { job.From = damaged.opts.Dir },
		"is part of the source": func(o *Options, _ *move.Job) { o.Dir = filepath.Join(from, "new", "store") },
		"is not empty":          func(o *Options, _ *move.Job) { o.Dir = damaged.opts.Dir },
		"holds a log":           func(o *Options, _ *move.Job) { o.LogDirs = []string{damaged.path("commitlog")} },
		"needs segments of":     func(o *Options, _ *move.Job) { o.SegmentSize = 4096 },
	} {
		target := filepath.Join(t.TempDir(), "new")
		o, job := small(target), move.Job{From: from, Reading: func(_, _ int64) {}} // it must not get as far as Approve
		change(&o, &job)
		if _, err := Move(ctx, o, job); err == nil || !strings.Contains(err.Error(), want) || exists(target) {
			t.Errorf("got %v, want %s; or the target exists", err, want)
		}
	}
}

func TestLogsMoveBetweenDirectoriesOfTheirOwn(t *testing.T) {
	t.Parallel()
	j, apart := javaStore(), filepath.Join(t.TempDir(), "data")
	j.asDLedger(16384)
	from := j.stored(t, 16384)
	testutil.Must(t, os.Rename(filepath.Join(from, "dledger-n1", "data"), apart))
	o := small(t.TempDir())
	o.LogDirs = []string{filepath.Join(o.Dir, "log"), t.TempDir()}
	if plan, err := moveTo(t, small(t.TempDir()), move.Job{From: from}); err != nil || len(plan.Losses) == 0 {
		t.Errorf("without half of the log: %+v, %v", plan, err)
	}
	_, err := moveTo(t, o, move.Job{From: from, FromLog: []string{apart}})
	testutil.Must(t, err)
	expectAdopted(t, mustOpen(t, o))
}

func TestMembersThatWereImportedApartRefuseEachOther(t *testing.T) {
	t.Parallel()
	from := javaStore().stored(t, 1<<30)
	ns := newNodes(t, 2, func() Options { return small(t.TempDir()) })
	for i, o := range ns.opts {
		_, err := moveTo(t, o, move.Job{From: from})
		testutil.Must(t, err)
		ns.stores[i], err = Open(o)
		testutil.Must(t, err)
	}
	if a, b := groupOf(ns.stores[0]).UID(), groupOf(ns.stores[1]).UID(); a == "" || a == b {
		t.Errorf("their groups are %q and %q", a, b)
	}
}

func TestLogThatCannotBeReadIsNoTornTail(t *testing.T) {
	t.Parallel()
	killed := func() *javaFiles {
		j := javaStore()
		j.files["abort"], j.files["checkpoint"] = "", ""
		return j
	}
	first := killed()
	first.log = first.log[:16384]
	first.log[8192+4] ^= 0x40

	mixed := killed()
	mixed.asDLedger(16384)
	half := mixed.stored(t, 16384)
	testutil.Must(t, os.RemoveAll(filepath.Join(half, "dledger-n1", "data")))

	for want, from := range map[string]string{"not even its first record": first.stored(t, 1<<30), "give --from-log": half} {
		if plan, err := moveTo(t, small(t.TempDir()), move.Job{From: from}); err != nil || !strings.Contains(fmt.Sprint(plan.Losses), want) {
			t.Errorf("got %+v, %v: want the loss %q", plan, err, want)
		}
	}
}

func TestMembersStoreWithoutItsStateIsNotTakenForJavas(t *testing.T) {
	t.Parallel()
	ns := newNodes(t, 1, func() Options { return small(t.TempDir()) })
	fill(t, ns.open(), 0, 3)
	ns.mustClose()
	testutil.Must(t, os.RemoveAll(filepath.Join(ns.opts[0].Dir, "state")))
	if _, plan := moved(t, 0, move.Job{From: ns.opts[0].Dir}); plan.Source != move.Raft || plan.Messages != 3 {
		t.Errorf("the plan is %+v", plan)
	}
}

func TestExportKeepsItsMetadataWithoutItsState(t *testing.T) {
	t.Parallel()
	exported, _ := moved(t, 0, move.Job{From: javaStore().stored(t, 1<<30), ForJava: true})
	from := exported.opts[0].Dir
	testutil.Must(t, os.RemoveAll(filepath.Join(from, "state"))) // the Java broker has no use for it
	ns, _ := moved(t, 0, move.Job{From: from})
	expectAdopted(t, ns.open())
}

func TestDeliveryIntoADeletedTopicIsNotRepeatedAfterAMove(t *testing.T) {
	t.Parallel()
	s := mustOpen(t, small(t.TempDir()))
	_, err := s.Put(ctx, &Message{Topic: "Gone", Properties: Properties("").With("DELAY", "1")})
	testutil.Must(t, err)
	testutil.Eventually(t, "it is delivered", func() bool {
		_, end := s.Offsets("Gone", 0)
		return end == 1
	})
	_, err = s.CleanUnusedTopics(ctx, func(topic string) bool { return topic != "Gone" })
	testutil.Must(t, errors.Join(err, s.Close(), disk.Remove(s.path("state/checkpoint")))) // as after a kill
	if _, plan := moved(t, 0, move.Job{From: s.opts.Dir}); plan.Delayed != 0 {
		t.Errorf("%d wait again", plan.Delayed)
	}
}

func TestMoveThatIsOvertakenLeavesTheOthersLogAlone(t *testing.T) {
	t.Parallel()
	o, quiet := small(t.TempDir()), func(_, _ int64) {}
	o.LogDirs = []string{t.TempDir()}
	from := javaStore().stored(t, 1<<30)
	_, err := Move(ctx, o, move.Job{From: from, Reading: quiet, Writing: quiet, Approve: func(*move.Plan) bool {
		_, err := moveTo(t, o, move.Job{From: from})
		testutil.Must(t, err)
		return true
	}})
	if err == nil || !strings.Contains(err.Error(), "is not empty") {
		t.Fatalf("got %v", err)
	}
	expectAdopted(t, mustOpen(t, o))
}
