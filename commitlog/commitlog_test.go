package commitlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testSegment = 2048

// framed is a log of frames: a 2-byte length, then a sealed body. Length 1 is padding.
type framed struct {
	*Log
	bodies []string
	ends   []int64
}

func options(root string, buffered bool) Options {
	return Options{FS: simdisk.FS, Dir: root + "/log", SyncedFile: root + "/mark", SegmentSize: testSegment, Buffered: buffered}
}

func openFramed(opts Options) (*framed, error) {
	l, err := Open(opts)
	if err != nil {
		return nil, err
	}
	f := &framed{Log: l}
	if err := l.Recover(l.Start(), f.measure); err != nil {
		_ = l.Close()
		return nil, err
	}
	return f, nil
}

func mustOpen(t testutil.T, opts Options) *framed {
	t.Helper()
	f, err := openFramed(opts)
	testutil.Must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func (f *framed) measure(pos int64) (int64, error) {
	rest := make([]byte, min(f.Room(pos), f.End()-pos))
	if _, err := f.ReadAt(rest, pos); err != nil {
		return 0, err
	}
	n := int(binary.BigEndian.Uint16(rest))
	if n <= 1 {
		return int64(n * len(rest)), nil
	}
	body, ok := disk.Unseal(rest[2:min(2+n, len(rest))])
	if !ok {
		return 0, fmt.Errorf("frame at pos %d: %w", pos, ErrCorrupt)
	}
	f.bodies, f.ends = append(f.bodies, string(body)), append(f.ends, pos+2+int64(n))
	return 2 + int64(n), nil
}

func (f *framed) add(body string) error {
	sealed := disk.Seal([]byte(body))
	frame := append(binary.BigEndian.AppendUint16(nil, uint16(len(sealed))), sealed...)
	if int64(len(frame))+2 > f.Room(f.End()) {
		if err := f.Pad([]byte{0, 1}); err != nil {
			return err
		}
	}
	if err := f.Append(frame); err != nil {
		return err
	}
	f.bodies, f.ends = append(f.bodies, body), append(f.ends, f.End())
	return nil
}

func TestPowerCutAtAnyPointKeepsWhatWasSynced(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := testutil.Disk(t)
		opts := options(d.Root(), rapid.Bool().Draw(t, "buffered"))
		if opts.Buffered {
			opts.PoolSize = rapid.IntRange(0, 3).Draw(t, "pool")
		}
		opts.WarmStep = rapid.SampledFrom([]int64{0, 0, 1500}).Draw(t, "warm step")
		opts.MoreDirs = []string{d.Root() + "/b", d.Root() + "/c"}[:rapid.IntRange(0, 2).Draw(t, "more dirs")]
		f := mustOpen(t, opts)
		var want []string // may be there
		synced, serial := 0, 0
		reopen := func(t *rapid.T) {
			d.CutPowerAfter(0)
			_ = f.Close()
			d.Reboot(rapid.Uint64().Draw(t, "seed"))
			d.CutPowerAfter(rapid.IntRange(0, 12).Draw(t, "calls into recovery"))
			if again, err := openFramed(opts); err == nil {
				_ = again.Close()
			}
			d.Reboot(rapid.Uint64().Draw(t, "seed"))
			f = mustOpen(t, opts)
			if n := len(f.bodies); n < synced || n > len(want) || !slices.Equal(f.bodies, want[:n]) {
				t.Fatalf("kept %.8q, want at least %d of %.8q", f.bodies, synced, want)
			}
			want, synced = slices.Clone(f.bodies), len(f.bodies)
		}
		check := func(t *rapid.T, err error) bool {
			if errors.Is(err, simdisk.ErrPowerCut) {
				reopen(t)
				return false
			}
			testutil.Must(t, err)
			return true
		}
		add := func(t *rapid.T) {
			// Few sizes, so that a new frame often ends where a cut one did.
			serial++
			body := fmt.Sprintf("%06d", serial) + strings.Repeat("x", rapid.SampledFrom([]int{20, 500, 1100}).Draw(t, "size"))
			want = append(want, body)
			check(t, f.add(body))
		}
		t.Repeat(map[string]func(*rapid.T){
			"append": add, "append more": add, "append yet more": add,
			"sync": func(t *rapid.T) {
				if check(t, f.Sync(f.End())) {
					synced = len(want)
				}
			},
			"write out": func(t *rapid.T) { check(t, f.WriteOut(rapid.Int64Range(0, f.End()).Draw(t, "pos"))) },
			"read": func(t *rapid.T) {
				read := &framed{Log: f.Log}
				for pos := int64(0); pos < f.End(); {
					n, err := read.measure(pos)
					if !check(t, err) {
						return
					}
					pos += max(n, 1)
				}
				if !slices.Equal(read.bodies, want) {
					t.Fatalf("read %.8q, want %.8q", read.bodies, want)
				}
			},
			"truncate": func(t *rapid.T) {
				n := rapid.IntRange(0, len(want)).Draw(t, "keep")
				synced = min(synced, n)
				if check(t, f.Truncate(append([]int64{0}, f.ends...)[n])) {
					want, f.bodies, f.ends, synced = want[:n], f.bodies[:n], f.ends[:n], n
				}
			},
			"cut the power soon": func(t *rapid.T) { d.CutPowerAfter(rapid.IntRange(1, 8).Draw(t, "calls")) },
			"cut the power":      reopen,
		})
		reopen(t)
	})
}

func TestAllWritePathsOnRealFiles(t *testing.T) {
	var trees []map[string]string
	for path := range 3 {
		opts := options(t.TempDir(), path > 0)
		opts.PoolSize, opts.WarmStep = max(path-1, 0), int64(path%2*1000)
		f := mustOpen(t, opts)
		for i := range 40 {
			testutil.Must(t, f.add(fmt.Sprint(i, strings.Repeat("x", 300))))
		}
		testutil.Must(t, f.Truncate(f.ends[19]))
		testutil.Must(t, f.add("after the cut"))
		testutil.Eventually(t, "a segment is allocated ahead", func() bool { return f.Allocated() >= f.End()+testSegment })
		testutil.Must(t, f.Close())
		if _, err := f.ReadAt(make([]byte, 1), 0); !errors.Is(err, ErrClosed) {
			t.Errorf("read after Close: %v", err)
		}
		tree := testutil.Tree(t, opts.Dir)
		maps.DeleteFunc(tree, func(_, content string) bool { return content == string(make([]byte, testSegment)) }) // spares
		trees = append(trees, tree)
		if got, want := mustOpen(t, opts).bodies, append(f.bodies[:20:20], "after the cut"); !slices.Equal(got, want) {
			t.Errorf("path %d: log holds %.8q", path, got)
		}
	}
	if len(trees[0]["00000000000000002048"]) != testSegment || !maps.Equal(trees[0], trees[1]) || !maps.Equal(trees[0], trees[2]) {
		t.Errorf("the paths wrote different files: %q and %q", slices.Sorted(maps.Keys(trees[0])), slices.Sorted(maps.Keys(trees[1])))
	}
}

// A killed process leaves its writes in the page cache, where they look durable.
func TestRecoverSyncsWhatItKeeps(t *testing.T) {
	d := testutil.Disk(t)
	f := mustOpen(t, options(d.Root(), true))
	for range 5 {
		testutil.Must(t, f.add(strings.Repeat("x", 900)))
	}
	f.writable.Store(false) // so that Close does not sync
	testutil.Must(t, f.Close())
	f = mustOpen(t, options(d.Root(), true))
	d.CutPowerAfter(0)
	_ = f.Close()
	d.RebootLosingAll()
	if got := len(mustOpen(t, options(d.Root(), true)).bodies); got != 5 {
		t.Errorf("%d frames are left, want 5", got)
	}
}

func TestWaitersShareASync(t *testing.T) {
	d := testutil.Disk(t)
	f := mustOpen(t, options(d.Root(), true))
	var syncs atomic.Int32
	entered, release := make(chan struct{}), make(chan struct{})
	d.SetHook(func(op simdisk.Op, path string) error {
		if op == simdisk.Sync && strings.HasSuffix(path, disk.PosName(0)) && syncs.Add(1) == 1 {
			close(entered)
			<-release
		}
		return nil
	})
	var waiters sync.WaitGroup
	for i := range 50 {
		testutil.Must(t, f.add("x"))
		end := f.End()
		waiters.Go(func() {
			if err := f.Sync(end); err != nil || f.Durable() < end {
				t.Errorf("Sync(%d) returned %v with %d durable", end, err, f.Durable())
			}
		})
		if i == 0 {
			testutil.Receive(t, "the first sync", entered)
		}
	}
	close(release)
	waiters.Wait()
	if n := syncs.Load(); n != 2 {
		t.Errorf("%d syncs, want one for the first append and one for the rest", n)
	}
}

func TestFailedSyncIsFinal(t *testing.T) {
	d := testutil.Disk(t)
	f := mustOpen(t, options(d.Root(), true))
	testutil.Must(t, f.add("x"))
	d.SetHook(func(op simdisk.Op, _ string) error {
		if op == simdisk.Sync {
			return syscall.EIO
		}
		return nil
	})
	first := f.Sync(f.End())
	d.SetHook(nil)
	testutil.Receive(t, "Done", f.Done())
	for name, err := range map[string]error{"sync": first, "retry": f.Sync(f.End()), "append": f.add("y"), "close": f.Close()} {
		if !errors.Is(err, syscall.EIO) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// The process restarts, but the machine and its page cache stay.
func TestRestartAfterAFailedSyncWritesTheTailAgain(t *testing.T) {
	d := testutil.Disk(t)
	opts := options(d.Root(), true)
	f := mustOpen(t, opts)
	testutil.Must(t, f.add(strings.Repeat("x", 1500)))
	d.SetHook(func(op simdisk.Op, path string) error {
		if op == simdisk.Sync && strings.HasSuffix(path, disk.PosName(0)) {
			return syscall.EIO
		}
		return nil
	})
	if err := f.Close(); !errors.Is(err, syscall.EIO) {
		t.Fatalf("close: %v", err)
	}
	d.SetHook(nil)
	f = mustOpen(t, opts)
	testutil.Must(t, f.add("acknowledged"))
	testutil.Must(t, f.Close())
	d.RebootLosingAll()
	if got := mustOpen(t, opts).bodies; len(got) != 2 || !slices.Equal(got, f.bodies) {
		t.Errorf("log holds %.12q, want %.12q", got, f.bodies)
	}
}

func TestFullDiskRefusesAndResumes(t *testing.T) {
	d := testutil.Disk(t)
	f := mustOpen(t, options(d.Root(), false))
	d.SetFree(2*testSegment + 100)
	var err error
	for err == nil {
		err = f.add(strings.Repeat("x", 900))
	}
	if !errors.Is(err, ErrFull) || len(f.bodies) != 6 {
		t.Fatalf("after %d frames: %v", len(f.bodies), err)
	}
	testutil.Must(t, f.Close())
	f = mustOpen(t, options(d.Root(), false))
	d.SetFree(testSegment)
	testutil.Eventually(t, "appends resume", func() bool { return f.add("y") == nil })
	if len(f.bodies) != 7 {
		t.Errorf("%d frames, want 7", len(f.bodies))
	}
}

func TestRefusedLogIsLeftAsItWas(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(t *testing.T, opts *Options)
		want  string
	}{
		"synced frame damaged": {func(t *testing.T, o *Options) { testutil.FlipBit(t, o.Dir+"/"+disk.PosName(2048), 10) }, "frame at pos 2048"},
		"segment missing":      {func(t *testing.T, o *Options) { testutil.Must(t, simdisk.FS.Remove(o.Dir+"/"+disk.PosName(2048))) }, "is missing"},
		"all segments missing": {func(t *testing.T, o *Options) { testutil.Wipe(t, o.Dir) }, "was synced up to"},
		"larger segment size":  {func(_ *testing.T, o *Options) { o.SegmentSize *= 2 }, "has 2048 bytes"},
		"smaller segment size": {func(_ *testing.T, o *Options) { o.SegmentSize /= 2 }, "has 2048 bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			opts := options(root, true)
			f := mustOpen(t, opts)
			for range 6 {
				testutil.Must(t, f.add(strings.Repeat("x", 900)))
			}
			testutil.Must(t, f.Close())
			c.spoil(t, &opts)
			before := testutil.Tree(t, root)
			if _, err := openFramed(opts); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			if !maps.Equal(before, testutil.Tree(t, root)) {
				t.Error("the files changed")
			}
		})
	}
}

func TestTrimAndResetUnderReaders(t *testing.T) {
	opts := options(t.TempDir(), false)
	f := mustOpen(t, opts)
	var stop atomic.Bool
	var readers sync.WaitGroup
	for range 2 {
		readers.Go(func() {
			buf := make([]byte, testSegment)
			for !stop.Load() {
				pos := f.Start()
				_, err := f.ReadAt(buf, pos)
				if err == nil && bytes.Count(buf, []byte{byte(pos / testSegment)}) != len(buf) || err != nil && !errors.Is(err, ErrOutOfRange) {
					t.Errorf("segment at %d: %v, starts with %d", pos, err, buf[0])
				}
			}
		})
	}
	for i := range 40 {
		testutil.Must(t, f.Append(bytes.Repeat([]byte{byte(i)}, testSegment)))
		testutil.Must(t, f.Sync(f.End()))
		testutil.Must(t, f.Trim(f.End()-1))
		if f.Start() != int64(i)*testSegment {
			t.Fatalf("starts at %d after segment %d", f.Start(), i)
		}
	}
	testutil.Must(t, f.Reset(100*testSegment))
	stop.Store(true)
	readers.Wait()
	testutil.Must(t, f.Close())
	if f = mustOpen(t, opts); f.Start() != 100*testSegment || f.End() != f.Start() {
		t.Errorf("after Reset the log spans %d to %d", f.Start(), f.End())
	}
}

func TestLockExcludes(t *testing.T) {
	dir := t.TempDir() + "/new/store"
	lock, err := Lock(simdisk.FS, dir)
	testutil.Must(t, err)
	if _, err := Lock(simdisk.FS, dir); !errors.Is(err, disk.ErrLocked) {
		t.Errorf("second lock: %v", err)
	}
	testutil.Must(t, lock.Close())
	lock, err = Lock(simdisk.FS, dir)
	testutil.Must(t, err)
	testutil.Must(t, lock.Close())
}
