package disk

import "golang.org/x/sys/unix"

// Birth returns a number that a copy of the file would not share: when it was
// created or, where that is not kept, its inode. It returns 0 if it cannot tell.
func Birth(path string) uint64 {
	var st unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME|unix.STATX_INO, &st) != nil {
		return 0
	}
	if st.Mask&unix.STATX_BTIME == 0 {
		return st.Ino
	}
	return uint64(st.Btime.Sec)*1e9 + uint64(st.Btime.Nsec)
}
