package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
)

// The peers in this file speak RocketMQ 4.9.8's HA protocol and nothing more.
// They share no code with internal/storage/ha.

// javaSlave is the test's end of a connection to a master's HA port.
type javaSlave struct {
	t *testing.T
	net.Conn
}

func dialHA(t *testing.T, master *Store, reports ...int64) javaSlave {
	t.Helper()
	conn, err := net.Dial("tcp", master.opts.Classic.Listen)
	testutil.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	testutil.Must(t, conn.SetDeadline(time.Now().Add(testutil.Patience)))
	j := javaSlave{t, conn}
	j.report(reports...)
	return j
}

func (j javaSlave) report(positions ...int64) {
	j.t.Helper()
	testutil.Must(j.t, binary.Write(j, binary.BigEndian, positions))
}

type javaHeader struct {
	Pos  int64
	Size int32
}

func (j javaSlave) frame() (pos int64, data []byte) {
	j.t.Helper()
	var h javaHeader
	testutil.Must(j.t, binary.Read(j, binary.BigEndian, &h))
	data = make([]byte, h.Size)
	_, err := io.ReadFull(j, data)
	testutil.Must(j.t, err)
	return h.Pos, data
}

func (j javaSlave) expectClose(why string) {
	j.t.Helper()
	if _, err := io.Copy(io.Discard, j); errors.Is(err, os.ErrDeadlineExceeded) {
		j.t.Errorf("%s: the connection stays open", why)
	}
}

func awaitSlaves(t *testing.T, master *Store, n int) {
	t.Helper()
	testutil.Eventually(t, "the master counts its slaves", func() bool { return len(master.Status().Members) == 1+n })
}

func TestMasterSendsAJavaSlaveJavasFrames(t *testing.T) {
	master := mustOpen(t, classicOptions(t, ClassicOptions{Listen: testutil.Addr(t), TransferBatchSize: 1000, HeartbeatInterval: 10 * time.Millisecond}))
	fill(t, master, 0, 50)
	log := wholeLog(t, master)
	for report, from := range map[int64]int{0: 2 * 8192, 777: 777, int64(len(log)): len(log)} {
		j := dialHA(t, master, report)
		for size := -1; size != 0; from += size { // until the heartbeat
			size = min(1000, 8192-from%8192, len(log)-from)
			if pos, data := j.frame(); pos != int64(from) || !bytes.Equal(data, log[from:from+size]) {
				t.Fatalf("after the report %d: %d bytes at pos %d, want %d at %d", report, len(data), pos, size, from)
			}
			j.report(report, int64(from+size))
		}
	}
}

func TestOnlyBytesThatWereSentCanBeAcknowledged(t *testing.T) {
	master := mustOpen(t, classicOptions(t, ClassicOptions{
		Role: SyncMaster, Listen: testutil.Addr(t), SlaveTimeout: time.Hour, HeartbeatInterval: time.Hour, HousekeepingInterval: 2 * time.Hour,
	}))
	dialHA(t, master) // a port scanner is no slave
	dialHA(t, master, 1<<20).expectClose("a slave that is ahead")
	expectShortfall(t, master, 0, ErrSlaveUnavailable)

	honest := dialHA(t, master, master.log.End())
	awaitSlaves(t, master, 1)
	outcomes := make(chan error, 2)
	put := func(i int) (end int64) {
		testutil.Must(t, master.PutAsync(numbered(i), func(_ Receipt, err error) { outcomes <- err }))
		pos, data := honest.frame()
		return pos + int64(len(data))
	}
	first := put(1)
	honest.report(first - 1)
	// This one claims to have the message, and then earns the next.
	late := dialHA(t, master, first, first)
	awaitSlaves(t, master, 2)
	second := put(2)
	late.frame()
	late.report(second)
	testutil.Must(t, testutil.Receive(t, "the second put", outcomes))
	late.report(second + 1)
	if late.expectClose("a report past what was sent"); len(outcomes) > 0 {
		t.Fatalf("the first put was answered, with %v, though no slave has acknowledged it", <-outcomes)
	}
	honest.report(first)
	testutil.Must(t, testutil.Receive(t, "the first put", outcomes))
	testutil.Must(t, honest.Close())
}

func TestBadInputOnTheHAPortGetsAClose(t *testing.T) {
	master := mustOpen(t, classicOptions(t, ClassicOptions{Listen: testutil.Addr(t), HousekeepingInterval: time.Hour}))
	fill(t, master, 0, 50)
	testutil.Must(t, master.Trim(8192))
	const probe, hello = "\xff\xff\xff\xff\xff\xff\xff\xff", "\xff\xff\xff\xff\xff\xff\xff\xfe"
	for name, input := range map[string]string{
		"HTTP":               "GET / HTTP/1.1\r\n\r\n",
		"a client's request": "\x00\x00\x00\x20\x00\x00\x00\x1c{",
		"a negative report":  "\x80\x00\x00\x00\x00\x00\x00\x00",
		"a later one":        "\x00\x00\x00\x00\x00\x00\x00\x00" + hello,
		"below the start":    "\x00\x00\x00\x00\x00\x00\x00\x01",
		"no hello":           probe + "12345678",
		"a huge hello":       probe + hello + "\x7f\xff\xff\xff",
		"a later version":    probe + hello + "\x00\x00\x00\x01\x02",
		"half a hello":       probe + hello + "\x00\x00\x00\x02\x01\x09",
	} {
		j := dialHA(t, master)
		_, err := io.WriteString(j, input)
		testutil.Must(t, err)
		j.expectClose(name)
	}
	fill(t, master, 50, 52)
}

func TestHAPortTakes64Connections(t *testing.T) {
	master := mustOpen(t, classicOptions(t, ClassicOptions{Listen: testutil.Addr(t), HousekeepingInterval: time.Hour}))
	var last javaSlave
	for range 64 {
		last = dialHA(t, master, 0)
	}
	awaitSlaves(t, master, 64)
	dialHA(t, master).expectClose("one too many")
	testutil.Must(t, last.Close())
	awaitSlaves(t, master, 63)
	dialHA(t, master, 0)
	awaitSlaves(t, master, 64)
}

func TestMasterDropsASilentSlave(t *testing.T) {
	master := mustOpen(t, classicOptions(t, ClassicOptions{Listen: testutil.Addr(t), HeartbeatInterval: 5 * time.Millisecond, HousekeepingInterval: 50 * time.Millisecond}))
	dialHA(t, master).expectClose("no report")
	dialHA(t, master, 0).expectClose("one report")
}

// javaMaster serves a log, and believes every report.
type javaMaster struct {
	addr string

	mu    sync.Mutex
	log   []byte // from pos 0
	start int64
	acked int64
	mute  bool
}

func (j *javaMaster) with(f func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	f()
}

func startJavaMaster(t *testing.T, log []byte, start int64) *javaMaster {
	j := &javaMaster{addr: testutil.Addr(t), log: log, start: start}
	ln, err := net.Listen("tcp", j.addr)
	testutil.Must(t, err)
	var wg sync.WaitGroup
	t.Cleanup(func() {
		_ = ln.Close()
		wg.Wait()
	})
	wg.Go(func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			first := make(chan int64, 1)
			wg.Go(func() { j.read(conn, first) })
			wg.Go(func() { j.write(conn, first) })
		}
	})
	return j
}

func (j *javaMaster) read(conn net.Conn, first chan<- int64) {
	defer close(first)
	defer func() { _ = conn.Close() }()
	for requested, ok := int64(-1), true; ok; {
		var report int64
		if binary.Read(conn, binary.BigEndian, &report) != nil {
			return
		}
		j.with(func() {
			if ok = requested < 0 || report <= int64(len(j.log)); ok {
				j.acked = max(j.acked, report)
			}
		})
		if requested == -1 && report != -1 {
			requested = report
			first <- report
		}
	}
}

func (j *javaMaster) write(conn net.Conn, first <-chan int64) {
	pos, ok := <-first
	if pos == 0 {
		j.with(func() { pos = int64(len(j.log) - len(j.log)%8192) })
	}
	// It may send a heartbeat before data that it has.
	for heartbeat := true; ok; {
		var data []byte
		var mute bool
		j.with(func() {
			if mute = j.mute; pos >= j.start && pos < int64(len(j.log)) && !heartbeat {
				data = j.log[pos:min(pos+333, int64(len(j.log)), pos+8192-pos%8192)]
			}
		})
		if !mute {
			header, _ := binary.Append(nil, binary.BigEndian, javaHeader{pos, int32(len(data))})
			_, _ = conn.Write(append(header, data...)) // read notices a failure
			pos, heartbeat = pos+int64(len(data)), false
		}
		if len(data) == 0 {
			select {
			case _, ok = <-first:
			case <-time.After(2 * time.Millisecond):
			}
		}
	}
}

// javaLog returns a log of 80 messages, with leftovers in its blanks as a Java master's may have.
func javaLog(t *testing.T) ([]byte, []Receipt) {
	s := mustOpen(t, classicOptions(t, ClassicOptions{}))
	rs := fill(t, s, 0, 80)
	log := wholeLog(t, s)
	for pos := int64(0); pos < int64(len(log)); pos += record.Size(log[pos:]) {
		if record.IsBlank(log[pos:]) {
			copy(log[pos+8:pos+record.Size(log[pos:])], bytes.Repeat([]byte{0xEE}, 8192))
		}
	}
	return log, rs
}

func firstAt(rs []Receipt, pos int64) int {
	return slices.IndexFunc(rs, func(r Receipt) bool { return r.Pos >= pos })
}

func TestSlaveGetsEveryRetainedMessageFromAJavaMaster(t *testing.T) {
	log, rs := javaLog(t)
	for name, c := range map[string]struct{ held, start int64 }{
		"empty":                     {0, 0},
		"empty, master has expired": {0, 8192},
		"within the first segment":  {rs[5].Pos, 0},
		"after a blank":             {2 * 8192, 0},
		"within the last segment":   {rs[79].Pos, 8192},
		"behind the first segment":  {rs[5].Pos, 2 * 8192},
	} {
		t.Run(name, func(t *testing.T) {
			j := startJavaMaster(t, log, c.start)
			slave := mustOpen(t, classicOptions(t, ClassicOptions{Role: Slave}))
			testutil.Must(t, errors.Join(slave.AppendLog(0, log[:c.held]), slave.SetMasterAddr(j.addr)))
			testutil.Eventually(t, "the master hears that all has arrived", func() (all bool) {
				j.with(func() { all = j.acked == int64(len(log)) })
				return all
			})
			if c.held > c.start {
				c.start = 0
			}
			expectNumbered(t, slave, firstAt(rs, c.start), 80)
		})
	}
}

func TestSlaveKeepsUpWithAJavaMasterAndNoticesItsSilence(t *testing.T) {
	log, rs := javaLog(t)
	j := startJavaMaster(t, nil, 0)
	slave := mustOpen(t, classicOptions(t, ClassicOptions{
		Role: Slave, MasterAddr: j.addr, HeartbeatInterval: 10 * time.Millisecond, HousekeepingInterval: 200 * time.Millisecond,
	}))
	awaitState(t, slave, SlaveFollowing, "")
	j.with(func() { j.log = log[:rs[10].Pos+50] })
	awaitPos(t, slave, rs[10].Pos)
	j.with(func() { j.mute = true })
	awaitState(t, slave, SlaveConnecting, "silent for 200ms")
	j.with(func() { j.log, j.mute = log, false })
	awaitPos(t, slave, int64(len(log)))
	expectNumbered(t, slave, 0, 80)
}

func TestSlaveNoticesThatAJavaMasterHasDeletedWhatItWasSending(t *testing.T) {
	log, rs := javaLog(t)
	j := startJavaMaster(t, log[:rs[5].Pos], 0)
	slave := mustOpen(t, classicOptions(t, ClassicOptions{
		Role: Slave, MasterAddr: j.addr, HeartbeatInterval: 10 * time.Millisecond, HousekeepingInterval: 200 * time.Millisecond,
	}))
	awaitPos(t, slave, rs[5].Pos)
	j.with(func() { j.log, j.start = log, 8192 })
	awaitPos(t, slave, int64(len(log)))
	expectNumbered(t, slave, firstAt(rs, 8192), 80)
}

func TestDivergedSlaveAcknowledgesNothingToAJavaMaster(t *testing.T) {
	log, rs := javaLog(t)
	other := bytes.Clone(log)
	other[rs[48].Pos+63] ^= 1 // its store time
	for name, c := range map[string]struct {
		masters []byte
		problem string
		mayAck  int64 // the first report, where the comparison starts
	}{
		"ahead by a record":            {log[:rs[49].Pos], "ahead of its master", 0},
		"ahead by segments":            {log[:rs[3].Pos], "ahead of its master", 0},
		"other bytes":                  {other[:rs[52].Pos], "logs differ", 0},
		"other bytes, segments behind": {other, "logs differ", 2 * 8192},
	} {
		j := startJavaMaster(t, c.masters, 0)
		slave := mustOpen(t, classicOptions(t, ClassicOptions{Role: Slave, HeartbeatInterval: time.Millisecond}))
		testutil.Must(t, errors.Join(slave.AppendLog(0, log[:rs[50].Pos]), slave.SetMasterAddr(j.addr)))
		awaitState(t, slave, SlaveDiverged, c.problem)
		expectNumbered(t, slave, 0, 50)
		j.with(func() {
			if j.acked > c.mayAck {
				t.Errorf("%s: the master took pos %d for acknowledged", name, j.acked)
			}
		})
	}
}

func TestMetadataWaitsForALateSlaveOnlyOnceItHasCaughtUp(t *testing.T) {
	const limit = 200 * time.Millisecond
	master := mustOpen(t, classicOptions(t, ClassicOptions{Role: SyncMaster, Listen: testutil.Addr(t), SlaveTimeout: limit, HeartbeatInterval: time.Hour, HousekeepingInterval: 2 * time.Hour}))
	j := dialHA(t, master, 0)
	awaitSlaves(t, master, 1)
	expectShortfall(t, master, 0, ErrSlaveTimeout)
	j.frame()
	// waits acknowledges up to pos, and reports whether a change is then held for the slave.
	waits := func(pos int64) bool {
		j.report(pos)
		testutil.Eventually(t, "the master has the report", func() bool { return master.SlaveLag() == master.log.End()-pos })
		began := time.Now()
		testutil.Must(t, master.UpdateMeta(ctx, MetaChange{Table: "t", Key: "k"}))
		return time.Since(began) >= limit
	}
	// A wait always takes the whole limit, and a busy machine sometimes does.
	for pos := int64(1); waits(pos); pos++ {
		if pos == 10 {
			t.Fatal("every change waits for a slave that only creeps on")
		}
	}
	testutil.Eventually(t, "changes wait for a slave that has caught up", func() bool {
		for pos, data := j.frame(); pos+int64(len(data)) < master.log.End(); {
			pos, data = j.frame()
		}
		return waits(master.log.End())
	})
}
