package store

import (
	"fmt"
	"slices"
	"strings"

	"dlnode/internal/base/record"
)

// A message's labels are its tag and its keys. Only the properties are stored, so
// a read copies them to the fields Tag and Keys, and a put copies changes back.

// fillLabels sets Tag and Keys of a decoded message from its properties. Keys uses the capacity of buf.
func (m *Message) fillLabels(buf []string) {
	labels := record.ReadLabels(string(m.Properties))
	if labels.Tag != "" {
		m.Tag, m.asRead = labels.Tag, m.Properties
	}
	if labels.Keys != "" {
		m.Keys, m.asRead = appendKeys(buf, labels.Keys), m.Properties
	}
}

func appendKeys(dst []string, property string) []string {
	for key := range (record.Labels{Keys: property}).AllKeys {
		dst = append(dst, key)
	}
	return dst
}

// decodeForCallback is decode with the labels. Filters and dispatchers get one
// for each message, so a few keys share the message's allocation.
func decodeForCallback(r record.Record) *Message {
	both := &struct {
		message Message
		keys    [4]string
	}{message: decode(r)}
	both.message.fillLabels(both.keys[:0])
	return &both.message
}

// withLabelsStored returns messages whose properties have their Tag and Keys.
// It leaves the caller's alone, and copies them only if one has labels.
func withLabelsStored(messages []Message) ([]Message, error) {
	var copies []Message
	for i := range messages {
		if m := &messages[i]; m.Tag == "" && m.Keys == nil && m.asRead == "" {
			continue
		}
		if copies == nil {
			copies = slices.Clone(messages)
		}
		if err := copies[i].storeLabels(); err != nil {
			return nil, fmt.Errorf("%w message: %w", ErrInvalid, err)
		}
	}
	if copies == nil {
		return messages, nil
	}
	return copies, nil
}

// storeLabels writes Tag and Keys to the properties, unless they are as they were read.
func (m *Message) storeLabels() error {
	const separators = record.NameEnd + record.ValueEnd
	read := record.ReadLabels(string(m.asRead))
	if m.Tag != read.Tag {
		if strings.ContainsAny(m.Tag, separators) {
			return fmt.Errorf("tag %.100q: want no byte 1 or 2", m.Tag)
		}
		if err := m.replaceProperty("TAGS", read.Tag, m.Tag); err != nil {
			return err
		}
	}
	// Keys are compared as lists, since clients may put more spaces in the property than are needed.
	if slices.Equal(m.Keys, appendKeys(nil, read.Keys)) || slices.Equal(m.Keys, appendKeys(nil, m.Properties.Get("KEYS"))) {
		return nil
	}
	for _, key := range m.Keys {
		if key == "" || strings.ContainsAny(key, " "+separators) {
			return fmt.Errorf("key %.100q: want one word, with no byte 1 or 2", key)
		}
	}
	return m.replaceProperty("KEYS", read.Keys, strings.Join(m.Keys, " "))
}

// replaceProperty changes a property from one value to another. It fails if the caller has given it a third.
func (m *Message) replaceProperty(name, from, to string) error {
	if given := m.Properties.Get(name); given != from && given != to {
		return fmt.Errorf("the property %s is set to %.100q, and its field to %.100q: set only one", name, given, to)
	}
	m.Properties = m.Properties.With(name, to)
	return nil
}
