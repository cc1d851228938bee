package store

import (
	"context"
	"fmt"

	"dlnode/fsm"
)

const (
	metaTopic = fsm.MetaTopic
	// maxMetaUpdate bounds the names and values of one UpdateMeta.
	maxMetaUpdate = 4 << 20
)

// MetaChange sets or deletes one key of a metadata table. Metadata is opaque
// to the store, and is kept in the log, so it is as durable and as replicated
// as messages are. The broker keeps topics and consumer offsets there.
type MetaChange struct {
	Table, Key, Value string
	// Delete removes the key instead.
	Delete bool
	// IfAbsent leaves a key that already has a value alone.
	IfAbsent bool
}

// UpdateMeta makes all the changes at once, and waits as Put does. Together
// they may have up to 4 MiB, and must fit a segment.
func (s *Store) UpdateMeta(ctx context.Context, changes ...MetaChange) error {
	converted, size := make([]fsm.Change, len(changes)), 0
	for i, c := range changes {
		converted[i] = fsm.Change(c)
		size += len(c.Table) + len(c.Key) + len(c.Value) + 5
	}
	if size > maxMetaUpdate {
		return fmt.Errorf("%w metadata update: %d bytes, but the limit is %d", ErrInvalid, size, maxMetaUpdate)
	}
	w := newWaiter()
	return w.await(ctx, func() error { return s.append(fsm.AppendChanges(nil, converted), w.done) })
}

// Meta returns one value, as far as this node has applied the log. See ConfirmLeader.
func (s *Store) Meta(table, key string) (value string, ok bool) { return s.fsm.Meta(table, key) }

// MetaTable returns a copy of a whole table, as Meta would.
func (s *Store) MetaTable(table string) map[string]string { return s.fsm.MetaTable(table) }
