package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

func startUnshared(child *exec.Cmd) error {
	runtime.LockOSThread() // Pdeathsig goes by the thread
	child.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	return child.Start()
}

// RaiseLoopback brings up lo, which a new network namespace has down.
func RaiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	lo, err := unix.NewIfreq("lo")
	if err == nil {
		lo.SetUint16(unix.IFF_UP)
		err = unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo)
	}
	return errors.Join(err, unix.Close(fd))
}

func mountTmpfs(dir string, size int64) error {
	return os.NewSyscallError("mount tmpfs", unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprint("size=", size)))
}

func resizeTmpfs(dir string, size int64) error {
	return os.NewSyscallError("resize tmpfs", unix.Mount("", dir, "", unix.MS_REMOUNT, fmt.Sprint("size=", size)))
}

func unmount(dir string) error {
	return os.NewSyscallError("unmount", unix.Unmount(dir, unix.MNT_DETACH))
}

// writeBack sends a range of a file's dirty pages to the device, and no metadata.
func writeBack(f *os.File, off, n int64) error {
	return unix.SyncFileRange(int(f.Fd()), off, n, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
}

func allocate(f *os.File, off, n int64) error { return unix.Fallocate(int(f.Fd()), 0, off, n) }
