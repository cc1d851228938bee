package store

import (
	"errors"
	"math"
	"time"

	"dlnode/cq"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/meter"
	"dlnode/internal/storage/deferred"
)

// Meter returns the store as monitoring sees it.
func (s *Store) Meter() meter.Store { return metered{s} }

type metered struct{ s *Store }

func (m metered) Traffic() meter.Traffic {
	st := &m.s.stats
	return meter.Traffic{
		MessagesIn: st.totals[messagesPut].Load(), BytesIn: st.bytesPut.Load(), Failed: st.putsFailed.Load(),
		MessagesOut: st.messagesOut.Load(), BytesOut: st.bytesOut.Load(),
		Send: st.putTimes.Read(), Sync: m.s.log.Syncs(),
	}
}

func (m metered) Health() meter.Health {
	return meter.Health{Ends: m.s.mode.MemberEnds(), DiskFull: m.s.diskFull(), UnreadDeleted: m.s.retention.lost.Load()}
}

func (m metered) Disks() (_ map[string]disk.Usage, failures error) {
	all := map[string]disk.Usage{}
	for _, dir := range append(m.s.log.Dirs(), m.s.opts.Dir) {
		u, err := disk.For(dir).Usage(dir)
		if failures = errors.Join(failures, err); err == nil {
			all[dir] = u
		}
	}
	return all, failures
}

func (m metered) Pos(topic string, queue int32, offset int64) (int64, error) {
	var unit [1]cq.Unit
	if n, err := m.s.fsm.Units(cq.ID{Topic: topic, Queue: queue}, offset, unit[:]); n == 0 {
		return -1, err
	}
	return unit[0].Pos, nil
}

// noteDue has w due no later than a delay after a message was stored, if that is still in its queue.
func (m metered) noteDue(w *meter.Waiting, id cq.ID, offset int64, delay time.Duration) error {
	at, err := m.s.Locate(id.Topic, id.Queue, offset)
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	if due := at.StoreTime.Add(delay); err == nil && (w.Due.IsZero() || due.Before(w.Due)) {
		w.Due = due
	}
	return err
}

func (m metered) Levels() (w meter.Waiting, err error) {
	for queue := range int32(maxDelayLevels) {
		if from, to := m.s.machines.Delays.Undelivered(queue); from < to {
			w.Count += to - from
			err = errors.Join(err, m.noteDue(&w, cq.ID{Topic: ScheduleTopic, Queue: queue}, from, m.s.machines.Delays.Delay(queue)))
		}
	}
	return w, err
}

func (m metered) Timers() (w meter.Waiting, err error) {
	if w.Count = m.s.machines.Timers.Pending(); w.Count == 0 {
		return w, nil
	}
	_, next, err := m.s.machines.Timers.Due(0, 0)
	if err == nil && next != math.MaxInt64 {
		w.Due = time.UnixMilli(next)
	}
	return w, err
}

func (m metered) Transactions() (w meter.Waiting, err error) {
	oldest, open := m.s.machines.Transactions.List(0, 1)
	if w.Count = int64(open); len(oldest) > 0 {
		err = m.noteDue(&w, deferred.Halves, oldest[0].Offset, 0)
	}
	return w, err
}
