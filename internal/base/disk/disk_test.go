package disk_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func TestFaultOnAMappingIsAnError(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	testutil.Must(t, simdisk.FS.With(path, disk.Create, func(f disk.File) error {
		testutil.Must(t, f.Allocate(1<<20))
		m, err := f.Map(1<<20, true)
		testutil.Must(t, err)
		testutil.Must(t, os.Truncate(path, 0))
		m.Prefetch(1<<20-10, 4096) // neither the missing page nor the mapping's end may stop it
		if _, err := m.ReadAt(make([]byte, 10), 1<<19); !errors.Is(err, syscall.EIO) {
			t.Errorf("read past the file's end: %v", err)
		}
		if _, err := m.WriteAt(make([]byte, 10), 1<<19); !errors.Is(err, syscall.EIO) {
			t.Errorf("write past the file's end: %v", err)
		}
		return m.Close()
	}))
}

func TestZeroClearsExactlyItsRange(t *testing.T) {
	dirs := []string{t.TempDir(), testutil.Disk(t).Root()}
	if dir, err := os.MkdirTemp("/dev/shm", "dlnode"); err == nil { // tmpfs has no call for it
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		dirs = append(dirs, dir)
	}
	for _, dir := range dirs {
		path, want := filepath.Join(dir, "f"), bytes.Repeat([]byte{7}, 3<<20)
		testutil.Must(t, simdisk.FS.WriteFile(path, want))
		testutil.Must(t, simdisk.FS.With(path, disk.ReadWrite, func(f disk.File) error { return f.Zero(1001, 2<<20) }))
		clear(want[1001:][:2<<20])
		if got, err := simdisk.FS.ReadFile(path); err != nil || !bytes.Equal(got, want) {
			t.Errorf("in %s: wrong content after Zero (%v)", dir, err)
		}
	}
}

func TestWriteFileLeavesOldOrNew(t *testing.T) {
	old, replacement := bytes.Repeat([]byte("o"), 2000), bytes.Repeat([]byte("n"), 1500)
	for calls := range 8 {
		for seed := range uint64(20) {
			d := testutil.Disk(t)
			path := d.Root() + "/f"
			testutil.Must(t, simdisk.FS.WriteFile(path, old))
			d.CutPowerAfter(calls)
			writeErr := simdisk.FS.WriteFile(path, replacement)
			d.Reboot(seed)
			got, err := simdisk.FS.ReadFile(path)
			if isOld := writeErr != nil && bytes.Equal(got, old); err != nil || !isOld && !bytes.Equal(got, replacement) {
				t.Fatalf("cut after %d calls, seed %d: %d bytes, %v", calls, seed, len(got), err)
			}
		}
	}
}
