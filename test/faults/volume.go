package faults

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"dlnode/internal/base/disk"
)

const block = 4096

// A Volume is an ext4 file system on a loop device. Its image is a sparse file
// on a tmpfs of its own, and holds exactly what has reached the device.
type Volume struct {
	dir, backing string
	size         int64
	mounted      bool
	thaw         func() error // nil unless it is frozen
}

// NewVolume mounts an empty volume of that many bytes on dir, which it creates.
// It needs CanMount.
func NewVolume(dir string, size int64) (*Volume, error) {
	if err := CanMount(); err != nil {
		return nil, err
	}
	v := &Volume{dir: dir, backing: dir + ".device", size: size}
	if err := errors.Join(os.MkdirAll(dir, 0o750), os.Mkdir(v.backing, 0o750)); err != nil {
		return nil, err
	}
	if err := mountTmpfs(v.backing, v.backingSize()); err != nil {
		return nil, err
	}
	err := command("mkfs.ext4", "-q", "-b", fmt.Sprint(block), "-m", "0", "-E", "lazy_itable_init=0,lazy_journal_init=0", v.image(), fmt.Sprint(size/block))
	if err == nil {
		err = v.mount()
	}
	if err == nil {
		err = errors.Join(os.Remove(filepath.Join(dir, "lost+found")), disk.OS.Driver().SyncDir(dir))
	}
	if err != nil {
		return nil, errors.Join(err, v.Close())
	}
	return v, nil
}

func (v *Volume) image() string { return filepath.Join(v.backing, "image") }

// backingSize leaves room for a copy, and for old images whose devices are not yet released.
func (v *Volume) backingSize() int64 { return 8 * v.size }

// mount turns the journal's timer off, so that nothing is committed while the image is copied.
func (v *Volume) mount() error {
	err := command("mount", "-n", "-t", "ext4", "-o", "loop,commit=3600,noatime", v.image(), v.dir)
	v.mounted = err == nil
	return err
}

func (v *Volume) unmount() error {
	if !v.mounted {
		return nil
	}
	v.mounted = false
	return errors.Join(v.Thaw(), unmount(v.dir))
}

// Close discards the volume. Whoever used it must have ended.
func (v *Volume) Close() error {
	return errors.Join(v.unmount(), unmount(v.backing), os.Remove(v.backing))
}

// CutPower drops all that has not reached the device, and mounts what is left.
// Kill the node first. It also ends FailWrites.
func (v *Volume) CutPower() error {
	cut := v.image() + ".cut"
	if err := resizeTmpfs(v.backing, v.backingSize()); err != nil {
		return err
	}
	if err := copySparse(v.image(), cut); err != nil {
		return err
	}
	if err := errors.Join(v.unmount(), os.Rename(cut, v.image())); err != nil {
		return err
	}
	return v.mount()
}

func copySparse(from, to string) (err error) {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, src.Close()) }()
	dst, err := os.Create(to)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dst.Close()) }()
	for end := int64(0); ; {
		begin, err := src.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, syscall.ENXIO) {
			size, err := src.Seek(0, io.SeekEnd)
			return errors.Join(err, dst.Truncate(size))
		}
		if err == nil {
			end, err = src.Seek(begin, unix.SEEK_HOLE)
		}
		if err == nil {
			_, err = io.Copy(io.NewOffsetWriter(dst, begin), io.NewSectionReader(src, begin, end-begin))
		}
		if err != nil {
			return err
		}
	}
}

// Tear lets a random half of the unsynced pages reach the device, as the
// kernel's writeback might have. Call it between the kill and CutPower.
func (v *Volume) Tear(rng *rand.Rand) error {
	err := filepath.WalkDir(v.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		size, err := f.Seek(0, io.SeekEnd)
		for off := int64(0); off < size && err == nil; off += block {
			if rng.IntN(2) == 0 {
				err = writeBack(f, off, block)
			}
		}
		return errors.Join(err, f.Close())
	})
	// Pages of a fresh extent count only once the journal says so.
	return errors.Join(err, os.Chmod(v.dir, 0o750), disk.OS.Driver().SyncDir(v.dir))
}

// FailWrites makes the device fail every write to a block that it has not held before.
func (v *Volume) FailWrites() error {
	for {
		usage, err := disk.OS.Driver().Usage(v.backing)
		if err != nil {
			return err
		}
		if err = resizeTmpfs(v.backing, usage.Used); !errors.Is(err, syscall.EINVAL) { // or it has just grown
			return err
		}
	}
}

// Freeze blocks every write until Thaw. A process that is caught in one can
// be neither paused nor killed meanwhile.
func (v *Volume) Freeze() error {
	if !v.mounted || v.thaw != nil {
		return fmt.Errorf("%s is not mounted, or is frozen already", v.dir)
	}
	// A frozen file system outlives its namespace, so a child thaws it even if this process is killed.
	guard := exec.Command("sh", "-c", `read -r _; exec fsfreeze --unfreeze "$0"`, v.dir)
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := guard.StdinPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		return err
	}
	v.thaw = func() error { return errors.Join(pipe.Close(), guard.Wait()) }
	return command("fsfreeze", "--freeze", v.dir)
}

// Thaw ends a Freeze, if there is one.
func (v *Volume) Thaw() error {
	thaw := v.thaw
	if v.thaw = nil; thaw == nil {
		return nil
	}
	return thaw()
}

// Fill takes every free block, as another program might, until Free.
func (v *Volume) Fill() error {
	if !v.mounted {
		return fmt.Errorf("%s is not mounted", v.dir)
	}
	f, err := os.Create(filepath.Join(v.dir, "filler"))
	if err != nil {
		return err
	}
	for off, step := int64(0), v.size; step >= block; {
		if err := allocate(f, off, step); err == nil {
			off += step
		} else if step /= 2; !disk.IsFull(err) {
			return errors.Join(err, f.Close())
		}
	}
	return f.Close()
}

// Free undoes Fill.
func (v *Volume) Free() error { return disk.OS.Remove(filepath.Join(v.dir, "filler")) }
