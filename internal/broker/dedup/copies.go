package dedup

import (
	"cmp"
	"maps"
	"strconv"
	"strings"
	"time"

	"dlnode/internal/base/record"
	"dlnode/internal/storage/deferred"
	"dlnode/internal/storage/javameta"
	"dlnode/store"
)

// exempt reports whether a topic's messages share their unique keys by design.
func exempt(topic string) bool {
	return strings.HasPrefix(topic, record.RetryPrefix) || strings.HasPrefix(topic, record.DeadLetterPrefix)
}

// printOfRecord is the fingerprint of the send that r came from, or zero if it came from none.
func printOfRecord(r record.Record) fingerprint {
	topicBytes, propertyBytes := r.Tail()
	topic, properties := record.Text(topicBytes), store.Properties(record.Text(propertyBytes))
	if r.SysFlag()&record.TransactionMask != 0 || strings.HasPrefix(string(properties), "DLN_") {
		return 0
	}
	key := properties.Get("UNIQ_KEY")
	if topic = sentTopic(topic, properties); key == "" || exempt(topic) {
		return 0
	}
	return printOf(topic, key, r.BodyCRC())
}

func isRetriedHalf(r record.Record) bool {
	topic, properties := r.Tail()
	return string(topic) == deferred.HalfTopic && store.Properties(record.Text(properties)).Get(deferred.Repeats) != ""
}

// sentTopic is the topic that a stored message was sent to. A delayed one waits on another.
func sentTopic(stored string, properties store.Properties) string {
	switch stored {
	case store.ScheduleTopic, deferred.HalfTopic, deferred.TimerTopic, javameta.TimerTopic:
		return properties.Get(deferred.RealTopic)
	}
	return stored
}

// sentQueue is to the queue what sentTopic is to the topic.
func sentQueue(stored *store.Message) int32 {
	if sentTopic(stored.Topic, stored.Properties) == stored.Topic {
		return stored.QueueID
	}
	id, _ := strconv.ParseInt(stored.Properties.Get(deferred.RealQueue), 10, 32) // the store wrote it
	return int32(id)
}

// recent reports whether a first copy is young enough to answer a repeat that was
// born then. If its store time tells no age, the producer's own clock does.
func (s *Suppressor) recent(first *store.Message, born time.Time) bool {
	return s.inWindow(first.StoreTime) ||
		first.StoreTime.After(s.Clock()) && born.UnixMilli() > 0 && born.Sub(first.BornTime).Abs() <= s.Window
}

// inWindow reports whether a store time is recent. After a clock was ahead they lie in the future, and tell no age.
func (s *Suppressor) inWindow(stored time.Time) bool {
	return s.Clock().Sub(stored).Abs() <= s.Window
}

// findInTail returns the position of the last record with a fingerprint, or else -1.
func (s *Suppressor) findInTail(p fingerprint) (pos int64) {
	tail := s.logTail()
	tail.Start = max(tail.Start, tail.End-urgentTail)
	for pos = -1; pos < 0; {
		records, _ := tail.Back() // what cannot be read costs a duplicate
		if len(records) == 0 {
			break
		}
		for _, r := range records {
			if printOfRecord(r) == p {
				pos = r.Pos()
			}
		}
	}
	return pos
}

// storedCopies returns the messages that lie from pos on, if they are those that were sent.
func (s *Suppressor) storedCopies(pos int64, sent []store.Message) (copies []store.Message) {
	for i := range sent {
		records, err := s.Store.Lookup(pos)
		stored, parseErr := records.Messages()
		if cmp.Or(err, parseErr) != nil || !sameMessage(&stored[0], &sent[i]) || i > 0 && stored[0].QueueID != copies[0].QueueID {
			return nil
		}
		stored[0].Body = nil
		copies, pos = append(copies, stored[0]), pos+int64(len(records))
	}
	return copies
}

// sameMessage is stricter than a fingerprint: an application may change a tag, and send the object again.
func sameMessage(stored, sent *store.Message) bool {
	if sentTopic(stored.Topic, stored.Properties) != sent.Topic || stored.Flag != sent.Flag || string(stored.Body) != string(sent.Body) {
		return false
	}
	have, want := stored.Properties, sent.Properties
	for _, name := range []string{"MSG_REGION", "TRACE_ON", "WAIT"} { // each node adds its own, and not every release stores WAIT
		have, want = have.Without(name), want.Without(name)
	}
	if stored.Topic != sent.Topic {
		for _, name := range parkingProperties {
			have, want = have.Without(name), want.Without(name)
		}
	}
	return maps.Equal(maps.Collect(have.All()), maps.Collect(want.All()))
}

// parkingProperties are added to a message that waits.
var parkingProperties = []string{deferred.RealTopic, deferred.RealQueue, deferred.DueTime, deferred.Repeats, deferred.Sender}
