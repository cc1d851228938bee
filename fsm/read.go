package fsm

import (
	"context"
	"strings"
	"sync"

	"dlnode/cq"
)

// Offsets returns a queue's first offset and the one after its last.
func (f *FSM) Offsets(id cq.ID) (minOffset, maxOffset int64) {
	f.viewMu.RLock()
	defer f.viewMu.RUnlock()
	return f.view.queues.Offsets(id)
}

// Queues returns the id of every queue, in order.
func (f *FSM) Queues() (ids []cq.ID) {
	f.viewMu.RLock()
	defer f.viewMu.RUnlock()
	for id := range f.view.queues.Ends() {
		ids = append(ids, id)
	}
	return ids
}

// Units fills units from offset on, as cq.Set.Read does.
func (f *FSM) Units(id cq.ID, offset int64, units []cq.Unit) (n int, err error) {
	err = f.read(func(v *view) (err error) {
		n, err = v.queues.Read(id, offset, units)
		return err
	})
	return n, err
}

// CheckQueue compares a queue's files with their checksums, and rebuilds them
// if they differ. Call it when a unit does not lead to its record.
func (f *FSM) CheckQueue(id cq.ID) error {
	return f.read(func(v *view) error { return v.queues.Check(id) })
}

// Find searches the index, as index.Index.Find does, and returns the index's
// newest time and position. After a rebuild visit may see a position again. It
// must not call the FSM.
func (f *FSM) Find(topic, key string, begin, end int64, visit func(pos int64) bool) (lastTime, lastPos int64, err error) {
	err = f.read(func(v *view) error {
		if v.index == nil {
			return nil
		}
		lastTime, lastPos = v.index.Last()
		return v.index.Find(topic, key, begin, end, visit)
	})
	return lastTime, lastPos, err
}

// Wait returns once the queue has a message at or past offset.
func (f *FSM) Wait(ctx context.Context, id cq.ID, offset int64) error {
	for {
		w := f.waiters.join(id) // before looking, so that no arrival is missed
		_, end := f.Offsets(id)
		var err error
		if end <= offset {
			select {
			case <-w.arrived:
			case <-ctx.Done():
				err = ctx.Err()
			case <-f.failed:
				err = f.Err()
			}
		}
		f.waiters.leave(id, w)
		if end > offset || err != nil {
			return err
		}
	}
}

// waiters has an entry for a queue only while someone waits on it.
type waiters struct {
	mu      sync.Mutex
	byQueue map[cq.ID]*waiter
}

type waiter struct {
	arrived chan struct{}
	count   int
}

func (ws *waiters) join(id cq.ID) *waiter {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byQueue[id]
	if w == nil {
		if ws.byQueue == nil {
			ws.byQueue = map[cq.ID]*waiter{}
		}
		id.Topic, w = strings.Clone(id.Topic), &waiter{arrived: make(chan struct{})}
		ws.byQueue[id] = w
	}
	w.count++
	return w
}

func (ws *waiters) leave(id cq.ID, w *waiter) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w.count--; w.count == 0 && ws.byQueue[id] == w {
		delete(ws.byQueue, id)
	}
}

func (ws *waiters) wake(ids []cq.ID) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, id := range ids {
		if w := ws.byQueue[id]; w != nil {
			close(w.arrived)
			delete(ws.byQueue, id)
		}
	}
}

func (ws *waiters) wakeAll() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, w := range ws.byQueue {
		close(w.arrived)
	}
	clear(ws.byQueue)
}
