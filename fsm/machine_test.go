package fsm

import (
	"math"
	"testing"

	"dlnode/cq"
	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
	"dlnode/internal/base/wire"
)

// jobs is a machine whose messages wait on the topic Jobs. A marked record finishes the oldest.
type jobs struct {
	waiting []int64 // positions
	stamped []int64 // positions of marked records
	calls   int     // of the methods that take a record
}

func (*jobs) Topics() []Topic { return []Topic{{Name: "Jobs", TagCode: record.Record.Pos}} }
func (j *jobs) Lead()         { j.stamped = nil }
func (*jobs) Drop(cq.ID)      {}

func (j *jobs) Admit(_ []byte, applied int64, _ View) (void int) {
	for j.calls++; len(j.stamped) > 0 && j.stamped[0] < applied; {
		j.stamped = j.stamped[1:]
	}
	if len(j.stamped) >= len(j.waiting) {
		return 1
	}
	return 0
}

func (j *jobs) Stamped(r record.Record) { j.calls, j.stamped = j.calls+1, append(j.stamped, r.Pos()) }

func (j *jobs) Apply(r record.Record, _ View) []Change {
	switch j.calls++; {
	case !isMarked(r):
		j.waiting = append(j.waiting, r.Pos())
	case r.Queued():
		j.waiting = j.waiting[1:]
		return []Change{{Table: "jobs", Key: "finished", Value: "some"}}
	}
	return nil
}

func (j *jobs) Snapshot(b []byte, _ View) ([]byte, bool) {
	return wire.AppendInt(wire.AppendInt(b, int64(len(j.waiting))), j.waiting...), len(j.waiting) > 0
}

func (j *jobs) Restore(r *wire.Reader, _ View) error {
	if j.waiting = nil; r != nil {
		for range r.Count() {
			j.waiting = append(j.waiting, r.Int())
		}
	}
	return nil
}

func (j *jobs) Oldest(View) (int64, error) {
	if len(j.waiting) == 0 {
		return math.MaxInt64, nil
	}
	return j.waiting[0], nil
}

func appendJob(dst []byte) []byte { return record.Append(dst, &record.Fields{Topic: "Jobs"}) }

func appendFinish(dst []byte) []byte {
	return record.Append(dst, &record.Fields{Topic: "Done", Properties: MarkProperty + record.NameEnd + "job"})
}

func TestOrdinaryMessagesReachNoMachine(t *testing.T) {
	log, j := &memLog{}, &jobs{}
	f := start(t, testutil.Disk(t).Root(), log, j)
	f.Observe(log.commit(t, f, message(0, "k")))
	log.commit(t, f, AppendChanges(nil, []Change{{Table: "t", Key: "k"}}))
	if j.calls != 0 || f.Oldest() != math.MaxInt64 {
		t.Errorf("the machine was called %d times, and needs the log from pos %d", j.calls, f.Oldest())
	}
}

func TestMachineCountsWhatIsStampedButNotApplied(t *testing.T) {
	log := &memLog{}
	f := start(t, testutil.Disk(t).Root(), log, &jobs{})
	log.commit(t, f, appendJob(nil))
	first, second := record.Cut(log.commit(t, f, appendFinish(appendFinish(nil))))
	if _, done := f.Offsets(cq.ID{Topic: "Done"}); done != 1 || !first.Queued() || record.Record(second).Queued() {
		t.Errorf("one job was finished %d times", done)
	}
}

func TestMachineComesBackFromACheckpointOrFromTheLog(t *testing.T) {
	dir, log := testutil.Disk(t).Root(), &memLog{}
	f := start(t, dir, log, &jobs{})
	log.commit(t, f, appendJob(nil))
	waits := log.commit(t, f, appendJob(nil)).Pos()
	log.commit(t, f, appendFinish(nil))
	log.commit(t, f, AppendChanges(nil, []Change{{Table: "jobs", Key: "finished", Value: "later"}}))
	for _, rebuild := range []bool{false, true} {
		if testutil.Must(t, f.Close()); rebuild {
			testutil.Wipe(t, dir+"/consumequeue")
		}
		j := &jobs{}
		f = start(t, dir, log, j)
		var unit [1]cq.Unit
		_, err := f.Units(cq.ID{Topic: "Jobs"}, 1, unit[:])
		if f.Oldest() != waits || (j.calls > 0) != rebuild || unit[0].TagCode != waits || err != nil {
			t.Errorf("rebuild %t: after %d calls %v wait, and the unit is %+v, %v", rebuild, j.calls, j.waiting, unit[0], err)
		}
		if finished, _ := f.Meta("jobs", "finished"); finished != "later" {
			t.Errorf("rebuild %t: the table went back to %q", rebuild, finished)
		}
	}
}
