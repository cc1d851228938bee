package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"

	"dlnode/internal/broker/replicas"
	"dlnode/store"
)

// keptOffset is a consumer offset that a slave took while its master was away.
// It is a stored format, and part of a HandOver.
type keptOffset struct {
	Offset int64 `json:"offset"`
	// Base is what the slave's log had then, if anything.
	Base *storedOffset `json:"base,omitempty"`
	// Generation is its queue's at that time.
	Generation string `json:"generation,omitempty"`
}

// merge returns what the log's value should become, and false if it should stay.
// That is so if it has been deleted or reset since the slave took k, or has come
// further. Merging twice does what merging once does.
func (k keptOffset) merge(v storedOffset, logged bool) (storedOffset, bool) {
	var base storedOffset
	if k.Base != nil {
		base = *k.Base
	}
	switch {
	case !logged:
		return storedOffset{Offset: k.Offset, Created: v.Created}, k.Base == nil
	case v.Resets != base.Resets, k.Base != nil && v.Created != base.Created:
	case k.Offset > v.Offset:
		return storedOffset{k.Offset, v.Resets, v.Created, v.Moved}, true
	case k.Offset < v.Offset && v == base: // it was moved back on the slave
		return storedOffset{k.Offset, v.Resets + 1, v.Created, v.Moved}, true
	}
	return v, false
}

// localState is what the broker keeps in the store's LocalMeta, as JSON.
type localState struct {
	Offsets map[string]keptOffset `json:"offsets,omitempty"`
	// HadSlave makes a master that starts wait a moment for its slave's offsets.
	HadSlave bool `json:"hadSlave,omitempty"`
	// WasSlave makes it wait before it gives new locks.
	WasSlave bool `json:"wasSlave,omitempty"`
	// Replicas are the other nodes, which may have messages that this one has deleted.
	Replicas map[string]replicas.Note `json:"replicas,omitempty"`
}

// keptOffsets holds the localState. It changes only within offsetWriter.exclusively.
type keptOffsets struct {
	mu    sync.Mutex
	state localState // its map is replaced, never changed
	// taken counts the rounds that added offsets, and handed those that the master has.
	taken, handed int
}

func (k *keptOffsets) snapshot() (state localState, taken int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.state, k.taken
}

func (k *keptOffsets) get(key string) (keptOffset, bool) {
	state, _ := k.snapshot()
	offset, ok := state.Offsets[key]
	return offset, ok
}

func (k *keptOffsets) empty() bool {
	state, _ := k.snapshot()
	return len(state.Offsets) == 0
}

// owed reports whether there are offsets that the master has not been given.
func (k *keptOffsets) owed() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.state.Offsets) > 0 && k.handed != k.taken
}

func (k *keptOffsets) markHanded(taken int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.handed = taken
}

func (w *offsetWriter) loadKept() {
	data, err := w.b.store.LocalMeta()
	if err == nil && data != nil {
		err = json.Unmarshal(data, &w.kept.state)
	}
	if err != nil {
		w.b.log.Error("cannot read the offsets that this node took as a slave: their consumers will get some messages again", "error", err)
	}
	w.kept.taken++
}

func (w *offsetWriter) saveKept(state localState, added bool) error {
	if err := w.b.store.SetLocalMeta(toJSON(state)); err != nil {
		return fmt.Errorf("%w: %w", store.ErrUnknownOutcome, err)
	}
	w.kept.mu.Lock()
	defer w.kept.mu.Unlock()
	if w.kept.state = state; added {
		w.kept.taken++
	}
	return nil
}

// keep is store for a slave without its master.
func (w *offsetWriter) keep(updates map[string]offsetUpdate) error {
	changed := map[string]keptOffset{}
	for key, u := range updates {
		if offset, ok, _ := w.b.storedOffset(key); u.changes(offset, ok) {
			k := keptOffset{Offset: u.offset, Generation: w.b.generation(key)}
			if v, logged, _ := w.b.loggedOffset(key); logged {
				k.Base = &v
			}
			changed[key] = k
		}
	}
	if len(changed) == 0 {
		return nil
	}
	state, _ := w.kept.snapshot()
	all := make(map[string]keptOffset, len(state.Offsets)+len(changed))
	maps.Copy(all, state.Offsets)
	maps.Copy(all, changed)
	state.Offsets = all
	return w.saveKept(state, true)
}

func (b *Broker) generation(key string) string {
	q, _ := parseOffsetKey(key) // a bad key names no queue
	return b.store.QueueGeneration(q.topic, q.id)
}

// sameQueue reports whether k's queue has not been deleted since.
func (b *Broker) sameQueue(key string, k keptOffset) bool { return k.Generation == b.generation(key) }

// keptChange returns what a kept offset would change in this replica's log.
func (b *Broker) keptChange(key string, k keptOffset) (store.MetaChange, bool) {
	q, err := parseOffsetKey(key)
	if err != nil || b.checkQueue(q.topic, q.id) != nil || !b.sameQueue(key, k) { // its topic has gone
		return store.MetaChange{}, false
	}
	v, counts := k.merge(b.offsetToChange(key))
	return v.change(key), counts
}

func parseOffsetKey(key string) (q queueOfGroup, err error) {
	group, rest, _ := strings.Cut(key, "/")
	topic, number, _ := strings.Cut(rest, "/")
	id, err := strconv.ParseUint(number, 10, 31)
	q = queueOfGroup{group, topic, int32(id)}
	if errors.Join(err, CheckGroup(group), store.CheckTopic(topic)) != nil || q.key() != key {
		return q, fmt.Errorf("%.60q is not group/topic/queueId", key)
	}
	return q, nil
}

// mergeKept stores a slave's offsets in a master's log.
func (b *Broker) mergeKept(offsets map[string]keptOffset) error {
	var changes []store.MetaChange
	for key, k := range offsets {
		if change, counts := b.keptChange(key, k); counts {
			q, _ := parseOffsetKey(key) // keptChange has checked it
			logged, _, _ := b.loggedOffset(key)
			changes = append(append(changes, b.historyChange(q, min(logged.Offset, k.Offset), nil)...), change)
		}
	}
	err := b.updateMeta(b.ctx, changes)
	if err == nil && len(changes) > 0 {
		b.log.Info("stored offsets that a slave took while its master was away", "queues", len(changes))
	}
	return err
}

// storeKept moves what a promoted slave has kept into its own log.
func (w *offsetWriter) storeKept() error {
	state, _ := w.kept.snapshot()
	if len(state.Offsets) == 0 {
		return nil
	}
	if err := w.b.mergeKept(state.Offsets); err != nil {
		return err
	}
	return w.dropKept(func(string, keptOffset) bool { return true })
}

// dropKept forgets offsets that the log has taken over, once that is durable.
func (w *offsetWriter) dropKept(done func(key string, k keptOffset) bool) error {
	state, _ := w.kept.snapshot()
	left := maps.Clone(state.Offsets)
	if maps.DeleteFunc(left, done); len(left) == len(state.Offsets) {
		return nil
	}
	if _, err := w.b.store.Flush(); err != nil {
		return err
	}
	state.Offsets = left
	return w.saveKept(state, false)
}
