package disk

// trickleBytes take a disk about as long as one sync of a busy log.
const trickleBytes = 512 << 10

// Trickle returns f for one goroutine's background work. It syncs as it writes, so that
// a sync of the log never finds tens of megabytes ahead of it in the disk's queue.
// Any part of what is written may reach the disk early in any case, so that changes nothing else.
func Trickle(f File) File { return &trickle{File: f} }

type trickle struct {
	File
	unsynced int
}

func (t *trickle) WriteAt(p []byte, off int64) (int, error) {
	if t.unsynced >= trickleBytes {
		if err := t.Sync(); err != nil {
			return 0, err
		}
	}
	t.unsynced += len(p)
	return t.File.WriteAt(p, off)
}

func (t *trickle) Sync() error {
	t.unsynced = 0
	return t.File.Sync()
}
