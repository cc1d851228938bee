package broker

import (
	"cmp"
	"strconv"
	"strings"

	"dlnode/internal/base/record"
	"dlnode/internal/base/schema"
	"dlnode/internal/broker/catalog"
	"dlnode/internal/broker/refusal"
	"dlnode/internal/storage/deferred"
	"dlnode/store"
)

// innerBatchMask has the sysFlag bits of RocketMQ 5's batches within one record.
const innerBatchMask = 0xC0

// A draft is a send's messages as they are to be stored.
type draft struct {
	messages  []store.Message
	text      []byte // their properties
	deferral  deferral
	uniqueKey string // of the first message
	resent    bool   // it was read from a broker, as by mqadmin's queryMsgById -s
}

func illegal(format string, args ...any) error {
	return refusal.New(refusal.IllegalMessage, format, args...)
}

// prepare makes the send's draft.
func (s *SendRequest) prepare(c *Client) error {
	opts, m := &c.b.opts, s.Message
	s.draft, m.BornHost = draft{messages: s.messages[:0], text: s.text[:0]}, c.conn.Addr
	if err := cmp.Or(opts.permits(schema.PermWrite), checkTopic(m.Topic)); err != nil {
		return err
	}
	switch {
	case catalog.IsReserved(m.Topic):
		return refusal.New(refusal.NotPermitted, "topic %s is reserved for the broker", m.Topic)
	case m.SysFlag&innerBatchMask != 0:
		return illegal("inner batches are not supported")
	case len(m.Body) > opts.MaxMessageSize:
		return illegal("body too large: %d bytes: maxMessageSize is %d", len(m.Body), opts.MaxMessageSize)
	}
	isBatch := len(s.Batch) > 0
	if err := s.addProperties(string(m.Properties), isBatch, isBatch); err != nil {
		return err
	}
	if isBatch {
		return s.addBatch(m, s.Batch, opts)
	}
	m.Properties = s.endProperties(0, opts)
	// A committed message keeps TRAN_MSG. Sent on by another group's producer, it begins no
	// transaction: that producer's client would have put its own group in PGROUP.
	if s.deferral.half && s.resent && m.Properties.Get(deferred.Group) != s.ProducerGroup {
		s.deferral.half, m.Properties = false, m.Properties.Without("TRAN_MSG")
		m.SysFlag &^= record.TransactionMask
	}
	s.messages = append(s.messages, m)
	return s.deferral.apply(&s.messages[0], opts)
}

// addProperties appends to s.text the properties that are to be stored, and
// refuses those that ask for a feature which the broker lacks. With ofBatch they
// are the header's, and not one message's.
func (s *draft) addProperties(properties string, inBatch, ofBatch bool) error {
	if len(properties) > record.MaxProperties {
		return errProperties(len(properties))
	}
	for name, value := range record.Properties(properties) {
		switch name {
		case "CLUSTER": // the broker's to name
			s.resent = true
			continue
		case "MSG_REGION", "TRACE_ON", deferred.Repeats: // likewise
			continue
		case "INNER_MULTI_DISPATCH":
			return illegal("light message queues (INNER_MULTI_DISPATCH) are not supported")
		case "UNIQ_KEY":
			if ofBatch { // it identifies none of the batch's messages
				continue
			}
			if len(s.messages) == 0 {
				s.uniqueKey = value
			}
		case "DELAY":
			level, err := strconv.ParseInt(value, 10, 32)
			if err != nil {
				return illegal("DELAY is %.40q: want a level's number", value)
			}
			if s.deferral.delayed = level > 0; level > 0 && inBatch {
				return illegal("a batch cannot be delayed")
			}
		default:
			if err := s.deferral.note(name, value); err != nil {
				return err
			}
		}
		s.text = append(append(append(append(s.text, name...), record.NameEnd...), value...), record.ValueEnd...)
	}
	return nil
}

// endProperties completes the properties that begin at s.text[start].
func (s *draft) endProperties(start int, opts *Options) store.Properties {
	s.text = append(append(s.text, "CLUSTER"+record.NameEnd...), opts.ClusterName...)
	s.text = append(append(s.text, record.ValueEnd+"MSG_REGION"+record.NameEnd...), opts.Topics.Region...) // a 5.x consumer traces only a message that has a region
	if opts.Topics.NoTrace {
		s.text = append(s.text, record.ValueEnd+"TRACE_ON"+record.NameEnd+"false"...)
	}
	properties := store.Properties(record.Text(s.text[start:]))
	if s.resent && strings.EqualFold(properties.Get("WAIT"), "false") { // a retry's, and not its sender's choice
		return properties.Without("WAIT")
	}
	return properties
}

// addBatch gives each message the shared properties, which s.text holds, and then its own, which therefore win.
func (s *draft) addBatch(m store.Message, entries []store.Message, opts *Options) error {
	shared, stored, ofAll := len(s.text), 0, s.deferral
	for _, entry := range entries {
		start := len(s.text)
		s.text = append(s.text, s.text[:shared]...)
		s.deferral = ofAll
		if err := s.addProperties(string(entry.Properties), true, false); err != nil {
			return err
		}
		s.deferral.half = s.deferral.half && !s.resent // a committed message keeps TRAN_MSG
		if err := s.deferral.checkBatched(&m); err != nil {
			return err
		}
		m.Flag, m.Body, m.Properties = entry.Flag, entry.Body, s.endProperties(start, opts)
		if stored += record.MinSize + len(m.Topic) + len(m.Properties) + len(m.Body); stored > opts.MaxMessageSize {
			return illegal("batch too large: its first %d messages take %d bytes as records: maxMessageSize is %d",
				len(s.messages)+1, stored, opts.MaxMessageSize)
		}
		s.messages = append(s.messages, m)
	}
	return nil
}
