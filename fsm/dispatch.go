package fsm

import (
	"fmt"

	"dlnode/cq"
	"dlnode/index"
	"dlnode/internal/base/record"
	"dlnode/internal/storage/deferred"
)

// view is what is derived from the log.
type view struct {
	queues *cq.Set
	index  *index.Index // nil with NoIndex
	ledger deferred.Ledger
	// newKeys counts the index entries since the last snapshot: one message can have thousands.
	newKeys int64
	// partial is set by salvage, and unsettled if the ledger may then lack outcomes and deliveries.
	// With lostTimers the ledger is whole, but a timer that waits lies in the damage.
	partial, unsettled, lostTimers bool
}

// eachRecord visits the records of a run that lies at pos, checking their layout and stamps.
func eachRecord(pos int64, records []byte, visit func(record.Record) error) error {
	for len(records) > 0 {
		r, rest, err := record.Parse(records)
		if err == nil && r.Pos() != pos {
			err = fmt.Errorf("it is stamped with pos %d", r.Pos())
		}
		if err != nil {
			return fmt.Errorf("record at pos %d: %w: %w", pos, err, ErrCorrupt)
		}
		if err := visit(r); err != nil {
			return fmt.Errorf("record at pos %d: %w", pos, err)
		}
		pos, records = pos+int64(len(r)), rest
	}
	return nil
}

// describe returns what is derived from a record. The strings alias it.
func (f *FSM) describe(r record.Record) (cq.ID, cq.Unit, record.Labels) {
	topic, properties := r.Tail()
	id, labels := cq.ID{Topic: record.Text(topic), Queue: r.QueueID()}, record.ReadLabels(record.Text(properties))
	unit := cq.Unit{Pos: r.Pos(), Size: int32(len(r)), TagCode: record.TagCode(labels.Tag), StoreTime: r.StoreTime()}
	if id.Topic == ScheduleTopic {
		unit.TagCode = unit.StoreTime + f.Delay(id.Queue).Milliseconds()
	} else if id == deferred.Timers {
		unit.TagCode = deferred.Due(r)
	}
	return id, unit, labels
}

// dispatch indexes a message before it queues it: whoever has read it can find it by key.
func (f *FSM) dispatch(v *view, r record.Record) (cq.ID, error) {
	id, unit, labels := f.describe(r)
	if r.Indexed() && v.index != nil {
		for key := range labels.AllKeys {
			v.index.Add(id.Topic, key, unit.Pos, unit.StoreTime)
			v.newKeys++
		}
	}
	defer v.ledger.Apply(r, v.queues)
	if !r.Queued() {
		return id, nil
	}
	if f.opts.QueueExt && f.opts.Bitmap != nil {
		unit.Bitmap = string(f.opts.Bitmap(r))
	}
	return id, v.queues.Append(id, r.QueueOffset(), unit)
}

// applyRecord is Apply for one record.
func (f *FSM) applyRecord(r record.Record) error {
	if isMeta(r) {
		return f.applyMeta(r)
	}
	f.applyRestart(r)
	id, err := f.dispatch(f.view, r)
	if err != nil {
		return err
	}
	f.touched = append(f.touched, id)
	f.noteDelivery(r)
	if f.opts.Dispatch != nil && r.Indexed() {
		return f.opts.Dispatch(r)
	}
	return nil
}
