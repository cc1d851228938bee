package javastore

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"dlnode/commitlog"
	"dlnode/cq"
	"dlnode/fsm"
	"dlnode/internal/base/record"
	"dlnode/internal/storage/deferred"
	"dlnode/internal/storage/javameta"
)

// A DelaySearch finds the delayed messages that the Java broker has delivered. That broker
// marks no copy, and saves its progress only every ten seconds, but it delivers a level in order.
type DelaySearch struct {
	Log    *commitlog.Log
	State  State
	Replay Replay
	Clock  func() time.Time
	// InEntries says that the records lie inside Raft entries, so that a replay can start only where a segment does.
	InEntries bool
	// Read returns the record that a queue's unit points at.
	Read func(id cq.ID, offset int64, unit cq.Unit) (record.Record, error)
	// FirstStoreTime returns that of the first applied record from a segment's start on.
	FirstStoreTime func(pos int64) (storeTime int64, found bool, err error)
}

// delayKey is what a delayed message shares with its delivered copy.
type delayKey struct {
	topic, queue, uniqueKey string
	born                    int64
	reconsumed              int32
	body                    uint32
}

func delayKeyOf(r record.Record) delayKey {
	text := func(name string) string { return strings.Clone(r.Property(name)) }
	return delayKey{text(deferred.RealTopic), text(deferred.RealQueue), text("UNIQ_KEY"), r.BornTime(), r.ReconsumeTimes(), checksum(r.Body())}
}

// delayed is a message in a delay level's queue.
type delayed struct {
	key              delayKey
	queue            int32
	offset, due, pos int64
}

// at returns nil past the queue's end.
func (d *DelaySearch) at(queue int32, offset int64) (*delayed, error) {
	id, unit := cq.ID{Topic: deferred.ScheduleTopic, Queue: queue}, make([]cq.Unit, 1)
	if n, err := d.State.Units(id, offset, unit); n == 0 {
		return nil, err
	}
	r, err := d.Read(id, offset, unit[0])
	if err != nil {
		return nil, err
	}
	return &delayed{delayKeyOf(r), queue, offset, r.StoreTime() + d.State.Delays.Delay(queue).Milliseconds(), r.Pos()}, nil
}

// isAmbiguous reports whether a message that was delivered just before m has the same key.
// Its copy could pass for m's, and m would be lost. So m is taken to be undelivered.
func (d *DelaySearch) isAmbiguous(m *delayed) bool {
	const lookBack = 64
	for offset := max(m.offset-lookBack, 0); offset < m.offset; offset++ {
		if earlier, err := d.at(m.queue, offset); err != nil || earlier != nil && earlier.key == m.key {
			return true
		}
	}
	return false
}

// Progress searches the log past the position that was searched already. It returns the changes that
// move each level past the messages whose copies are there, and how far the log has been searched then.
func (d *DelaySearch) Progress(searched int64) ([]fsm.Change, int64, error) {
	var heads []*delayed // each level's first undelivered message
	end, from, due := d.State.Applied(), int64(math.MaxInt64), int64(math.MaxInt64)
	for queue := range int32(deferred.MaxDelayLevels) {
		next, _ := d.State.Delays.Undelivered(queue)
		head, err := d.at(queue, next)
		if err != nil {
			return nil, searched, err
		} else if head != nil && !d.isAmbiguous(head) {
			heads, from, due = append(heads, head), min(from, head.pos), min(due, head.due)
		}
	}
	if due > d.Clock().UnixMilli() {
		return nil, searched, nil
	}
	if searched <= end { // or the log has been cut
		from = max(from, searched)
	}
	// Skip the segments that were full before any of them was due.
	for next := from + d.Log.Room(from); next < end; next += d.Log.SegmentSize() {
		if first, found, err := d.FirstStoreTime(next); err != nil || !found || first >= due {
			break
		}
		from = next
	}
	if d.InEntries {
		from -= from % d.Log.SegmentSize()
	}
	progress := javameta.Table{}
	err := d.Replay.Each(from, end, func(r record.Record) (err error) {
		if topic, _ := r.Tail(); !r.Queued() || r.Property(deferred.RealTopic) != string(topic) {
			return nil
		}
		key := delayKeyOf(r)
		i := slices.IndexFunc(heads, func(h *delayed) bool { return h != nil && h.key == key && h.pos < r.Pos() && h.due <= r.StoreTime() })
		if i < 0 {
			return nil
		}
		queue, next := heads[i].queue, heads[i].offset+1
		progress[strconv.Itoa(int(queue))] = strconv.FormatInt(next, 10)
		heads[i], err = d.at(queue, next)
		return err
	})
	return Changes(d.State, javameta.Delays, progress), end, err
}
