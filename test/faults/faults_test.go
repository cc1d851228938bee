package faults

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/testutil"
)

func TestMain(m *testing.M) { os.Exit(Isolate(m.Run, "")) }

func newVolume(t *testing.T) *Volume {
	Need(t, CanMount())
	v, err := NewVolume(filepath.Join(t.TempDir(), "v"), 32<<20)
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, v.Close()) })
	return v
}

func TestPowerCutKeepsOnlyWhatReachedTheDevice(t *testing.T) {
	v := newVolume(t)
	const pages = 256
	path := filepath.Join(v.dir, "file")
	for _, torn := range []bool{false, true} {
		testutil.Must(t, disk.OS.WriteFile(path, bytes.Repeat([]byte{1}, pages*block)))
		testutil.Must(t, v.CutPower()) // out of the cache, so that each page is dirtied alone
		testutil.Must(t, disk.OS.With(path, disk.ReadWrite, func(f disk.File) (err error) {
			for page := range int64(pages) {
				_, writeErr := f.WriteAt(bytes.Repeat([]byte{2}, block), page*block)
				err = errors.Join(err, writeErr)
			}
			return err
		}))
		if torn {
			testutil.Must(t, v.Tear(rand.New(rand.NewPCG(1, 2))))
		}
		testutil.Must(t, v.CutPower())
		data, err := os.ReadFile(path)
		testutil.Must(t, err)
		old, fresh := bytes.Count(data, []byte{1})/block, bytes.Count(data, []byte{2})/block
		if old+fresh != pages || old == 0 || (fresh > 0) != torn {
			t.Errorf("torn %v: %d synced pages and %d unsynced ones are left", torn, old, fresh)
		}
	}
}

func TestVolumeFillsFailsAndHangs(t *testing.T) {
	v := newVolume(t)
	write := func() error { return disk.OS.WriteFile(filepath.Join(v.dir, "file"), make([]byte, 1<<20)) }
	testutil.Must(t, v.FailWrites())
	if write() == nil {
		t.Error("the failing device took a write")
	}
	testutil.Must(t, errors.Join(v.CutPower(), v.Fill()))
	if err := write(); !disk.IsFull(err) {
		t.Errorf("a write to the full volume: %v", err)
	}
	testutil.Must(t, errors.Join(v.Free(), v.Freeze()))
	written := make(chan error, 1)
	go func() { written <- write() }()
	select {
	case err := <-written:
		t.Fatalf("a write to the frozen volume returned %v", err)
	case <-time.After(100 * time.Millisecond):
	}
	testutil.Must(t, v.Thaw())
	testutil.Must(t, testutil.Receive(t, "the write", written))
}

func TestEveryDamageChangesTheFile(t *testing.T) {
	for _, size := range []int{12, 2000} {
		sound := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(sound)
		for _, d := range Damages {
			path := filepath.Join(t.TempDir(), "file")
			testutil.Must(t, errors.Join(os.WriteFile(path, sound, 0o600), d.Apply(path, int64(size-1))))
			if data, _ := os.ReadFile(path); bytes.Equal(data, sound) || (len(data) == size) == (d == Shorten || d == Delete) {
				t.Errorf("%s: %d bytes became %d, equal %v", d, size, len(data), bytes.Equal(data, sound))
			}
		}
	}
}

func TestLinks(t *testing.T) {
	addr := testutil.Addr(t)
	listen := func() net.Listener {
		listener, err := net.Listen("tcp", addr)
		testutil.Must(t, err)
		go func() {
			for c, err := listener.Accept(); err == nil; c, err = listener.Accept() {
				go func() { _, _ = io.Copy(c, c); _ = c.Close() }()
			}
		}()
		return listener
	}
	listener := listen()
	p, err := NewProxy(addr)
	testutil.Must(t, err)
	defer func() { testutil.Must(t, errors.Join(p.Close(), listener.Close())) }()
	dial := func() error {
		c, err := net.Dial("tcp", p.Addr())
		if err == nil {
			_ = c.Close()
		}
		return err
	}
	// echo sends a byte during a fault, and returns how reading it ends once that has healed.
	echo := func(inject, heal func()) error {
		c, err := net.Dial("tcp", p.Addr())
		testutil.Must(t, err)
		defer func() { _ = c.Close() }()
		inject()
		_, err = c.Write([]byte{1})
		testutil.Must(t, errors.Join(err, c.SetDeadline(time.Now().Add(100*time.Millisecond))))
		if _, err := c.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("a read during the fault: %v", err)
		}
		heal()
		testutil.Must(t, c.SetDeadline(time.Now().Add(testutil.Patience)))
		_, err = c.Read(make([]byte, 1))
		return err
	}
	heal := func() { p.Set(Link{}) }
	testutil.Must(t, echo(func() { p.Set(Link{Replies: Hold}) }, heal))
	if w := new(Network); CanFilter() == nil {
		testutil.Must(t, echo(func() { testutil.Must(t, w.DropPackets(100, p)) }, func() { testutil.Must(t, w.Heal()) }))
		testutil.Must(t, errors.Join(w.DropPackets(10, p), w.Heal()))
	}
	testutil.Eventually(t, "a dropped request resets its connection", func() bool {
		return errors.Is(echo(func() { p.Set(Link{Requests: Drop}) }, heal), syscall.ECONNRESET)
	})
	testutil.Must(t, listener.Close())
	testutil.Eventually(t, "the proxy refuses as its target does", func() bool { return errors.Is(dial(), syscall.ECONNREFUSED) })
	listener = listen()
	testutil.Eventually(t, "the proxy is back", func() bool { return dial() == nil })
}
