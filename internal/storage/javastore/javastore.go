// Package javastore lets a classic store pass between dlnode and RocketMQ's Java
// broker, and lets a dlnode slave follow a Java master.
//
// Both programs write the same log and queues. But dlnode keeps topics, groups,
// consumer offsets and the progress of delays in the log, and the Java broker
// keeps them in config/*.json. This package keeps the two in agreement:
//
//   - A Survey reads what the Java broker left, and changes nothing.
//   - A take-over applies all of such a log at Open. A crash may interrupt it anywhere.
//   - Metadata that comes from the Java broker is an overlay: it is in the node's
//     tables but not in its log, until the node becomes a master and logs it.
//   - An Exporter writes config/ from the tables, so that the Java broker can start.
//   - The Java broker marks no delivery of a delayed or timed message. DelaySearch and
//     TimerSearch find its copies in the log. In doubt a message comes twice, and is never lost.
//
// A Mirror does all this for a running node.
package javastore

import (
	"hash/crc32"
	"path/filepath"

	"dlnode/fsm"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
	"dlnode/internal/storage/deferred"
)

// Files under a store's root.
const (
	// checkpointFile is the Java broker's. It makes one at every start and can do without, so dlnode
	// removes it as it takes over. If it is there, the Java broker had the store last.
	checkpointFile = "checkpoint"
	// takenFile says that dlnode has taken the store over, or has written to config/.
	takenFile = "state/taken"
	// planFile holds a Plan, as sealed JSON, until the take-over has carried it out.
	planFile = "state/adopting"
	// overlayFile exists while there is an overlay. It has the overlay's deletions,
	// which the tables cannot show, as the sealed body of a metadata record.
	overlayFile = "state/overlay"
)

// unitSize is the size of an entry in a queue's file.
const unitSize = 20

// State is what a store has applied of its log.
type State struct {
	*fsm.FSM
	deferred.Machines
}

// root is a store's root directory.
type root string

func (r root) path(name string) string            { return filepath.Join(string(r), name) }
func (r root) has(fsys disk.FS, name string) bool { return fsys.Exists(r.path(name)) }

// markTaken records that dlnode had the store last.
func (r root) markTaken(fsys disk.FS) error {
	if err := fsys.Remove(r.path(checkpointFile)); err != nil || r.has(fsys, takenFile) {
		return err
	}
	return fsys.WriteFileAll(r.path(takenFile), nil)
}

// HasOverlay reports whether the store in dir has metadata from the Java broker that is not in its log.
func HasOverlay(fsys disk.FS, dir string) bool { return root(dir).has(fsys, overlayFile) }

// IsTakingOver reports whether a take-over of the store in dir has begun and not finished.
func IsTakingOver(fsys disk.FS, dir string) bool { return root(dir).has(fsys, planFile) }

// A Replay visits a log's records from one frame to another, one write's records at a time.
type Replay func(from, to int64, visit func(pos int64, records []byte) error) error

// Each visits the records one by one.
func (replay Replay) Each(from, to int64, visit func(record.Record) error) error {
	return replay(from, to, func(_ int64, records []byte) error { return record.Each(records, visit) })
}

func checksum(data []byte) uint32 { return crc32.ChecksumIEEE(data) }
