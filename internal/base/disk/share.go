package disk

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Share holds an existing lock file against all who would Lock it, and needs no
// right to write. It returns ErrLocked while one of them has it.
func Share(path string) (io.Closer, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return lockFirstByte(f, unix.F_RDLCK)
}
