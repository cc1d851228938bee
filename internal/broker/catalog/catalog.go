// Package catalog keeps the topics and consumer groups that exist, in the store's metadata.
//
//   - A lookup goes by this replica, which may lag. Only a confirmed leader may tell a client that something does not exist.
//   - Only a confirmed leader may call what changes them.
//   - A topic that is deleted and made again starts empty.
package catalog

import (
	"context"
	"errors"
	"fmt"

	"dlnode/store"
)

// Metadata is the part of the store that keeps tables in the log.
type Metadata interface {
	Meta(table, key string) (value string, ok bool)
	MetaTable(table string) map[string]string
	MetaCount(table string) int
	UpdateMeta(ctx context.Context, changes ...store.MetaChange) error
}

// UpdateAll stores changes that need not be atomic, in as many log entries as they take.
func UpdateAll(ctx context.Context, m Metadata, changes []store.MetaChange) error {
	if len(changes) == 0 {
		return nil
	}
	err := m.UpdateMeta(ctx, changes...)
	if !errors.Is(err, store.ErrInvalid) || len(changes) == 1 {
		return err
	}
	half := len(changes) / 2
	if err := UpdateAll(ctx, m, changes[:half]); err != nil {
		return err
	}
	if err := UpdateAll(ctx, m, changes[half:]); err != nil {
		return fmt.Errorf("%w: %w", store.ErrUnknownOutcome, err)
	}
	return nil
}

// CatchUp returns once this replica shows all that is in its log. A write that timed out may still take effect until then.
func CatchUp(ctx context.Context, m Metadata) error { return m.UpdateMeta(ctx) }

func has(m Metadata, table, key string) bool {
	_, ok := m.Meta(table, key)
	return ok
}
