package store

import (
	"errors"
	"slices"
	"testing"

	"dlnode/internal/base/testutil"
)

func openAlone(t *testing.T) *Store {
	return newNodes(t, 0, func() Options { return small(t.TempDir()) }).open()
}

func putAndRead(t *testing.T, s *Store, m *Message) Message {
	t.Helper()
	r, err := s.Put(ctx, m)
	testutil.Must(t, err)
	records, err := s.Lookup(r.Pos)
	testutil.Must(t, err)
	read, err := records.Messages()
	testutil.Must(t, err)
	return read[0]
}

func TestTagAndKeysFindAMessage(t *testing.T) {
	t.Parallel()
	s, keys := openAlone(t), []string{"a", "b", "c", "d", "键"}
	batch := []Message{{Topic: "T", Body: []byte("0")}, {Topic: "T", Body: []byte("1"), Tag: "paid", Keys: keys}}
	_, err := s.PutBatch(ctx, batch)
	if testutil.Must(t, err); batch[1].Properties != "" {
		t.Errorf("the put changed its argument: %q", batch[1].Properties)
	}
	byKey, err := s.Query(Query{Topic: "T", Key: "键"})
	testutil.Must(t, err)
	byTag := drain(t, s, 0, Filter{Tags: []string{"paid"}})
	byMatch := drain(t, s, 0, Filter{Match: func(m *Message) bool { return m.Tag == "paid" && slices.Equal(m.Keys, keys) }})
	if got := numbers(t, slices.Concat(byKey.Records, byTag, byMatch)); !slices.Equal(got, []int{1, 1, 1}) {
		t.Errorf("key, tag and Match find %v", got)
	}
}

func TestAMessageThatWasReadIsPutWithWhateverWasChanged(t *testing.T) {
	t.Parallel()
	s := openAlone(t)
	first := &Message{Topic: "T", Properties: "KEYS\x01a  b\x02TAGS\x01old"}
	for name, c := range map[string]struct {
		change    func(*Message)
		tag, keys string
	}{
		"nothing":            {func(*Message) {}, "old", "a  b"},
		"the properties":     {func(m *Message) { m.Properties = m.Properties.With("TAGS", "new").With("KEYS", "c") }, "new", "c"},
		"properties removed": {func(m *Message) { m.Properties = "" }, "", ""},
		"the fields":         {func(m *Message) { m.Tag, m.Keys[1] = "new", "c" }, "new", "a c"},
		"fields emptied":     {func(m *Message) { m.Tag, m.Keys = "", nil }, "", ""},
		"one of each":        {func(m *Message) { m.Tag, m.Properties = "new", m.Properties.With("KEYS", "c") }, "new", "c"},
		"both alike":         {func(m *Message) { m.Tag, m.Properties = "new", m.Properties.With("TAGS", "new") }, "new", "a  b"},
	} {
		m := putAndRead(t, s, first)
		if m.Tag != "old" || !slices.Equal(m.Keys, []string{"a", "b"}) {
			t.Fatalf("read tag %q and keys %q", m.Tag, m.Keys)
		}
		c.change(&m)
		if got := putAndRead(t, s, &m); got.Tag != c.tag || got.Properties.Get("KEYS") != c.keys {
			t.Errorf("%s: stored %q, want tag %q and keys %q", name, got.Properties, c.tag, c.keys)
		}
	}
}

// A program may copy a message field by field, or keep it as JSON.
func TestACopyOfAMessageThatWasReadKeepsTheSpacingOfItsKeys(t *testing.T) {
	t.Parallel()
	s := openAlone(t)
	read := putAndRead(t, s, &Message{Topic: "T", Properties: "KEYS\x01a  b \x02TAGS\x01paid"})
	got := putAndRead(t, s, &Message{Topic: "T", Tag: read.Tag, Keys: read.Keys, Properties: read.Properties})
	if got.Properties != read.Properties {
		t.Errorf("stored %q, want %q", got.Properties, read.Properties)
	}
}

func TestBadTagsAndKeysAreRefused(t *testing.T) {
	t.Parallel()
	s := openAlone(t)
	for name, m := range map[string]Message{
		"two tags":             {Tag: "a", Properties: "TAGS\x01b"},
		"two lists of keys":    {Keys: []string{"a"}, Properties: "KEYS\x01b"},
		"a separator in a tag": {Tag: "a\x02DELAY\x013"},
		"a separator in a key": {Keys: []string{"a\x01"}},
		"a space in a key":     {Keys: []string{"a b"}},
		"an empty key":         {Keys: []string{""}},
		"too long a tag":       {Tag: string(slices.Repeat([]byte("x"), 1<<15))},
	} {
		m.Topic = "T"
		if _, err := s.Put(ctx, &m); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: got %v, want ErrInvalid", name, err)
		}
	}
}
