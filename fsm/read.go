package fsm

import (
	"errors"

	"dlnode/cq"
)

// Offsets returns a queue's first offset and the one after its last.
func (f *FSM) Offsets(id cq.ID) (minOffset, maxOffset int64) {
	f.derivedMu.RLock()
	defer f.derivedMu.RUnlock()
	return f.derived.queues.Offsets(id)
}

// Queues returns the id of every queue, in order.
func (f *FSM) Queues() (ids []cq.ID) {
	f.derivedMu.RLock()
	defer f.derivedMu.RUnlock()
	for id := range f.derived.queues.Ends() {
		ids = append(ids, id)
	}
	return ids
}

// Units fills units from offset on, as cq.Set.Read does.
func (f *FSM) Units(id cq.ID, offset int64, units []cq.Unit) (n int, err error) {
	err = f.readDerived(func(d *derived) (err error) {
		n, err = d.queues.Read(id, offset, units)
		return err
	})
	return n, err
}

// CheckQueue compares a queue's files with their checksums, and rebuilds them
// if they differ. Call it when a unit does not lead to its record.
func (f *FSM) CheckQueue(id cq.ID) error {
	return f.readDerived(func(d *derived) error { return d.queues.Check(id) })
}

// Find searches the index, as index.Index.Find does, and returns the index's
// newest time and position. After a rebuild visit may see a position again. It
// must not call the FSM.
func (f *FSM) Find(topic, key string, begin, end int64, visit func(pos int64) bool) (lastTime, lastPos int64, err error) {
	err = f.readDerived(func(d *derived) error {
		if d.index == nil {
			return nil
		}
		lastTime, lastPos = d.index.Last()
		return d.index.Find(topic, key, begin, end, visit)
	})
	return lastTime, lastPos, err
}

// readDerived runs call. If that finds damage in the derived files, it rebuilds them and runs call once more.
func (f *FSM) readDerived(call func(*derived) error) error {
	try := func() (*derived, error) {
		f.derivedMu.RLock()
		defer f.derivedMu.RUnlock()
		if err := f.Err(); err != nil {
			return nil, err
		}
		return f.derived, call(f.derived)
	}
	d, err := try()
	if d == nil || !errors.Is(err, ErrCorrupt) {
		return err
	}
	f.saveMu.Lock()
	if f.derived == d && f.Err() == nil { // or another reader was first
		_ = f.rebuild(err) // if it fails, so does try
	}
	f.saveMu.Unlock()
	_, err = try()
	return err
}
