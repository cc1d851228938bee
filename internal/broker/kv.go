package broker

import (
	"fmt"
	"strings"

	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// A name server keeps a few settings for tools, as values by namespace and key.
const (
	// kvTable is the metadata table that maps namespace, kvSeparator and key to the value.
	kvTable     = "kv"
	kvSeparator = "\x00"

	maxKVName    = 255
	maxKVValue   = 8 << 10
	maxKVEntries = 10_000
)

type kvEntry struct{ key, value string }

func (f *fields) kvName(field string) string {
	name := f.text(field)
	if len(name) > maxKVName || strings.Contains(name, kvSeparator) {
		f.check(fmt.Errorf("field %s: want up to %d bytes, none of them NUL", field, maxKVName))
	}
	return name
}

func parseKVNamespace(f *fields) string { return f.kvName("namespace") + kvSeparator }

func parseKVKey(f *fields) string { return parseKVNamespace(f) + f.kvName("key") }

func parseKVEntry(f *fields) kvEntry {
	e := kvEntry{parseKVKey(f), f.text("value")}
	if len(e.value) > maxKVValue {
		f.check(fmt.Errorf("field value has %d bytes: want at most %d", len(e.value), maxKVValue))
	}
	return e
}

func (c *conn) putKV(e kvEntry) (*remoting.Command, error) {
	b := c.b
	if _, exists := b.store.Meta(kvTable, e.key); !exists && b.store.MetaCount(kvTable) >= maxKVEntries {
		return nil, refuse(remoting.SystemError, "the name server holds %d values, which is its limit", maxKVEntries)
	}
	return new(remoting.Command), b.store.UpdateMeta(b.ctx, store.MetaChange{Table: kvTable, Key: e.key, Value: e.value})
}

func (c *conn) deleteKV(key string) (*remoting.Command, error) {
	return new(remoting.Command), c.b.store.UpdateMeta(c.b.ctx, store.MetaChange{Table: kvTable, Key: key, Delete: true})
}

func (b *Broker) getKV(key string) (*remoting.Command, error) {
	value, ok := b.store.Meta(kvTable, key)
	if !ok {
		return nil, refuse(remoting.QueryNotFound, "there is no such key in that namespace")
	}
	resp := new(remoting.Command)
	resp.Add("value", value)
	return resp, nil
}

func (b *Broker) listKV(prefix string) (*remoting.Command, error) {
	table := map[string]string{}
	for key, value := range b.store.MetaTable(kvTable) {
		if key, ok := strings.CutPrefix(key, prefix); ok {
			table[key] = value
		}
	}
	if len(table) == 0 {
		return nil, refuse(remoting.QueryNotFound, "there is no such namespace")
	}
	return &remoting.Command{Body: toJSON(map[string]any{"table": table})}, nil
}
