package staging

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dlnode/commitlog"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

var whole = map[string]string{"commitlog/0": "log", "state/checkpoint": "state"}

func write(dir string, files map[string]string) error {
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(simdisk.FS.MkdirAll(filepath.Dir(path)), simdisk.FS.With(path, disk.Create, func(f disk.File) error {
			_, err := f.WriteAt([]byte(content), 0) // and no sync
			return err
		})); err != nil {
			return err
		}
	}
	return nil
}

func fill(dir string) error {
	lock, err := commitlog.Lock(simdisk.FS, dir)
	if err != nil {
		return err
	}
	return errors.Join(write(dir, whole), lock.Close())
}

func expect(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	if got := testutil.Tree(t, dir); !maps.Equal(got, want) {
		t.Fatalf("%s holds %v, want %v", dir, got, want)
	}
}

// dying is a disk whose process is dead from some change of a name on.
type dying struct {
	disk.Driver
	left int
}

func (d *dying) step(do func() error) error {
	if d.left--; d.left < 0 {
		return errors.New("killed")
	}
	return do()
}

func (d *dying) Mkdir(p string) error  { return d.step(func() error { return d.Driver.Mkdir(p) }) }
func (d *dying) Remove(p string) error { return d.step(func() error { return d.Driver.Remove(p) }) }
func (d *dying) Rename(a, b string) error {
	return d.step(func() error { return d.Driver.Rename(a, b) })
}

func TestKilledAtEveryStepLeavesAllOrABarrier(t *testing.T) {
	for steps, barred := 2, 0; ; steps++ {
		target := t.TempDir()
		unmount := simdisk.Mount(target, &dying{simdisk.At(target), steps})
		built := Build(simdisk.FS, target, fill)
		unmount()
		if entries, _ := simdisk.FS.List(target); len(entries) == 0 {
			continue
		}
		if lock, err := commitlog.Lock(simdisk.FS, target); err == nil {
			testutil.Must(t, errors.Join(lock.Close(), remove(simdisk.FS, target, barrier, spent)))
		} else if barred++; strings.Contains(err.Error(), "did not finish") {
			testutil.Must(t, Build(simdisk.FS, target, fill))
		} else {
			t.Fatalf("after %d steps: %v", steps, err)
		}
		if expect(t, target, whole); built == nil {
			if barred < len(whole) {
				t.Fatalf("only %d kills came before the end", barred)
			}
			return
		}
	}
}

func TestOthersFilesAreNeverDeleted(t *testing.T) {
	for _, files := range []map[string]string{
		{"notes": "x"}, {"lock": ""}, {"lock/other": "x"}, {workDir + "/half": "x", "notes": "x"},
	} {
		target := t.TempDir()
		testutil.Must(t, write(target, files))
		if err := Build(simdisk.FS, target, fill); err == nil || !strings.Contains(err.Error(), "not empty") {
			t.Fatalf("with %v: %v", files, err)
		}
		expect(t, target, files)
	}
}

func TestRootOfAVolumeIsFilledInPlace(t *testing.T) {
	target := t.TempDir()
	testutil.Must(t, os.Mkdir(filepath.Join(target, disk.LostAndFound), 0o700))
	before, err := os.Stat(target)
	testutil.Must(t, errors.Join(err, Build(simdisk.FS, target, fill)))
	if after, err := os.Stat(target); err != nil || !os.SameFile(before, after) {
		t.Fatalf("the directory was replaced: %v", err)
	}
	expect(t, target, whole)
}

func TestFailureLeavesNothingAndASecondBuildIsKeptOut(t *testing.T) {
	target := filepath.Join(t.TempDir(), "store")
	err := Build(simdisk.FS, target, func(dir string) error { return errors.Join(fill(dir), Build(simdisk.FS, target, fill)) })
	if _, statErr := os.Stat(target); !errors.Is(err, disk.ErrLocked) || statErr == nil {
		t.Fatalf("got %v, and the target: %v", err, statErr)
	}
}

// settled reports whether target is a whole store. If not, it must be empty or barred, and a Build must mend it.
func settled(t *testing.T, target string) bool {
	t.Helper()
	entries, err := simdisk.FS.List(target)
	testutil.Must(t, err)
	open := len(entries) > 0 && !slices.ContainsFunc(entries, func(e disk.Entry) bool { return e.Name == barrier && e.IsDir })
	if !open {
		testutil.Must(t, Build(simdisk.FS, target, fill))
	}
	for name, want := range whole {
		if got, err := simdisk.FS.ReadFile(filepath.Join(target, name)); string(got) != want {
			t.Fatalf("%s holds %q: %v", name, got, err)
		}
	}
	return open
}

func TestPowerCutAtEveryStepLeavesAllOrABarrier(t *testing.T) {
	for calls, built := 1, false; !built; calls++ {
		for seed := range uint64(8) {
			d := testutil.Disk(t)
			target := filepath.Join(d.Root(), "store")
			d.CutPowerAfter(calls)
			built = Build(simdisk.FS, target, fill) == nil
			if d.Reboot(seed); !settled(t, target) && built {
				t.Fatalf("seed %d: the store was lost after Build had returned", seed)
			}
		}
	}
}

func TestBarrierOutlastsWhatCannotBeDeleted(t *testing.T) {
	d := testutil.Disk(t)
	target := filepath.Join(d.Root(), "store")
	stuck := filepath.Join(target, "commitlog")
	d.SetHook(func(op simdisk.Op, dir string) error {
		if op != simdisk.Name {
			return nil
		}
		// The second half of the store cannot be moved in, and the first cannot be deleted.
		moved, _ := simdisk.FS.List(stuck)
		left, _ := simdisk.FS.List(filepath.Join(target, workDir, "state"))
		if dir == stuck || dir == filepath.Join(target, workDir) && len(moved) > 0 && len(left) > 0 {
			return errors.New("I/O error")
		}
		return nil
	})
	if Build(simdisk.FS, target, fill) == nil {
		t.Fatal("it has succeeded")
	}
	d.SetHook(nil)
	settled(t, target)
}
