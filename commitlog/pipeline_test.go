package commitlog

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

// inFile returns how many bytes of the first segment's file are set.
func inFile(t *testing.T, opts Options) int64 {
	data, err := simdisk.FS.ReadFile(opts.Dir + "/" + disk.PosName(0))
	testutil.Must(t, err)
	return int64(len(bytes.TrimRight(data, "\x00")))
}

// The clock is synctest's, so what has not happened after a sleep is not just late.
func TestFlusherAndCommitterKeepTheirPace(t *testing.T) {
	for _, pooled := range []bool{false, true} {
		for _, onAppend := range []bool{false, true} {
			testutil.Bubble(t, func(t *testing.T) {
				opts := options(testutil.Disk(t).Root(), true)
				pace := Pace{Interval: time.Second, OnAppend: onAppend, LeastBytes: 500, Thorough: time.Minute}
				if pooled {
					opts.PoolSize, opts.Commit = 2, pace
				} else {
					opts.Flush = pace
				}
				f := mustOpen(t, opts)
				expect := func(add int, wait time.Duration, want int64) {
					t.Helper()
					if add > 0 {
						testutil.Must(t, f.Append(bytes.Repeat([]byte("x"), add)))
					}
					time.Sleep(wait)
					synctest.Wait()
					got := f.Durable()
					if pooled {
						got += inFile(t, opts) // and nothing may be synced
					}
					if got != want {
						t.Fatalf("pool %v, on append %v: done up to %d of %d, want %d", pooled, onAppend, got, f.End(), want)
					}
				}
				expect(499, 10*time.Second, 0)
				if onAppend {
					expect(1, 0, 500)
				} else {
					expect(1, 999*time.Millisecond, 0)
					expect(0, time.Millisecond, 500)
				}
				expect(1, 40*time.Second, 500)
				expect(0, 10*time.Second, 501)
				expect(testSegment-502, time.Second, testSegment-1)
				expect(1, time.Second, testSegment)
			})
		}
	}
}

func TestEmptyPoolMakesAppendsWait(t *testing.T) {
	d := testutil.Disk(t)
	opts := options(d.Root(), true)
	opts.PoolSize = 2
	f := mustOpen(t, opts)
	testutil.Must(t, f.Reserve(5*testSegment))
	release := make(chan struct{})
	d.SetHook(func(op simdisk.Op, _ string) error {
		if op == simdisk.Write {
			<-release
		}
		return nil
	})
	var want []byte
	for i := range 3 {
		want = append(want, bytes.Repeat([]byte{byte('a' + i)}, testSegment)...)
	}
	appended := make(chan error, 3)
	go func() {
		for chunk := range slices.Chunk(want, testSegment) {
			appended <- f.Append(chunk)
		}
	}()
	testutil.Eventually(t, "the third append waits", f.PoolEmpty)
	got := make([]byte, f.End())
	if _, err := f.ReadAt(got, 0); err != nil || !bytes.Equal(got, want[:2*testSegment]) || f.Stalled() <= 0 {
		t.Errorf("with the disk stalled for %v, read %d bytes: %v", f.Stalled(), len(got), err)
	}
	close(release)
	for range 3 {
		testutil.Must(t, testutil.Receive(t, "an append", appended))
	}
	if f.PoolEmpty() || f.Stalled() != 0 {
		t.Errorf("afterwards the pool is empty: %v; stalled for %v", f.PoolEmpty(), f.Stalled())
	}
}

func TestPoolUnderReadersWithAppendsLargerThanItself(t *testing.T) {
	opts := options(t.TempDir(), true)
	opts.PoolSize, opts.Commit, opts.Flush = 2, Pace{OnAppend: true, LeastBytes: 100}, Pace{Interval: 5 * time.Millisecond}
	f := mustOpen(t, opts)
	f.pool.size = 300
	want := make([]byte, 60*testSegment)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	var stop atomic.Bool
	var readers sync.WaitGroup
	for i := range 2 {
		readers.Go(func() {
			for !stop.Load() {
				end := f.End()
				got := make([]byte, min(end, int64(200+i*3000)))
				pos := end - int64(len(got))
				if _, err := f.ReadAt(got, pos); err != nil || !bytes.Equal(got, want[pos:end]) {
					t.Errorf("wrong bytes from pos %d: %v", pos, err)
					return
				}
			}
		})
	}
	sizes := rand.New(rand.NewPCG(1, 2))
	for pos := f.End(); pos < int64(len(want)); pos = f.End() {
		testutil.Must(t, f.Append(want[pos:][:min(1+sizes.Int64N(900), f.Room(pos))]))
	}
	stop.Store(true)
	readers.Wait()
	testutil.Must(t, f.Close())
	for pos := 0; pos < len(want); pos += testSegment {
		if data, err := simdisk.FS.ReadFile(opts.Dir + "/" + disk.PosName(int64(pos))); err != nil || !bytes.Equal(data, want[pos:][:testSegment]) {
			t.Fatalf("segment %d is wrong: %v", pos, err)
		}
	}
}

func TestPaddingInThePoolReadsAsZeros(t *testing.T) {
	opts := options(testutil.Disk(t).Root(), true)
	opts.PoolSize = 2
	f := mustOpen(t, opts)
	testutil.Must(t, f.Pad([]byte("end")))
	got := bytes.Repeat([]byte("?"), testSegment)
	if _, err := f.ReadAt(got, 0); err != nil || string(bytes.TrimRight(got, "\x00")) != "end" || inFile(t, opts) != 0 {
		t.Errorf("read %.10q: %v", got, err)
	}
}

func TestFailedWriteFromThePoolIsFinal(t *testing.T) {
	d := testutil.Disk(t)
	opts := options(d.Root(), true)
	opts.PoolSize, opts.Commit.OnAppend = 2, true
	f := mustOpen(t, opts)
	testutil.Must(t, f.Reserve(3*testSegment))
	d.SetHook(func(simdisk.Op, string) error { return syscall.EIO })
	testutil.Must(t, f.add("x"))
	testutil.Receive(t, "Done", f.Done())
	d.SetHook(nil)
	if err := f.Sync(f.End()); !errors.Is(err, syscall.EIO) || !errors.Is(f.add("y"), syscall.EIO) {
		t.Errorf("sync: %v", err)
	}
}

func TestWarmUpWritesAndSyncsInSteps(t *testing.T) {
	for step, want := range map[int64]string{0: "ws", 1000: "ws" + "wswsws"} {
		d := testutil.Disk(t)
		var calls string
		d.SetHook(func(op simdisk.Op, path string) error {
			if strings.HasSuffix(path, disk.PosName(testSegment)) && op != simdisk.Read {
				calls += string(op[0])
			}
			return nil
		})
		opts := options(d.Root(), false)
		opts.WarmStep = step
		testutil.Must(t, mustOpen(t, opts).Reserve(2*testSegment))
		if calls != want {
			t.Errorf("step %d: writes and syncs %q, want %q", step, calls, want)
		}
	}
}

func TestLogOverSeveralDirectories(t *testing.T) {
	a, b, c := testutil.Disk(t), testutil.Disk(t), testutil.Disk(t)
	opts := options(testutil.Disk(t).Root(), true)
	opts.Dir, opts.MoreDirs = a.Root(), []string{b.Root()}
	holds := func(d *simdisk.Disk, want ...int64) {
		t.Helper()
		var got []int64
		for _, name := range slices.Sorted(maps.Keys(testutil.Tree(t, d.Root()))) {
			pos, _ := disk.ParsePosName(name)
			got = append(got, pos/testSegment)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("segments %v, want %v", got, want)
		}
	}
	f := mustOpen(t, opts)
	for range 6 {
		testutil.Must(t, f.add(strings.Repeat("x", 900)))
	}
	testutil.Must(t, f.Reserve(4*testSegment))
	b.SetFree(0)
	testutil.Must(t, f.Reserve(6*testSegment))
	holds(a, 0, 2, 4, 5)
	holds(b, 1, 3)
	a.SetFree(0)
	if err := f.Reserve(7 * testSegment); !errors.Is(err, ErrFull) {
		t.Errorf("with both full: %v", err)
	}
	testutil.Must(t, f.Close())

	opts.MoreDirs = nil
	if _, err := openFramed(opts); !errors.Is(err, ErrCorrupt) {
		t.Errorf("without one directory: %v", err)
	}

	a.SetFree(1 << 20)
	b.SetFree(1 << 20)
	opts.Dir, opts.MoreDirs, opts.ReadOnlyDirs = b.Root(), []string{c.Root()}, []string{a.Root()}
	opts.Crowded = func(dir string) bool { return dir == b.Root() }
	if f = mustOpen(t, opts); len(f.bodies) != 6 {
		t.Fatalf("%d frames, want 6", len(f.bodies))
	}
	testutil.Must(t, f.Reserve(6*testSegment))
	testutil.Must(t, f.Trim(2*testSegment))
	holds(a, 2)
	holds(b, 3)
	holds(c, 4, 5)
	testutil.Must(t, f.Close())

	testutil.Must(t, simdisk.FS.WriteFile(c.Root()+"/"+disk.PosName(2*testSegment), make([]byte, testSegment)))
	if _, err := Open(opts); err == nil || !strings.Contains(err.Error(), "the same segment") {
		t.Errorf("with a segment in two directories: %v", err)
	}
}
