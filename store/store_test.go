package store

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
)

func TestMessageComesBackWhole(t *testing.T) {
	t.Parallel()
	eachMode(t, func(t *testing.T, ns *nodes) {
		for i := range ns.opts {
			ns.opts[i].Host = netip.MustParseAddrPort("[::1]:10911")
		}
		want := Message{
			Topic: "T", QueueID: 3, Flag: -7, SysFlag: 1, ReconsumeTimes: 2, PreparedPos: 9, Body: []byte("\x00正文"),
			Properties: "a\x01值\x02", BornTime: time.UnixMilli(1700000000000), BornHost: netip.MustParseAddrPort("10.0.0.2:50000"),
		}
		r, err := ns.open().Put(ctx, &want)
		testutil.Must(t, err)
		want.SysFlag |= 0x20
		want.Pos, want.StoreTime, want.StoreHost = r.Pos, r.StoreTime, ns.opts[0].Host
		for _, s := range ns.settled() {
			host, pos, err := ParseID(r.ID())
			testutil.Must(t, err)
			records, err := s.Lookup(pos)
			testutil.Must(t, err)
			got, err := records.Messages()
			testutil.Must(t, err)
			if diff := cmp.Diff([]Message{want}, got, cmp.AllowUnexported(Message{}), cmp.Comparer(func(a, b netip.AddrPort) bool { return a == b })); diff != "" || host != want.StoreHost {
				t.Errorf("host %v; %s", host, diff)
			}
		}
	})
}

func TestIDsAreJavas(t *testing.T) {
	for host, want := range map[string]string{
		"10.0.0.1:10911": "0A00000100002A9F0000000040000030",
		"[::1]:10911":    "0000000000000000000000000000000100002A9F0000000040000030",
	} {
		if got := (Receipt{Pos: 1073741872, Host: netip.MustParseAddrPort(host)}).ID(); got != want {
			t.Errorf("id at %s is %s", host, got)
		}
	}
}

func TestEveryKindOfPutKeepsItsOrder(t *testing.T) {
	t.Parallel()
	eachMode(t, func(t *testing.T, ns *nodes) {
		s := ns.open()
		offsets := make(chan int64, 100)
		for i := 0; i < 120; i += 6 {
			testutil.Must(t, s.PutAsync(numbered(i), func(r Receipt, _ error) { offsets <- r.QueueOffset }))
			testutil.Must(t, s.PutBatchAsync([]Message{*numbered(i + 2), *numbered(i + 4)}, func(rs []Receipt, _ error) {
				for _, r := range rs {
					offsets <- r.QueueOffset
				}
			}))
		}
		for i := 1; i < 120; i += 4 {
			rs, err := s.PutBatch(ctx, []Message{*numbered(i), *numbered(i + 2)})
			if err != nil || rs[1].QueueOffset != int64(i/2+1) || rs[0].Pos/8192 != rs[1].Pos/8192 {
				t.Fatalf("batch at %d: %+v, %v", i, rs, err)
			}
		}
		for want := range int64(60) {
			if got := testutil.Receive(t, "a callback", offsets); got != want {
				t.Fatalf("callback for offset %d, want %d", got, want)
			}
		}
		for range 2 { // from memory, and after a restart from the files
			for _, s := range ns.settled() {
				expectNumbered(t, s, 0, 120)
			}
			ns.mustClose()
			ns.open()
		}
	})
}

func TestGetStatusesAndLimits(t *testing.T) {
	t.Parallel()
	eachMode(t, func(t *testing.T, ns *nodes) {
		s := ns.open()
		fill(t, s, 0, 80)
		odd := Filter{Match: func(m *Message) bool { return m.QueueOffset%2 == 1 }}
		for name, c := range map[string]struct {
			req    GetRequest
			status GetStatus
			next   int64
			want   []int
		}{
			"default count":      {GetRequest{}, Found, 32, sequence(0, 64, 2)},
			"count":              {GetRequest{Offset: 38, MaxCount: 5}, Found, 40, []int{76, 78}},
			"bytes":              {GetRequest{MaxBytes: 900}, Found, 2, []int{0, 2}},
			"first is too large": {GetRequest{MaxBytes: 1}, Found, 1, []int{0}},
			"tags":               {GetRequest{MaxCount: 3, Filter: Filter{Tags: []string{"标签1", "x"}}}, Found, 9, []int{4, 10, 16}},
			"match":              {GetRequest{MaxCount: 2, Filter: odd}, Found, 4, []int{2, 6}},
			"no match":           {GetRequest{Filter: Filter{Tags: []string{"x"}}}, NoMatchedMessage, 40, nil},
			"at the end":         {GetRequest{Offset: 40}, OffsetOverflowOne, 40, nil},
			"past the end":       {GetRequest{Offset: 41}, OffsetOverflowBadly, 40, nil},
			"negative":           {GetRequest{Offset: -1}, OffsetTooSmall, 0, nil},
			"unknown queue":      {GetRequest{QueueID: 9, Offset: 5}, NoMessageInQueue, 0, nil},
		} {
			c.req.Topic = "T"
			res, err := s.Get(c.req)
			if got := numbers(t, res.Records); err != nil || res.Status != c.status || res.NextOffset != c.next || !slices.Equal(got, c.want) || res.Count != len(got) {
				t.Errorf("%s: %v, next %d, %v, %v", name, res.Status, res.NextOffset, got, err)
			}
		}
	})
}

func TestHashCollisionsAreNotReturned(t *testing.T) {
	s := newNodes(t, 0, func() Options { return small(t.TempDir()) }).open()
	for i, text := range []string{"Aa", "BB"} { // equal in Java's hash
		_, err := s.Put(ctx, &Message{Topic: "T", Body: []byte{'0' + byte(i)}, Properties: Properties("").With("TAGS", text).With("UNIQ_KEY", text)})
		testutil.Must(t, err)
	}
	res, err := s.Query(Query{Topic: "T", Key: "BB"})
	byKey, byTag := numbers(t, res.Records), numbers(t, drain(t, s, 0, Filter{Tags: []string{"BB"}}))
	if err != nil || !slices.Equal(byKey, []int{1}) || !slices.Equal(byTag, []int{1}) {
		t.Errorf("by key %v, by tag %v, %v", byKey, byTag, err)
	}
}

func TestQueryByTimeAndCount(t *testing.T) {
	t.Parallel()
	eachMode(t, func(t *testing.T, ns *nodes) {
		s := ns.open()
		var rs []Receipt
		for _, to := range []int{30, 35, 90} {
			rs = append(rs, fill(t, s, len(rs), to)...)
			testutil.Eventually(t, "the clock moves", func() bool { return time.Now().UnixMilli() > rs[to-1].StoreTime.UnixMilli() })
		}
		for name, c := range map[string]struct {
			q    Query
			want []int
		}{
			"the newest 64": {Query{MaxCount: 1000}, sequence(26, 90, 1)},
			"count":         {Query{MaxCount: 2}, []int{88, 89}},
			"time":          {Query{Begin: rs[30].StoreTime, End: rs[34].StoreTime}, sequence(30, 35, 1)},
			"too late":      {Query{Begin: time.Now().Add(time.Hour)}, nil},
		} {
			c.q.Topic, c.q.Key = "T", "all"
			res, err := s.Query(c.q)
			if got := numbers(t, res.Records); err != nil || !slices.Equal(got, c.want) || res.IndexedPos != rs[89].Pos {
				t.Errorf("%s: %v, indexed to %d, %v", name, got, res.IndexedPos, err)
			}
		}
	})
}

func TestLookupFindsOnlyRealMessages(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		s := ns.open()
		first := fill(t, s, 0, 1)[0]
		testutil.Must(t, s.UpdateMeta(ctx, MetaChange{Table: "t", Key: "k"}))
		// A body that is a record, stamped with the position that it will have.
		forged := record.Record(record.Append(nil, &record.Fields{Topic: "T"}))
		at := s.Status().MaxPos + 88
		if groupOf(s) != nil {
			at += 48
		}
		forged.Stamp(0, at, 1)
		carrier, err := s.Put(ctx, &Message{Topic: "U", Body: forged})
		if err != nil || carrier.Pos+88 != at {
			t.Fatalf("the carrier is at %d, want %d; %v", carrier.Pos, at-88, err)
		}
		for pos := int64(-1); pos < s.Status().MaxPos+10; pos++ {
			_, err := s.Lookup(pos)
			if isMessage := pos == first.Pos || pos == carrier.Pos; isMessage && err != nil || !isMessage && !errors.Is(err, ErrNotFound) {
				t.Errorf("pos %d: %v", pos, err)
			}
		}
	})
}

func TestWaitMessage(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		leader := ns.open()
		woken := make(chan error, len(ns.stores))
		for _, s := range ns.stores {
			go func() {
				err := s.WaitMessage(ctx, "T", 0, 1)
				if _, end := s.Offsets("T", 0); err == nil && end < 2 {
					err = errors.New("woken early")
				}
				woken <- err
			}()
		}
		fill(t, leader, 0, 3)
		for range ns.stores {
			testutil.Must(t, testutil.Receive(t, "a waiter", woken))
		}
		ended, cancel := context.WithCancel(ctx)
		cancel()
		go func() { woken <- leader.WaitMessage(ctx, "T", 0, 9) }()
		byContext := leader.WaitMessage(ended, "T", 0, 9)
		ns.mustClose()
		if byClose := testutil.Receive(t, "the waiter", woken); !errors.Is(byContext, context.Canceled) || !errors.Is(byClose, ErrClosed) {
			t.Errorf("got %v and %v", byContext, byClose)
		}
	})
}

func TestBadPutsAreRefusedAndStoreNothing(t *testing.T) {
	eachMode(t, func(t *testing.T, ns *nodes) {
		for i := range ns.opts {
			ns.opts[i].MaxMessageSize = 10000
		}
		s := ns.open()
		before := s.Status().MaxPos
		for want, batch := range map[string][]Message{
			"it is empty":             nil,
			`topic "../x"`:            {{Topic: "../x"}},
			"topic has 128 bytes":     {{Topic: strings.Repeat("x", 128)}},
			"the store's own":         {{Topic: metaTopic}},
			"queue id -1":             {{Topic: "T", QueueID: -1}},
			"10001 bytes of body":     {{Topic: "T", Body: make([]byte, 10001)}},
			"12000 bytes of body":     {{Topic: "T", Body: make([]byte, 6000)}, {Topic: "T", Body: make([]byte, 6000)}},
			"as stored":               slices.Repeat([]Message{{Topic: "T"}}, 1000),
			"for a log segment":       {{Topic: "T", Body: make([]byte, 9000)}},
			"properties have 32768":   {{Topic: "T", Properties: Properties(strings.Repeat("x", 32768))}},
			"end in a NUL":            {{Topic: "T", Properties: "a\x01b\x00"}},
			"another topic or queue":  {{Topic: "T"}, {Topic: "T", QueueID: 1}},
			"cannot be delayed":       {{Topic: "T"}, {Topic: "T", Properties: "DELAY\x013"}},
			"or transactional":        {{Topic: "T", SysFlag: 4}, {Topic: "T"}},
			`DELAY is "soon"`:         {{Topic: "T", Properties: "DELAY\x01soon"}},
			"XXXX: it is the store's": {{Topic: ScheduleTopic}},
		} {
			if _, err := s.PutBatch(ctx, batch); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		if after := s.Status().MaxPos; after != before {
			t.Errorf("the log grew from %d to %d", before, after)
		}
		ns.mustClose()
		if _, err := s.Put(ctx, numbered(0)); !errors.Is(err, ErrClosed) {
			t.Errorf("put after Close: %v", err)
		}
	})
}

func TestFollowersRefuseWritesAndKnowTheLeader(t *testing.T) {
	ns := newNodes(t, 3, func() Options { return small(t.TempDir()) })
	leader := ns.open()
	for _, s := range ns.settled() {
		m, self, err := s.WaitLeader(ctx)
		if err != nil || m.ClientAddr != leader.opts.Advertise || self != (s == leader) || (s.Status().Role == RoleLeader) != self {
			t.Errorf("%s sees leader %+v, self=%v, %v", s.opts.ID, m, self, err)
		}
		if _, err := s.Put(ctx, numbered(0)); !self && (!errors.Is(err, ErrNotLeader) || !errors.Is(s.ConfirmLeader(ctx), ErrNotLeader)) {
			t.Errorf("put on %s: %v", s.opts.ID, err)
		}
	}
}

func TestTrimKeepsOffsetsAndMetadata(t *testing.T) {
	t.Parallel()
	eachMode(t, func(t *testing.T, ns *nodes) {
		leader := ns.open()
		testutil.Must(t, leader.UpdateMeta(ctx, MetaChange{Table: "t", Key: "k", Value: "v"}))
		_, err := leader.Put(ctx, &Message{Topic: "Quiet"})
		testutil.Must(t, err)
		rs := fill(t, leader, 0, 100)
		first := slices.IndexFunc(rs, func(r Receipt) bool { return r.Pos >= 4*8192 })
		for _, s := range ns.settled() {
			testutil.Must(t, s.Trim(4*8192+100))
		}
		for _, derivedGone := range []bool{false, true, false} {
			for _, s := range ns.settled() {
				expectNumbered(t, s, first, 100)
				res, err := s.Get(GetRequest{Topic: "T"})
				quietMin, quietMax := s.Offsets("Quiet", 0)
				if err != nil || res.Status != OffsetTooSmall || quietMin != 1 || quietMax != 1 || !maps.Equal(s.MetaTable("t"), map[string]string{"k": "v"}) {
					t.Fatalf("%v, %v; the quiet queue spans %d to %d; table %v", res.Status, err, quietMin, quietMax, s.MetaTable("t"))
				}
			}
			ns.mustClose()
			for _, o := range ns.opts {
				if report, err := verify(o.Dir); err != nil || report.Messages != int64(100-first) || report.MinPos != 4*8192 {
					t.Fatalf("%+v, %v", report, err)
				}
				if _, kept := testutil.Tree(t, o.Dir)["consumequeue/T/0/00000000000000000000"]; kept {
					t.Error("the queue's first file is still there")
				}
				if derivedGone {
					testutil.Wipe(t, o.Dir+"/consumequeue")
				}
			}
			ns.open()
		}
	})
}

func TestOptionsAreChecked(t *testing.T) {
	peers := []Peer{{"n0", "127.0.0.1:1"}}
	for want, o := range map[string]Options{
		"mappedFileSizeCommitLog: 100": {FS: simdisk.FS, SegmentSize: 100},
		"maxMessageSize":               {FS: simdisk.FS, MaxMessageSize: 17 << 20},
		"maxIndexNum: 1":               {FS: simdisk.FS, IndexEntries: 1},
		`"n9": want one of n0`:         {FS: simdisk.FS, Peers: peers, ID: "n9"},
		`peer id "../x"`:               {FS: simdisk.FS, Peers: []Peer{{"../x", "h:1"}}, ID: "../x"},
		"listed twice":                 {FS: simdisk.FS, Peers: append(peers, Peer{"n1", "127.0.0.1:1"}), ID: "n0"},
		"want host:port":               {FS: simdisk.FS, Peers: []Peer{{"n0", "h"}}, ID: "n0"},
	} {
		root := t.TempDir()
		o.Dir = root + "/store"
		if _, err := Open(o); err == nil || !strings.Contains(err.Error(), want) || len(testutil.Tree(t, root)) > 0 {
			t.Errorf("got %v, want %q and no files", err, want)
		}
	}
	got, err := ParsePeers(" n0-broker-0.svc:40911; n1-[::1]:2;")
	if want := []Peer{{"n0", "broker-0.svc:40911"}, {"n1", "[::1]:2"}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("peers %v, %v", got, err)
	}
}

func TestStoreOfAnotherKindIsRefusedUntouched(t *testing.T) {
	ns := newNodes(t, 1, func() Options { return small(t.TempDir()) })
	fill(t, ns.open(), 0, 3)
	if _, err := Open(ns.opts[0]); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Errorf("second Open: %v", err)
	}
	ns.mustClose()
	before := testutil.Tree(t, ns.opts[0].Dir)
	for want, change := range map[string]func(*Options){
		`would use "commitlog"`:       func(o *Options) { o.Peers = nil },
		`would use "dledger-n1/data"`: func(o *Options) { o.ID, o.Peers = "n1", []Peer{{"n1", "127.0.0.1:1"}} },
		"has 8192 bytes":              func(o *Options) { o.SegmentSize *= 2 },
		"group other(n0)":             func(o *Options) { o.Group = "other" },
	} {
		o := ns.opts[0]
		change(&o)
		if _, err := Open(o); err == nil || !strings.Contains(err.Error(), want) || !maps.Equal(before, testutil.Tree(t, o.Dir)) {
			t.Errorf("got %v, want %q and the same files", err, want)
		}
	}
}

func FuzzRecords(f *testing.F) {
	f.Add(record.Append(nil, &record.Fields{Topic: "T", Body: []byte("b"), Properties: "a\x01b"}))
	f.Fuzz(func(t *testing.T, b []byte) {
		messages, _ := Records(b).Messages()
		for _, m := range messages {
			if host, pos, err := ParseID(m.ID()); err != nil || pos != m.Pos || host.Port() != m.StoreHost.Port() {
				t.Fatalf("id %s gives %v, %d, %v", m.ID(), host, pos, err)
			}
			if p := m.Properties.With("name", "value"); p.Get("name") != "value" || p.Without("name").Get("name") != "" {
				t.Fatalf("properties %q became %q", m.Properties, p)
			}
		}
	})
}
