package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func simulated(t testutil.T, size int, path WritePath) (*nodes, []*simdisk.Disk) {
	var disks []*simdisk.Disk
	return newNodes(t, size, func() Options {
		disks = append(disks, testutil.Disk(t))
		o := small(disks[len(disks)-1].Root() + "/store")
		o.Flush, o.WritePath = SyncFlush, path
		return o
	}), disks
}

// ledger is what a producer and a consumer have been told.
type ledger struct {
	mu      sync.Mutex
	sent    map[string]Properties // by body; refused ones are removed
	known   map[int64]string      // by offset: acknowledged, or read
	counter int                   // the highest acknowledged metadata value
}

func (l *ledger) put(s *Store, wg *sync.WaitGroup, size int) {
	l.mu.Lock()
	body := fmt.Sprint(l.counter, "-", len(l.sent), strings.Repeat(".", size))
	// Long properties, since no CRC of a classic record covers them.
	m := Message{Topic: "T", Body: []byte(body), Properties: Properties("").With("KEYS", "k").With("p", strings.Repeat("v", 1200-size))}
	l.sent[body] = m.Properties
	l.mu.Unlock()
	wg.Add(1)
	done := func(r Receipt, err error) {
		defer wg.Done()
		l.mu.Lock()
		defer l.mu.Unlock()
		if err == nil {
			l.known[r.QueueOffset] = body
		} else if !errors.Is(err, ErrUnknownOutcome) {
			l.sent[body] = "refused"
		}
	}
	if err := s.PutAsync(&m, done); err != nil {
		done(Receipt{}, err)
	}
}

// read checks what a node shows, and remembers it: what was read must stay.
func (l *ledger) read(t testutil.T, s *Store, whole bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	first, _ := s.Offsets("T", 0)
	offset := first
	for {
		res, err := s.Get(GetRequest{Topic: "T", Offset: offset})
		if whole {
			testutil.Must(t, err)
		}
		messages, err := res.Records.Messages()
		if testutil.Must(t, err); len(messages) == 0 {
			break
		}
		for _, m := range messages {
			body := string(m.Body)
			if want, ok := l.known[offset]; ok && want != body || m.QueueOffset != offset || l.sent[body] != m.Properties {
				t.Fatalf("offset %d holds %.12q with %.20q, want %.12q with %.20q", offset, body, m.Properties, want, l.sent[body])
			}
			l.known[offset] = body
			offset++
		}
	}
	if !whole {
		return
	}
	if _, lost := l.known[offset]; lost || offset < int64(len(l.known)) {
		t.Fatalf("the queue ends at %d, but %d offsets were acknowledged or read", offset, len(l.known))
	}
	var counter int
	value, _ := s.Meta("t", "counter")
	if _, _ = fmt.Sscan(value, &counter); counter < l.counter {
		t.Fatalf("metadata went back from %d to %d", l.counter, counter)
	}
	if res, err := s.Query(Query{Topic: "T", Key: "k"}); err != nil || int64(res.Count) != min(offset-first, 64) {
		t.Fatalf("the index finds %d of offsets %d to %d, %v", res.Count, first, offset, err)
	}
}

func TestPowerCutAtAnyPointKeepsEveryAcknowledgedMessage(t *testing.T) {
	for name, size := range modes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rapid.Check(t, func(t *rapid.T) { powerCuts(t, size) })
		})
	}
}

func powerCuts(t *rapid.T, size int) {
	ns, disks := simulated(t, size, rapid.SampledFrom([]WritePath{WriteMapped, WriteBuffered}).Draw(t, "write path"))
	l := &ledger{sent: map[string]Properties{}, known: map[int64]string{}}
	for range rapid.IntRange(1, 3).Draw(t, "rounds") {
		s := ns.open()
		for _, s := range ns.settled() {
			l.read(t, s, true)
		}
		// Each disk goes at a moment of its own.
		for _, d := range disks {
			d.CutPowerAfter(rapid.IntRange(1, 120).Draw(t, "calls"))
		}
		// A leader without a majority would only wait for its timeouts.
		powered, cut := context.WithCancel(ctx)
		for _, s := range ns.stores {
			go func() {
				_ = s.Wait(powered)
				cut()
			}()
		}
		var puts sync.WaitGroup
		steps := rapid.SliceOfN(rapid.IntRange(0, 19), 10, 60).Draw(t, "steps")
		for i, step := range steps {
			other := ns.stores[i%len(ns.stores)]
			switch step {
			case 0:
				_ = other.fsm.Checkpoint()
			case 1:
				_ = other.Trim(other.Status().MaxPos - 3*8192)
			case 2:
				l.read(t, other, false)
			case 3:
				if s.UpdateMeta(powered, MetaChange{Table: "t", Key: "counter", Value: fmt.Sprint(l.counter + 1)}) == nil {
					l.mu.Lock()
					l.counter++
					l.mu.Unlock()
				}
			case 4, 5, 6, 7:
				_ = s.UpdateMeta(powered) // waits for the puts before it
			default:
				l.put(s, &puts, step*step*3)
			}
		}
		cut()
		for _, d := range disks {
			d.CutPowerAfter(0)
		}
		ns.crash()
		puts.Wait()
		for i, d := range disks {
			d.Reboot(rapid.Uint64().Draw(t, "seed"))
			d.CutPowerAfter(rapid.IntRange(0, 25).Draw(t, "calls into recovery"))
			if s, err := Open(ns.opts[i]); err == nil {
				d.CutPowerAfter(0)
				_ = s.Close()
			}
			d.Reboot(rapid.Uint64().Draw(t, "seed"))
		}
	}
	ns.open()
	for _, s := range ns.settled() {
		l.read(t, s, true)
	}
	ns.mustClose()
	for _, o := range ns.opts {
		report, err := verify(o.Dir)
		if testutil.Must(t, err); report.MinPos > 0 {
			continue // a rebuild would lack what was trimmed
		}
		survived := derivedFiles(t, o.Dir)
		testutil.Wipe(t, o.Dir+"/consumequeue")
		s, err := Open(o)
		testutil.Must(t, err)
		if testutil.Must(t, s.Close()); !maps.Equal(survived, derivedFiles(t, o.Dir)) {
			t.Fatalf("the queues and index differ from a fresh rebuild")
		}
	}
}

// crash ends the stores of disks whose power is off, as their processes would end.
func (ns *nodes) crash() {
	var closing sync.WaitGroup
	for _, s := range ns.stores {
		closing.Go(func() {
			_ = s.log.Close() // first, so that the node tries no handover
			_ = s.Close()
		})
	}
	closing.Wait()
	clear(ns.stores)
}

func TestFailedSyncStopsAcknowledgements(t *testing.T) {
	for _, size := range []int{0, 1} {
		ns, disks := simulated(t, size, WriteDefault)
		s := ns.open()
		fill(t, s, 0, 2)
		// Only the segment that takes the put fails. A later one is allocated and synced in the
		// background, and its failure could stop the log first: the put would be plainly refused.
		disks[0].SetHook(func(op simdisk.Op, path string) error {
			if op == simdisk.Sync && path == filepath.Join(s.log.Dirs()[0], disk.PosName(0)) {
				return syscall.EIO
			}
			return nil
		})
		_, first := s.Put(ctx, numbered(2))
		disks[0].SetHook(nil)
		cause := s.Wait(ctx)
		_, later := s.Put(ctx, numbered(2))
		if _, end := s.Offsets("T", 0); !errors.Is(first, ErrUnknownOutcome) || !errors.Is(cause, syscall.EIO) || !errors.Is(later, syscall.EIO) || end != 1 {
			t.Errorf("%d peers: %v; then %v and %v; the queue ends at %d", size, first, cause, later, end)
		}
	}
}

func TestFullDiskRefusesClearlyAndResumes(t *testing.T) {
	t.Parallel()
	for _, size := range []int{0, 1} {
		ns, disks := simulated(t, size, WriteDefault)
		s := ns.open()
		fill(t, s, 0, 2)
		disks[0].SetFree(0)
		stored := 2
		for ; ; stored++ {
			if _, err := s.Put(ctx, numbered(stored)); errors.Is(err, ErrDiskFull) && !errors.Is(err, ErrUnknownOutcome) {
				break
			} else {
				testutil.Must(t, err)
			}
		}
		ns.close() // there is no room for its checkpoint
		s = ns.open()
		expectNumbered(t, s, 0, stored)
		disks[0].SetFree(1 << 20)
		testutil.Eventually(t, "puts resume", func() bool {
			_, err := s.Put(ctx, numbered(stored))
			return err == nil
		})
		expectNumbered(t, s, 0, stored+1)
	}
}

func TestAdmissionIsBoundedInBytes(t *testing.T) {
	ns, disks := simulated(t, 0, WriteDefault)
	s := ns.open()
	stall := make(chan struct{})
	disks[0].SetHook(func(simdisk.Op, string) error {
		<-stall
		return syscall.EIO
	})
	defer close(stall)
	m := &Message{Topic: "T", Body: make([]byte, 8000)}
	for admitted := 0; ; admitted += len(m.Body) {
		if err := s.PutAsync(m, func(Receipt, error) {}); err != nil || admitted > 65<<20 {
			if !errors.Is(err, ErrBusy) || admitted < 60<<20 {
				t.Errorf("after %d bytes: %v", admitted, err)
			}
			return
		}
	}
}

// The leader's copy is left out, so it cannot make up for followers that did not sync.
func TestFollowersAloneHaveWhatWasAcknowledged(t *testing.T) {
	ns, disks := simulated(t, 3, WriteDefault)
	leader := ns.open()
	testutil.Eventually(t, "every member votes", func() bool {
		return !slices.ContainsFunc(ns.stores, func(s *Store) bool { return !s.Status().Voting })
	})
	fill(t, leader, 0, 30)
	for _, d := range disks {
		d.CutPowerAfter(0)
	}
	ns.crash()
	for i, o := range ns.opts {
		if disks[i].RebootLosingAll(); o.ID != leader.opts.ID {
			o.ElectionTimeout = 200 * time.Millisecond
			var err error
			ns.stores[i], err = Open(o)
			testutil.Must(t, err)
		}
	}
	expectNumbered(t, ns.leader(), 0, 30)
}

// No CRC of a classic record covers its properties.
func TestRecordTornInItsPropertiesIsCut(t *testing.T) {
	m := &Message{Topic: "T", Body: []byte("0"), Properties: Properties("").With("p", strings.Repeat("v", 1200))}
	for seed := range uint64(60) {
		ns, disks := simulated(t, 0, WriteDefault)
		s := ns.open()
		disks[0].SetHook(func(op simdisk.Op, path string) error {
			if op == simdisk.Sync && strings.HasSuffix(path, disk.PosName(0)) {
				disks[0].CutPowerAfter(0)
			}
			return nil
		})
		if _, err := s.Put(ctx, m); err == nil {
			t.Fatal("the put was acknowledged")
		}
		ns.crash()
		disks[0].SetHook(nil)
		disks[0].Reboot(seed)
		if got, _ := drain(t, ns.open(), 0, Filter{}).Messages(); len(got) > 0 && got[0].Properties != m.Properties {
			t.Fatalf("seed %d: the record came back with %q", seed, got[0].Properties)
		}
	}
}

func TestCheckpointIsNeverAheadOfTheLog(t *testing.T) {
	ns, disks := simulated(t, 0, WriteDefault)
	s := ns.configure(func(o *Options) { o.Flush, o.FlushInterval = AsyncFlush, time.Hour }).open()
	fill(t, s, 0, 5)
	testutil.Must(t, s.fsm.Checkpoint())
	fill(t, s, 5, 9)
	disks[0].CutPowerAfter(0)
	ns.crash()
	disks[0].RebootLosingAll()
	s = ns.open()
	expectNumbered(t, s, 0, 5)
	fill(t, s, 5, 7)
}
