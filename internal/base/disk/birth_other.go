//go:build !linux

package disk

import "golang.org/x/sys/unix"

// Birth returns a number that a copy of the file would not share, its inode, or 0 if it cannot tell.
func Birth(path string) uint64 {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return 0
	}
	return st.Ino
}
