package disk

// Recreate leaves f sparse and of that size, whatever it held.
func Recreate(f File, size int64) error {
	// ext4 writes a file out on close once it has been cut to zero, so a new one is not.
	if old, err := f.Size(); err != nil {
		return err
	} else if old > 0 {
		if err := f.Resize(0); err != nil {
			return err
		}
	}
	return f.Resize(size)
}

// Volume is a Driver that can sync everything on the volume that holds dir in one
// call. For thousands of files that is far cheaper than a call each.
type Volume interface {
	SyncVolume(dir string) error
}
