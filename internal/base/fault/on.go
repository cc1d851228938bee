//go:build faults

package fault

import (
	"os"
	"time"
	"unsafe"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/fault/control"
)

var panel = new(control.Panel)

func init() {
	path := os.Getenv(control.Variable)
	if path == "" {
		return
	}
	var err error
	if panel, err = control.Open(path); err != nil {
		panic(err)
	}
}

// FS returns fsys with the faults that the test asks for.
func FS(fsys disk.FS) disk.FS {
	if os.Getenv(control.Variable) == "" {
		return fsys
	}
	return disk.NewFS(faultyFS{fsys.Driver()})
}

// Now is time.Now on a machine whose clock has been set: the wall reading is
// moved, and the monotonic one is not.
func Now() time.Time {
	offset := panel.Clock.Load()
	now := time.Now().Add(time.Duration(offset))
	// Add moves both, and package time has no way to move one.
	(*struct {
		_         uint64
		monotonic int64
	})(unsafe.Pointer(&now)).monotonic -= offset
	return now
}
