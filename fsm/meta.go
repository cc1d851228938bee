package fsm

import (
	"fmt"
	"maps"
	"slices"

	"dlnode/internal/record"
	"dlnode/internal/wire"
)

// MetaTopic is the topic of the records that change metadata. They are marked
// as rolled back, which keeps them out of every queue and index, the Java
// broker's too.
const MetaTopic = "DLNODE_SYS_METADATA"

const metaVersion = 1

// Change sets or deletes one key of a metadata table.
type Change struct {
	Table, Key, Value string
	// Delete removes the key instead.
	Delete bool
	// IfAbsent leaves a key that already has a value alone.
	IfAbsent bool
}

// AppendChanges appends one record, still to be stamped, that makes all the changes at once.
func AppendChanges(dst []byte, changes []Change) []byte {
	body := wire.AppendInt(nil, metaVersion, int64(len(changes)))
	for _, c := range changes {
		for _, text := range [...]string{c.Table, c.Key, c.Value} {
			body = wire.AppendBytes(body, text)
		}
		body = wire.AppendBool(body, c.Delete, c.IfAbsent)
	}
	return record.Append(dst, &record.Fields{Topic: MetaTopic, SysFlag: record.RolledBack, Body: body})
}

func isMeta(r record.Record) bool {
	if r.Indexed() {
		return false
	}
	topic, _ := r.Tail()
	return string(topic) == MetaTopic
}

func (f *FSM) applyMeta(body []byte) error {
	r := wire.NewReader(body)
	if version := r.Uint(); version != metaVersion {
		return fmt.Errorf("metadata version %d, but this release reads %d", version, metaVersion)
	}
	f.metaMu.Lock()
	defer f.metaMu.Unlock()
	for range r.Count() {
		c := Change{Table: r.Text(), Key: r.Text(), Value: r.Text(), Delete: r.Bool(), IfAbsent: r.Bool()}
		if r.Err() != nil {
			break
		}
		f.meta.apply(c)
	}
	if err := r.Err(); err != nil {
		return fmt.Errorf("metadata: %w: %w", err, ErrCorrupt)
	}
	return nil
}

// Meta returns one value of a metadata table.
func (f *FSM) Meta(table, key string) (value string, ok bool) {
	f.metaMu.RLock()
	defer f.metaMu.RUnlock()
	value, ok = f.meta[table][key]
	return value, ok
}

// MetaTable returns a copy of a metadata table.
func (f *FSM) MetaTable(table string) map[string]string {
	f.metaMu.RLock()
	defer f.metaMu.RUnlock()
	return maps.Clone(f.meta[table])
}

// tables holds no empty table, so equal contents encode equally.
type tables map[string]map[string]string

func (t tables) apply(c Change) {
	_, present := t[c.Table][c.Key]
	switch {
	case c.IfAbsent && present:
	case c.Delete:
		if delete(t[c.Table], c.Key); len(t[c.Table]) == 0 {
			delete(t, c.Table)
		}
	case t[c.Table] == nil:
		t[c.Table] = map[string]string{c.Key: c.Value}
	default:
		t[c.Table][c.Key] = c.Value
	}
}

func (t tables) clone() tables {
	clone := make(tables, len(t))
	for name, table := range t {
		clone[name] = maps.Clone(table)
	}
	return clone
}

func (t tables) appendTo(b []byte) []byte {
	b = wire.AppendInt(b, int64(len(t)))
	for _, name := range slices.Sorted(maps.Keys(t)) {
		b = wire.AppendInt(wire.AppendBytes(b, name), int64(len(t[name])))
		for _, key := range slices.Sorted(maps.Keys(t[name])) {
			b = wire.AppendBytes(wire.AppendBytes(b, key), t[name][key])
		}
	}
	return b
}

func readTables(r *wire.Reader) tables {
	t := tables{}
	for range r.Count() {
		name := r.Text()
		for range r.Count() {
			t.apply(Change{Table: name, Key: r.Text(), Value: r.Text()})
		}
	}
	return t
}
