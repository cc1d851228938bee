//go:build !faults

package fault

import (
	"time"

	"dlnode/internal/base/disk"
)

// FS returns fsys as it is.
func FS(fsys disk.FS) disk.FS { return fsys }

// Now is time.Now.
func Now() time.Time { return time.Now() }
