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
	disk.Mount("", faultyFS{disk.For("/")})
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
