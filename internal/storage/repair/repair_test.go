package repair

import (
	"bytes"
	"context"
	"errors"
	"math"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"dlnode/commitlog"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
	"dlnode/internal/base/wire"
)

const recordSize = 200

// node is a classic log of records of one size, each with a letter for its properties.
type node struct {
	*mender
	segment string
	peer    *node
	agreed  int64
}

func newNode(t *testing.T, letters string, summed bool) *node {
	root := testutil.Disk(t).Root()
	log, err := commitlog.Open(commitlog.Options{FS: simdisk.FS, Dir: filepath.Join(root, "log"), SegmentSize: 4096, Buffered: true})
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, log.Close()) })
	testutil.Must(t, log.Reset(0))
	n := &node{segment: filepath.Join(root, "log", disk.PosName(0))}
	n.mender = newMender(menderOptions{
		Log: log, Sums: newSumTable(simdisk.FS, filepath.Join(root, "sums"), 4096), Format: Classic, Logger: hclog.NewNullLogger(),
		Applied: log.End, Standing: func() Standing { return Standing{Agreed: n.agreed} },
		Peers: func() []string { return []string{"peer"} },
		Ask:   func(_ context.Context, _ string, request []byte) ([]byte, error) { return n.peer.Answer(request) },
	})
	for _, letter := range letters {
		r := record.Record(record.Append(nil, &record.Fields{Topic: "T", BornTime: int64(letter), Properties: string(letter), Body: make([]byte, recordSize-93)}))
		if r.Stamp(0, log.End(), 1); summed {
			n.opts.Sums.Add(log.End(), r)
		}
		testutil.Must(t, log.Append(r))
	}
	return n
}

func TestOnlyTheSameRecordIsWritten(t *testing.T) {
	for name, c := range map[string]struct {
		peer           string
		summed, agreed bool
		repaired       bool
	}{
		"its sum matches":                    {peer: "abX", summed: true, repaired: true},
		"its sum differs":                    {peer: "aXc", summed: true, agreed: true},
		"no sum, but a later record matches": {peer: "abc", repaired: true},
		"no sum, but the peer is agreed":     {peer: "ab", agreed: true, repaired: true},
		"no sum, and another history":        {peer: "aXY"},
		"the peer lacks it":                  {peer: "a", summed: true, agreed: true},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, "abc", c.summed)
			if n.peer = newNode(t, c.peer, true); c.agreed {
				n.peer.agreed = n.peer.log.End()
			}
			want := testutil.Tree(t, filepath.Dir(n.segment))[disk.PosName(0)]
			testutil.FlipBit(t, n.segment, recordSize+4)  // its magic
			testutil.FlipBit(t, n.segment, recordSize+47) // and its born time, which only the same record can supply
			if !c.repaired {
				want = testutil.Tree(t, filepath.Dir(n.segment))[disk.PosName(0)]
			}
			err := n.Mend(t.Context(), recordSize+10)
			if got := testutil.Tree(t, filepath.Dir(n.segment))[disk.PosName(0)]; got != want || errors.Is(err, commitlog.ErrCorrupt) == c.repaired {
				t.Errorf("the log is as wanted: %v; error: %v", got == want, err)
			}
			if holes := n.Holes(); !c.repaired && (len(holes) != 1 || holes[0].From != recordSize || holes[0].To != 2*recordSize || !holes[0].Everywhere) {
				t.Errorf("holes: %+v", holes)
			}
		})
	}
}

func TestAnswerRefusesBadRequests(t *testing.T) {
	n := newNode(t, "abc", true)
	for _, request := range [][]byte{nil, {9, 0, 0}, wire.AppendInt(nil, askLog, 0, maxFrame+1), wire.AppendUint(nil, askLog, math.MaxUint64, 1)} {
		if _, err := n.Answer(request); err == nil {
			t.Errorf("request %x was answered", request)
		}
	}
	if answer, err := n.Answer(wire.AppendInt(nil, askLog, math.MaxInt64, maxFrame)); err != nil || len(answer) > 20 {
		t.Errorf("past the log: %d bytes, %v", len(answer), err)
	}
}

func TestMergesFindTheOriginal(t *testing.T) {
	original := bytes.Repeat([]byte("0123456789"), 2000)
	spoilt := func(from, to int, with byte) []byte {
		v := bytes.Clone(original)
		copy(v[from:to], bytes.Repeat([]byte{with}, to-from))
		return v
	}
	for name, versions := range map[string][][]byte{
		"two, with garbage":         {spoilt(100, 612, 'x'), spoilt(5000, 5001, 'y')},
		"two, zeroed side by side":  {spoilt(0, 4096, 0), spoilt(4096, 8192, 0)},
		"three, with garbage close": {spoilt(0, 512, 'x'), spoilt(512, 1024, 'y'), spoilt(1024, 1536, 'z')},
	} {
		found := false
		for merged := range merges(versions) {
			found = found || bytes.Equal(merged, original)
		}
		if !found {
			t.Errorf("%s: not found", name)
		}
	}
}

func TestScrubKeepsToItsRateAndRests(t *testing.T) {
	for size, want := range map[int64]time.Duration{1 << 20: 3 * time.Second, 1 << 40: 10 * (1 << 14) * time.Second} {
		testutil.Bubble(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			var rounds []time.Time
			(&pacer{BytesPerSecond: 64 << 20, Rest: 3 * time.Second}).Scrub(ctx, func(spend func(int64) error) {
				if rounds = append(rounds, time.Now()); len(rounds) == 2 {
					cancel()
				}
				for range 100 {
					_ = spend(size / 100)
				}
			})
			if got := rounds[1].Sub(rounds[0]); got < want*99/100 || got > want*101/100 {
				t.Errorf("a round of %d bytes comes every %v, want %v", size, got, want)
			}
		})
	}
}

func TestNothingPastTheEndIsDamage(t *testing.T) {
	n := newNode(t, "ab", true)
	n.peer = newNode(t, "ab", true)
	// A caller has looked at the log before it was cut.
	if end, err := n.Check(t.Context(), 0, 3*recordSize, passOptions{}); err != nil || end != 2*recordSize || len(n.Holes()) > 0 {
		t.Fatalf("ends at %d with holes %v: %v", end, n.Holes(), err)
	}
}
