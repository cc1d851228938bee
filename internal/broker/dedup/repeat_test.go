package dedup

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"dlnode/internal/base/record"
)

func TestTheTableIsBoundedAndKeepsTheNewest(t *testing.T) {
	var table table
	table.Reset()(1, 7, false)
	for p := range fingerprint(3*capacity + 5) {
		table.Set(p+2, lastCopy{Pos: int64(p)})
	}
	for p, want := range map[fingerprint]bool{1: true, 2: false, 2*capacity + 7: true, 3*capacity + 6: true} {
		if _, found := table.Claim(p, 1); found != want {
			t.Errorf("print %d: found is %t", p, found)
		}
	}
	now := time.Now()
	table.Expire(now, time.Minute)
	table.Expire(now.Add(time.Minute), time.Minute)
	if table.own == nil || table.inherited == nil {
		t.Error("copies expired within the window")
	}
	table.Expire(now.Add(time.Minute+1), time.Minute)
	if table.own != nil || table.inherited != nil {
		t.Error("copies outlived the window")
	}
}

// The prints share few chains, and the ring's numbers wrap on the way.
func TestTheRingHoldsExactlyTheLatest(t *testing.T) {
	r, random := &ring{last: math.MaxUint32 - ringSize*3/2}, rand.New(rand.NewPCG(1, 2))
	added, count := map[fingerprint]int64{}, int64(0)
	for range 4 * ringSize {
		p := fingerprint(random.Uint64N(ringSize/4)<<1 | random.Uint64N(2)<<40 | random.Uint64N(4)<<62 | 1)
		when, known := added[p]
		in := r.find(p)
		if want := known && count-when <= ringSize; want != (in != nil) || want && in.copy.Pos != when {
			t.Fatalf("after %d copies, print %x of number %d gives %v", count, p, when, in)
		}
		if delete(added, p); in != nil {
			in.print = 0
		}
		if random.IntN(10) > 0 {
			r.add(p, lastCopy{Pos: count})
			added[p] = count
			count++
		}
	}
}

func BenchmarkClaimAndSettle(b *testing.B) {
	var table table
	for n := uint32(0); b.Loop(); n++ {
		p := printOf("Orders", "7F00000100002A9F0000000000000001", n)
		table.Claim(p, 1)
		table.Settle(p, 1, int64(n))
	}
}

func TestAnOldTermsReaderAddsNothing(t *testing.T) {
	var table table
	old := table.Reset()
	table.Reset()
	if old(1, 7, false) {
		t.Error("it is asked for more")
	}
	if _, found := table.Claim(1, 1); found {
		t.Error("its copy is there")
	}
}

func TestATailFindsEveryRecordOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var log []byte
		var want, segmentEnds []int64
		for _, size := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 100, 70_000, 600_000, chunk + 1}), 0, 8).Draw(t, "bodies") {
			log = append(log, bytes.Repeat([]byte("\xDA\xA3\x20\xA7"), rapid.IntRange(0, 12).Draw(t, "filler"))...)
			if rapid.Bool().Draw(t, "new segment") {
				segmentEnds = append(segmentEnds, int64(len(log)))
			}
			pos := len(log)
			inner := record.Append(nil, &record.Fields{Topic: "inner"}) // a body may hold a record
			log = record.Append(log, &record.Fields{Topic: "T", Body: append(make([]byte, size), inner...)})
			record.Record(log[pos:]).Stamp(0, int64(pos), 0)
			want = append(want, int64(pos))
		}
		tail := tailReader{End: int64(len(log)), Read: func(pos int64, n int) ([]byte, error) {
			end := pos + int64(n)
			if i := slices.IndexFunc(segmentEnds, func(e int64) bool { return e > pos }); i >= 0 {
				end = min(end, segmentEnds[i])
			}
			return log[pos:end], nil
		}}
		var got []int64
		for records, _ := tail.Back(); len(records) > 0; records, _ = tail.Back() {
			for _, r := range slices.Backward(records) {
				got = append(got, r.Pos())
			}
		}
		if slices.Reverse(got); !slices.Equal(got, want) {
			t.Fatalf("found %v, want %v", got, want)
		}
	})
}
