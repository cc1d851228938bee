package fsm

import (
	"strconv"
	"strings"
	"time"

	"dlnode/cq"
	"dlnode/internal/base/record"
	"dlnode/internal/storage/deferred"
)

// A delayed message waits in the queue of its level, on ScheduleTopic. When it
// is due the log's writer appends a copy to its real queue, marked with the
// offset that it came from. That one record is both the delivery and the
// progress, so no crash or change of leader can part them.
const (
	// ScheduleTopic has a queue for each delay level: level 1 is queue 0.
	ScheduleTopic = "SCHEDULE_TOPIC_XXXX"
	// DeliveryProperty is the mark. It counts only as a record's first property.
	DeliveryProperty = deferred.MarkProperty

	delaysTable = OwnTables + "delays"
)

// DeliveryMark is the value of DeliveryProperty for the copy of that message.
func DeliveryMark(queue int32, offset int64) string {
	return strconv.Itoa(int(queue)) + ":" + strconv.FormatInt(offset, 10)
}

// delivered returns the delayed message that r is the copy of, if it is one.
func delivered(r record.Record) (queue int32, offset int64, ok bool) {
	_, properties := r.Tail()
	mark, ok := strings.CutPrefix(record.Text(properties), DeliveryProperty+record.NameEnd)
	if !ok || !r.Queued() || mark == "" || mark[0] > '9' { // a letter begins the marks of transactions and timers
		return 0, 0, false
	}
	mark, _, _ = strings.Cut(mark, record.ValueEnd)
	queueText, offsetText, _ := strings.Cut(mark, ":")
	id, queueErr := strconv.ParseInt(queueText, 10, 32)
	offset, offsetErr := strconv.ParseInt(offsetText, 10, 64)
	return int32(id), offset, queueErr == nil && offsetErr == nil
}

func (f *FSM) noteDelivery(r record.Record) {
	// The Java broker copies a mark along with the other properties, so an old one can come again.
	if queue, offset, ok := delivered(r); ok && offset >= f.delayProgress(queue) {
		f.setMeta(Change{Table: delaysTable, Key: strconv.Itoa(int(queue)), Value: strconv.FormatInt(offset+1, 10)})
	}
}

func (f *FSM) delayProgress(queue int32) int64 {
	progress, _ := f.Meta(delaysTable, strconv.Itoa(int(queue)))
	next, _ := strconv.ParseInt(progress, 10, 64)
	return next
}

// Undelivered returns the offsets in a queue of ScheduleTopic that still wait.
func (f *FSM) Undelivered(queue int32) (from, to int64) {
	next := f.delayProgress(queue)
	first, end := f.Offsets(cq.ID{Topic: ScheduleTopic, Queue: queue})
	return max(first, next), end
}

// Delay is how long the messages in a queue of ScheduleTopic wait. Past the top level it is that level's.
func (f *FSM) Delay(queue int32) time.Duration {
	levels := f.opts.DelayLevels
	if len(levels) == 0 {
		return 0
	}
	return levels[min(int(max(queue, 0)), len(levels)-1)]
}
