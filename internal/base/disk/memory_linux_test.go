package disk_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/testutil"
)

const rootVariable = "MEMORY_TEST_ROOT"

// With rootVariable set, the process prints Memory as it is under that root directory.
func TestMain(m *testing.M) {
	root := os.Getenv(rootVariable)
	if root == "" {
		os.Exit(m.Run())
	}
	if err := syscall.Chroot(root); err != nil {
		panic(err)
	}
	fmt.Print(disk.Memory())
}

func TestMemoryIsTheLeastOfRAMAndTheCgroupsLimits(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, for chroot")
	}
	var machine syscall.Sysinfo_t
	testutil.Must(t, syscall.Sysinfo(&machine))
	ram := int64(machine.Totalram) * int64(machine.Unit)
	v1 := func(limit string) map[string]string {
		return map[string]string{
			"proc/self/cgroup":             "4:memory:/docker/abc\n",
			"proc/self/mountinfo":          "30 20 0:26 /docker/abc /cgroup rw - cgroup cgroup rw,memory\n",
			"cgroup/memory.limit_in_bytes": limit,
		}
	}
	v2 := func(own, parent string) map[string]string {
		return map[string]string{
			"proc/self/cgroup":          "0::/pod/app\n",
			"proc/self/mountinfo":       "30 20 0:26 / /cgroup rw - cgroup2 cgroup2 rw\n",
			"cgroup/pod/app/memory.max": own,
			"cgroup/pod/memory.max":     parent,
		}
	}
	for name, tt := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"no /proc":          {nil, ram},
		"v1":                {v1("67108864\n"), 64 << 20},
		"v1 with no limit":  {v1("9223372036854771712\n"), ram},
		"v2":                {v2("67108864\n", "max\n"), 64 << 20},
		"v2 in its parent":  {v2("max\n", "33554432\n"), 32 << 20},
		"v2 with no limit":  {v2("max\n", "max\n"), ram},
		"v2 beyond the RAM": {v2(fmt.Sprintln(2*ram), "max\n"), ram},
	} {
		root := t.TempDir()
		for path, content := range tt.files {
			path = filepath.Join(root, path)
			testutil.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
			testutil.Must(t, os.WriteFile(path, []byte(content), 0o644))
		}
		cmd := exec.Command(os.Args[0])
		cmd.Env = append(os.Environ(), rootVariable+"="+root, "GORACE=atexit_sleep_ms=0")
		if got, err := cmd.Output(); err != nil || string(got) != fmt.Sprint(tt.want, nil) {
			t.Errorf("%s: got %s, %v; want %d", name, got, err, tt.want)
		}
	}
}
