package simdisk

import (
	"maps"
	"math/rand/v2"
	"slices"

	"dlnode/internal/base/disk"
)

// node is a directory or a file, both as the page cache has it and as the disk does.
type node struct {
	names, syncedNames map[string]*node // nil for a file

	data, synced []byte
	// unsynced has, for each sector, every content it has had since its last sync.
	unsynced map[int64][][]byte
}

func newDir() *node { return &node{names: map[string]*node{}, syncedNames: map[string]*node{}} }

func (n *node) isDir() bool { return n.names != nil }

func (n *node) used() int64 {
	total := int64(len(n.data))
	for _, child := range n.names {
		total += child.used()
	}
	return total
}

func resized(b []byte, size int64) []byte {
	if size <= int64(len(b)) {
		return b[:size]
	}
	return append(b, make([]byte, size-int64(len(b)))...)
}

// write changes bytes inside the file's current length.
func (n *node) write(p []byte, off int64) {
	copy(n.data[off:], p)
	if n.unsynced == nil {
		n.unsynced = map[int64][][]byte{}
	}
	for at := off - off%disk.SectorSize; at < off+int64(len(p)); at += disk.SectorSize {
		sector := n.data[at:min(at+disk.SectorSize, int64(len(n.data)))]
		n.unsynced[at] = append(n.unsynced[at], slices.Clone(sector))
	}
}

func (n *node) resize(size int64) {
	if cut := int64(len(n.data)) - size; cut > 0 {
		n.write(make([]byte, cut), size)
	}
	n.data = resized(n.data, size)
}

// sync makes the length durable, and the sectors that overlap [from, to).
func (n *node) sync(from, to int64) {
	n.synced = resized(n.synced, int64(len(n.data)))
	for at, versions := range n.unsynced {
		if at+disk.SectorSize <= from || at >= to {
			continue
		}
		if at < int64(len(n.synced)) {
			copy(n.synced[at:], versions[len(versions)-1])
		}
		delete(n.unsynced, at)
	}
}

// afterPowerCut returns what is found on the disk when each unsynced change
// survives with probability keep.
func (n *node) afterPowerCut(rng *rand.Rand, keep float64) *node {
	if n.isDir() {
		dir := newDir()
		all := maps.Clone(n.names)
		maps.Copy(all, n.syncedNames)
		for _, name := range slices.Sorted(maps.Keys(all)) {
			child := n.syncedNames[name]
			if rng.Float64() < keep {
				child = n.names[name]
			}
			if child != nil {
				dir.names[name] = child.afterPowerCut(rng, keep)
			}
		}
		dir.syncedNames = maps.Clone(dir.names)
		return dir
	}
	data := slices.Clone(n.synced)
	if rng.Float64() < keep {
		data = resized(data, int64(len(n.data)))
	}
	for _, at := range slices.Sorted(maps.Keys(n.unsynced)) {
		for _, version := range n.unsynced[at] {
			if rng.Float64() < keep && at < int64(len(data)) {
				copy(data[at:], version)
			}
		}
	}
	return &node{data: data, synced: slices.Clone(data)}
}
