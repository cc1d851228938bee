package simdisk

import (
	"maps"
	"math"
)

// SyncVolume implements disk.Volume.
func (d *Disk) SyncVolume(dir string) error {
	return d.do(Sync, dir, func() error {
		d.top.syncTree()
		return nil
	})
}

func (n *node) syncTree() {
	n.sync(0, math.MaxInt64)
	n.syncedNames = maps.Clone(n.names)
	for _, child := range n.names {
		child.syncTree()
	}
}
