// Package testutil has what the store's tests share.
package testutil

import (
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/ports"
)

// Patience is how long a test waits for what must happen. It is no measure of speed.
const Patience = 30 * time.Second

// T is the part of testing.T that rapid.T has too.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// Must fails the test on an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Eventually waits until the condition holds.
func Eventually(t T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Receive waits for a value.
func Receive[V any](t T, what string, ch <-chan V) (value V) {
	t.Helper()
	select {
	case value = <-ch:
	case <-time.After(Patience):
		t.Fatalf("gave up waiting for %s", what)
	}
	return value
}

// Disk mounts a simulated disk until the test ends.
func Disk(t T) *simdisk.Disk {
	d := simdisk.New()
	t.Cleanup(d.Unmount)
	return d
}

// Addr reserves a loopback address until the test ends.
func Addr(t T) string {
	t.Helper()
	var set ports.Set
	addr, err := set.Reserve()
	Must(t, err)
	t.Cleanup(func() { _ = set.Close() })
	return addr
}

// FlipBit damages a file, durably.
func FlipBit(t T, path string, off int64) {
	t.Helper()
	Must(t, simdisk.FS.With(path, disk.ReadWrite, func(f disk.File) error {
		var b [1]byte
		if _, err := f.ReadAt(b[:], off); err != nil {
			return err
		}
		b[0] ^= 0x10
		if _, err := f.WriteAt(b[:], off); err != nil {
			return err
		}
		return f.Sync()
	}))
}

// Tree returns the content of every file under dir, by its path from there.
func Tree(t T, dir string) map[string]string {
	t.Helper()
	entries, err := simdisk.FS.List(dir)
	Must(t, err)
	tree := map[string]string{}
	for _, e := range entries {
		if e.IsDir {
			for name, content := range Tree(t, dir+"/"+e.Name) {
				tree[e.Name+"/"+name] = content
			}
			continue
		}
		data, err := simdisk.FS.ReadFile(dir + "/" + e.Name)
		Must(t, err)
		tree[e.Name] = string(data)
	}
	return tree
}

// Wipe deletes everything under dir.
func Wipe(t T, dir string) {
	t.Helper()
	Must(t, simdisk.FS.Prune(dir, func(disk.Entry) bool { return false }))
}
