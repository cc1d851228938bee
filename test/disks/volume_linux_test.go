package disks

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/testutil"
	"dlnode/test/cluster"
)

const mib = 1 << 20

// unsharedVar holds the id of the process that made its child a mount namespace.
const unsharedVar = "DLNODE_TEST_UNSHARED_BY"

var (
	binary      string
	noNamespace error
)

// TestMain runs the tests again in a child whose mounts nobody else sees, and which end with it.
func TestMain(m *testing.M) {
	if os.Getenv(unsharedVar) == fmt.Sprint(os.Getppid()) {
		os.Exit(cluster.Main(m.Run, &binary))
	}
	runtime.LockOSThread() // Pdeathsig goes by the thread
	child := exec.Command("/proc/self/exe", os.Args[1:]...)
	child.Env = append(os.Environ(), fmt.Sprint(unsharedVar, "=", os.Getpid()))
	child.Stdout, child.Stderr = os.Stdout, os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if noNamespace = child.Start(); noNamespace != nil {
		os.Exit(m.Run())
	}
	if child.Wait() != nil {
		os.Exit(1)
	}
}

// tempDir skips the test unless it may mount.
func tempDir(t *testing.T) string {
	if noNamespace != nil {
		t.Skipf("needs root, for a private mount namespace: %v", noNamespace)
	}
	return t.TempDir()
}

// tmpfs mounts a file system of that size on dir, until the test ends.
func tmpfs(t *testing.T, dir string, size int) {
	testutil.Must(t, os.MkdirAll(dir, 0o750))
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprint("size=", size)); errors.Is(err, os.ErrPermission) {
		t.Skipf("may not mount a tmpfs: %v", err)
	} else {
		testutil.Must(t, err)
	}
	t.Cleanup(func() { testutil.Must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
}

// newImage makes a sparse file with an ext4 file system in it.
func newImage(t *testing.T, path string, size int) {
	out, err := exec.Command("mkfs.ext4", "-q", "-b", "4096", path, fmt.Sprint(size/4096)).CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		t.Skip(err)
	}
	if err != nil {
		t.Fatalf("mkfs.ext4: %v: %s", err, out)
	}
}

// mountImage mounts it on dir, through a loop device that is freed with the mount.
func mountImage(t *testing.T, image, dir string) (unmount func()) {
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		t.Skipf("needs loop devices: %v", err)
	}
	testutil.Must(t, os.MkdirAll(dir, 0o750))
	if out, err := exec.Command("mount", "-n", "-t", "ext4", "-o", "loop", image, dir).CombinedOutput(); err != nil {
		t.Fatalf("mount %s: %v: %s", image, err, out)
	}
	mounted := true
	unmount = func() {
		if mounted {
			mounted = false
			testutil.Must(t, syscall.Unmount(dir, syscall.MNT_DETACH))
		}
	}
	t.Cleanup(unmount)
	return unmount
}

// fill takes up a volume that the test has mounted, as another program would,
// until that share of it is used. At 100 it leaves no byte, not even to root.
func fill(t *testing.T, dir string, percent int64) (free func()) {
	f, err := os.Create(filepath.Join(dir, "filler"))
	testutil.Must(t, err)
	for block := make([]byte, 4096); ; {
		u, err := disk.OS.Driver().Usage(dir)
		if testutil.Must(t, err); percent < 100 && 100*u.Used >= percent*(u.Used+u.Available) {
			break
		}
		if _, err := f.Write(block); disk.IsFull(err) {
			break
		} else {
			testutil.Must(t, err)
		}
	}
	testutil.Must(t, f.Close())
	return func() { testutil.Must(t, os.Remove(f.Name())) }
}
