package deferred

import (
	"math"
	"strconv"
	"strings"
	"time"

	"dlnode/cq"
	"dlnode/fsm"
	"dlnode/internal/base/record"
	"dlnode/internal/base/wire"
)

const (
	// ScheduleTopic has a queue for each delay level: level 1 is queue 0.
	ScheduleTopic = "SCHEDULE_TOPIC_XXXX"
	// MaxDelayLevels is how many of its queues are delivered.
	MaxDelayLevels = 64

	// delaysTable has, for each of those queues, the next offset to deliver.
	delaysTable = fsm.OwnTables + "delays"
)

// DelayMark returns the mark for the delivery of the message at an offset of ScheduleTopic, as a property.
func DelayMark(queue int32, offset int64) string {
	return MarkProperty + record.NameEnd + strconv.Itoa(int(queue)) + ":" + strconv.FormatInt(offset, 10) + record.ValueEnd
}

// delayMarkOf returns the delayed message that r is the delivery of, if it is one.
func delayMarkOf(r record.Record) (queue int32, offset int64, ok bool) {
	text := markText(r)
	if text == "" || text[0] > '9' { // a Mark begins with a letter
		return 0, 0, false
	}
	queueText, offsetText, _ := strings.Cut(text, ":")
	id, queueErr := strconv.ParseInt(queueText, 10, 32)
	offset, offsetErr := strconv.ParseInt(offsetText, 10, 64)
	return int32(id), offset, queueErr == nil && offsetErr == nil
}

// DelayMachine knows how far each delay level has been delivered. All the messages
// of a level wait equally long, so they go in order, and one offset is the progress.
type DelayMachine struct {
	views  views
	meta   func(table, key string) (value string, ok bool)
	levels []time.Duration

	stamped map[int32]int64 // by queue, the offset after the last delivery that was stamped in this term
}

// Delay is how long the messages in a queue of ScheduleTopic wait. Past the top level it is that level's.
func (m *DelayMachine) Delay(queue int32) time.Duration {
	if len(m.levels) == 0 {
		return 0
	}
	return m.levels[min(int(max(queue, 0)), len(m.levels)-1)]
}

// Undelivered returns the offsets in a queue of ScheduleTopic that still wait.
func (m *DelayMachine) Undelivered(queue int32) (from, to int64) {
	v := m.views.LockView()
	defer m.views.UnlockView()
	return m.undelivered(queue, v)
}

func (m *DelayMachine) undelivered(queue int32, v fsm.View) (from, to int64) {
	next := m.progress(queue)
	first, end := v.Offsets(cq.ID{Topic: ScheduleTopic, Queue: queue})
	return max(first, next), end
}

func (m *DelayMachine) progress(queue int32) int64 {
	text, _ := m.meta(delaysTable, strconv.Itoa(int(queue)))
	next, _ := strconv.ParseInt(text, 10, 64) // a level that is absent has delivered nothing
	return next
}

// Topics gives each unit the time at which it is due, as RocketMQ does.
func (m *DelayMachine) Topics() []fsm.Topic {
	due := func(r record.Record) int64 { return r.StoreTime() + m.Delay(r.QueueID()).Milliseconds() }
	return []fsm.Topic{{Name: ScheduleTopic, TagCode: due, Configured: true}}
}

// Lead implements fsm.Machine.
func (m *DelayMachine) Lead() { m.stamped = map[int32]int64{} }

// Admit voids a delivery that is not its level's next: it is a repeat, or follows one that was lost.
func (m *DelayMachine) Admit(records []byte, _ int64, v fsm.View) (void int) {
	r, _ := record.Cut(records)
	if queue, offset, ok := delayMarkOf(r); ok {
		if next, _ := m.undelivered(queue, v); offset != max(next, m.stamped[queue]) {
			return 1
		}
	}
	return 0
}

// Stamped implements fsm.Machine.
func (m *DelayMachine) Stamped(r record.Record) {
	if queue, offset, ok := delayMarkOf(r); ok {
		m.stamped[queue] = offset + 1
	}
}

// Apply returns the progress that a delivery stands for. It does not use the view.
func (m *DelayMachine) Apply(r record.Record, _ fsm.View) []fsm.Change {
	// The Java broker copies a mark along with the other properties, so an old one can come again.
	if queue, offset, ok := delayMarkOf(r); ok && offset >= m.progress(queue) {
		return []fsm.Change{{Table: delaysTable, Key: strconv.Itoa(int(queue)), Value: strconv.FormatInt(offset+1, 10)}}
	}
	return nil
}

// Drop does nothing, since the machine has no state in memory.
func (*DelayMachine) Drop(cq.ID) {}

// Snapshot adds nothing to the metadata tables, which every checkpoint has.
func (*DelayMachine) Snapshot(b []byte, _ fsm.View) (_ []byte, needed bool) { return b, false }

// Restore reads nothing, as Snapshot writes nothing.
func (*DelayMachine) Restore(*wire.Reader, fsm.View) error { return nil }

// Oldest returns the position of the first delayed message that waits.
func (m *DelayMachine) Oldest(v fsm.View) (int64, error) {
	oldest := int64(math.MaxInt64)
	for queue := range int32(MaxDelayLevels) {
		if from, to := m.undelivered(queue, v); from < to {
			var unit [1]cq.Unit
			if n, err := v.Read(cq.ID{Topic: ScheduleTopic, Queue: queue}, from, unit[:]); n == 0 {
				return 0, err
			}
			oldest = min(oldest, unit[0].Pos)
		}
	}
	return oldest, nil
}
