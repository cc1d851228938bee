package ha

import (
	"bytes"
	"reflect"
	"testing"

	"dlnode/commitlog"
	"dlnode/fsm"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
)

func FuzzFrames(f *testing.F) {
	f.Add(append(greeting{Identity{"n0", "127.0.0.1:10911"}, "c/b", 4096, 0, 7, 1, "L", false, []int64{3}, "nonce"}.frame(), appendHeader(nil, 7, 0)...))
	f.Add(append(appendHeader(nil, posBase, 2), "ab"...))
	f.Add(appendHeader(nil, 0, MaxFrame+1))
	f.Fuzz(func(t *testing.T, input []byte) {
		var buf bytes.Buffer
		for r := bytes.NewReader(input); ; {
			at := len(input) - r.Len()
			got, err := readFrame(r, &buf)
			if buf.Cap() > 4*len(input)+4096 {
				t.Fatalf("%d bytes of input took a buffer of %d", len(input), buf.Cap())
			}
			if err != nil {
				return
			}
			if again := append(appendHeader(nil, got.pos, len(got.data)), got.data...); !bytes.HasPrefix(input[at:], again) {
				t.Fatalf("frame %x is not what came", again)
			}
			if g, err := parseGreeting(got.data); err == nil {
				if again, err := parseGreeting(g.frame()[headerSize:]); err != nil || !reflect.DeepEqual(again, g) {
					t.Fatalf("greeting %+v comes back as %+v, %v", g, again, err)
				}
			}
		}
	})
}

func FuzzHello(f *testing.F) {
	f.Add(append(appendReport(appendReport(nil, 0), reportNothing), hello{Identity{"n1", "\x1b[2J"}, 8192, true}.frame()...))
	f.Fuzz(func(t *testing.T, input []byte) {
		_, body, _ := readExtension(bytes.NewReader(input), maxIntroduction)
		if o, err := parseOffer(body); err == nil && (o.start < 0 || o.end < 0) {
			t.Fatalf("accepted %+v", o)
		}
		h, err := parseHello(body)
		if err != nil {
			return
		}
		if h.from < 0 || bytes.ContainsAny([]byte(h.ID+h.ClientAddr), "\x00\x1b\n") {
			t.Fatalf("accepted %+v", h)
		}
	})
}

// Whatever a master sends, the slave's log stays one that can be read and applied.
func FuzzIntake(f *testing.F) {
	const segmentSize = 512
	var log []byte
	for offset := range int64(6) {
		r := record.Record(record.Append(nil, &record.Fields{Topic: "T", Body: []byte("body"), Properties: "KEYS\x01k"}))
		if room := segmentSize - len(log)%segmentSize; len(r)+record.BlankSize > room {
			log = append(append(log, record.Blank(int64(room))...), make([]byte, room-record.BlankSize)...)
		}
		r.Stamp(offset, int64(len(log)), 1)
		log = append(log, r...)
	}
	f.Add(log, uint8(30))
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		dir := testutil.Disk(t).Root()
		l, err := commitlog.Open(commitlog.Options{FS: simdisk.FS, Dir: dir + "/commitlog", SegmentSize: segmentSize})
		testutil.Must(t, err)
		sm, err := fsm.Open(fsm.Options{FS: simdisk.FS, Dir: dir, SegmentSize: segmentSize, QueueFileSize: 200, IndexSlots: 4, IndexEntries: 10})
		testutil.Must(t, err)
		n, err := Open(Options{FS: simdisk.FS, Dir: dir, Log: l, StateMachine: sm, Role: Slave, MaxRecordSize: segmentSize})
		testutil.Must(t, err)
		testutil.Must(t, sm.Start(replayable{l, n}))
		testutil.Must(t, n.Start())
		for pos := 0; pos < len(input) && err == nil; pos += int(step) + 1 {
			err = n.AppendLog(int64(pos), input[pos:min(len(input), pos+int(step)+1)])
		}
		if bytes.Equal(input, log) && (err != nil || l.End() != int64(len(log))) {
			t.Fatalf("a sound log was taken up to %d: %v", l.End(), err)
		}
		testutil.Must(t, n.Replay(0, l.End(), func(int64, []byte) error { return nil }))
		testutil.Must(t, n.Close())
		testutil.Must(t, sm.Close())
		testutil.Must(t, l.Close())
	})
}

type replayable struct {
	*commitlog.Log
	*Node
}

func (r replayable) Start() int64 { return r.Log.Start() }
