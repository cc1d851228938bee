package store

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"iter"
	"net/netip"
	"strings"
	"time"

	"dlnode/internal/base/record"
)

// Message is one message, as put or as read.
type Message struct {
	Topic   string
	QueueID int32
	// Flag is the application's. SysFlag has RocketMQ's bits, such as "the body is compressed".
	Flag, SysFlag  int32
	ReconsumeTimes int32
	// Body is stored and returned untouched.
	Body []byte
	// Tag is what a Filter picks the message by, and Keys are what a Query finds
	// it by. A key has no spaces.
	//
	// They are stored as the properties TAGS and KEYS, so a message that is read
	// has each in both places. Set or change either the field or the property. A
	// put that gives the two different new values fails with ErrInvalid.
	Tag  string
	Keys []string
	// Properties are the application's own names and values, and RocketMQ's.
	Properties Properties
	BornTime   time.Time
	BornHost   netip.AddrPort
	// PreparedPos is the position of the half message that this one commits.
	PreparedPos int64

	// These two make a message wait, and are not set in one that is read.

	// Half makes the message wait for EndTransaction. It needs the property PGROUP.
	Half bool
	// DeliverAt, if it is in the future, makes the message wait until then. DELAY overrides it.
	DeliverAt time.Time

	// The store sets the rest, and ignores it in a put.

	QueueOffset int64
	// Pos is the physical offset: the record's position in the log.
	Pos       int64
	StoreTime time.Time
	StoreHost netip.AddrPort

	// asRead are the properties that Tag and Keys were filled from. A put
	// compares with them to tell whether the field or the property was changed.
	asRead Properties
}

// ID is the message's offset id, which RocketMQ's clients call offsetMsgId.
func (m *Message) ID() string { return Receipt{Pos: m.Pos, Host: m.StoreHost}.ID() }

// Receipt says where a message was stored.
type Receipt struct {
	Pos, QueueOffset int64
	StoreTime        time.Time
	Host             netip.AddrPort
}

// ID is the stored message's offset id.
func (r Receipt) ID() string { return string(r.AppendID(nil)) }

// AppendID appends ID to dst.
func (r Receipt) AppendID(dst []byte) []byte {
	const digits = "0123456789ABCDEF"
	var buf [28]byte
	for _, b := range binary.BigEndian.AppendUint64(record.AppendHost(buf[:0], r.Host), uint64(r.Pos)) {
		dst = append(dst, digits[b>>4], digits[b&15])
	}
	return dst
}

// ParseID returns the store host and the position that an offset id holds.
func ParseID(id string) (host netip.AddrPort, pos int64, err error) {
	raw, err := hex.DecodeString(id)
	if err != nil || len(raw) != 16 && len(raw) != 28 {
		return host, 0, fmt.Errorf("%w message id %.64q: want 32 or 56 hexadecimal digits", ErrInvalid, id)
	}
	at := len(raw) - 8
	return record.ParseHost(raw[:at]), int64(binary.BigEndian.Uint64(raw[at:])), nil
}

// CheckTopic returns ErrInvalid for a name that no message can be put to.
func CheckTopic(name string) error {
	if err := record.CheckTopic(name); err != nil {
		return fmt.Errorf("%w %w", ErrInvalid, err)
	}
	if name == metaTopic || name == ScheduleTopic {
		return fmt.Errorf("%w topic %s: it is the store's own", ErrInvalid, name)
	}
	return nil
}

// Properties are a message's names and values in RocketMQ's encoding: name,
// byte 1, value, with byte 2 between pairs. Neither may contain those bytes.
type Properties string

// Get returns the value of a property, or "".
func (p Properties) Get(name string) string { return record.Property(string(p), name) }

// All yields the names and values in order. Of two with one name, the later counts.
func (p Properties) All() iter.Seq2[string, string] { return record.Properties(string(p)) }

// With returns the properties with one set. An empty value removes it.
func (p Properties) With(name, value string) Properties {
	if p = p.Without(name); value == "" {
		return p
	}
	if p == "" || strings.HasSuffix(string(p), record.ValueEnd) {
		return p + Properties(name+record.NameEnd+value)
	}
	return p + Properties(record.ValueEnd+name+record.NameEnd+value)
}

// Without returns the properties with one removed.
func (p Properties) Without(name string) Properties {
	if p.Get(name) == "" {
		return p
	}
	var kept []string
	for n, v := range p.All() {
		if n != name {
			kept = append(kept, n+record.NameEnd+v)
		}
	}
	return Properties(strings.Join(kept, record.ValueEnd))
}

// Records are messages in RocketMQ's record format, back to back, as its
// protocol carries them.
type Records []byte

// Messages decodes the records, which may come from anywhere. The bodies alias them.
func (rs Records) Messages() ([]Message, error) {
	var messages []Message
	for len(rs) > 0 {
		r, rest, err := record.Parse(rs)
		if err == nil {
			err = r.CheckBody()
		}
		if err != nil {
			return nil, fmt.Errorf("record %d: %w", len(messages)+1, err)
		}
		m := decode(r)
		m.fillLabels(nil)
		messages, rs = append(messages, m), rest
	}
	return messages, nil
}

// propertiesOf aliases the record.
func propertiesOf(r record.Record) Properties {
	_, properties := r.Tail()
	return Properties(record.Text(properties))
}

// decode leaves Tag and Keys empty: see fillLabels. The body aliases the record.
func decode(r record.Record) Message {
	topic, properties := r.Tail()
	m := Message{
		Topic: string(topic), QueueID: r.QueueID(), Flag: r.Flag(), SysFlag: r.SysFlag(), ReconsumeTimes: r.ReconsumeTimes(),
		Body: r.Body(), Properties: Properties(properties), BornHost: r.BornHost(), PreparedPos: r.PreparedPos(),
		QueueOffset: r.QueueOffset(), Pos: r.Pos(), StoreTime: time.UnixMilli(r.StoreTime()), StoreHost: r.StoreHost(),
	}
	if born := r.BornTime(); born != 0 {
		m.BornTime = time.UnixMilli(born)
	}
	return m
}
