package disk

import "github.com/KimMachineGun/automemlimit/memlimit"

// Memory returns the machine's RAM in bytes, or the limit of the process's cgroup if that is less.
// The page cache counts against that limit too.
func Memory() (int64, error) {
	size, err := memlimit.FromSystem()
	// An error here means that there is no limit, or none that can be seen, as in a chroot.
	if limit, err := memlimit.FromCgroup(); err == nil {
		size = min(size, limit)
	}
	return int64(size), err
}
