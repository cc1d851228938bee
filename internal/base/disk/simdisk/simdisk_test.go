package simdisk_test

import (
	"bytes"
	"errors"
	"syscall"
	"testing"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

// The store's crash tests are only as good as the outcomes this disk can produce.
func TestPowerCutLosesTearsAndReorders(t *testing.T) {
	outcomes, names := map[string]bool{}, map[int]bool{}
	for seed := range uint64(200) {
		d := testutil.Disk(t)
		path := d.Root() + "/f"
		testutil.Must(t, simdisk.FS.WriteFile(path, bytes.Repeat([]byte("o"), 3*disk.SectorSize)))
		testutil.Must(t, simdisk.FS.With(path, disk.ReadWrite, func(f disk.File) error {
			_, err := f.WriteAt(bytes.Repeat([]byte("n"), 2*disk.SectorSize), disk.SectorSize)
			return err
		}))
		testutil.Must(t, simdisk.FS.With(d.Root()+"/unsynced", disk.Create, disk.File.Sync))
		d.Reboot(seed)
		tree := testutil.Tree(t, d.Root())
		f := tree["f"]
		outcomes[f[:1]+f[disk.SectorSize:][:1]+f[2*disk.SectorSize:][:1]], names[len(tree)] = true, true
	}
	if len(outcomes) != 4 || !outcomes["ooo"] || !outcomes["ono"] || !outcomes["oon"] || !outcomes["onn"] {
		t.Errorf("sectors came back as %v", outcomes)
	}
	if !names[1] || !names[2] {
		t.Errorf("directories came back with %v names", names)
	}
}

func TestRetryOfAFailedSyncSavesNothing(t *testing.T) {
	d := testutil.Disk(t)
	path := d.Root() + "/f"
	testutil.Must(t, simdisk.FS.WriteFile(path, []byte("old")))
	testutil.Must(t, simdisk.FS.With(path, disk.ReadWrite, func(f disk.File) error {
		_, err := f.WriteAt([]byte("new"), 0)
		d.SetHook(func(simdisk.Op, string) error { return syscall.EIO })
		if err := f.Sync(); !errors.Is(err, syscall.EIO) {
			t.Errorf("sync: %v", err)
		}
		d.SetHook(nil)
		return errors.Join(err, f.Sync())
	}))
	d.Reboot(1)
	if got := testutil.Tree(t, d.Root())["f"]; got != "old" {
		t.Errorf("file holds %q", got)
	}
}

func TestFills(t *testing.T) {
	d := testutil.Disk(t)
	d.SetFree(100)
	testutil.Must(t, simdisk.FS.WriteFile(d.Root()+"/a", make([]byte, 60)))
	if err := simdisk.FS.WriteFile(d.Root()+"/b", make([]byte, 60)); !disk.IsFull(err) {
		t.Fatalf("second file: %v", err)
	}
	testutil.Must(t, simdisk.FS.Remove(d.Root()+"/a"))
	testutil.Must(t, simdisk.FS.WriteFile(d.Root()+"/b", make([]byte, 60)))
}
