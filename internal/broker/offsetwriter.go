package broker

import (
	"cmp"
	"errors"
	"maps"
	"sync"
	"time"

	"dlnode/internal/base/filter"
	"dlnode/internal/base/wait"
	"dlnode/internal/broker/consumers"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

type offsetUpdate struct {
	offset    int64
	raiseOnly bool
	reset     int64        // the pending one that its sender knows of
	filter    *filter.Spec // with which its messages were pulled, if that is known
	from      int64        // where its sender took the queue over, if this is its first commit, or else -1
}

func (u offsetUpdate) changes(stored int64, ok bool) bool {
	return !ok || u.offset > stored || u.offset < stored && !u.raiseOnly
}

// offsetWriter stores consumer offsets in rounds: one log entry holds the last
// value of each that changed while the previous entry was being committed.
// Queries join a round too, so they see every update that came before them.
type offsetWriter struct {
	b    *Broker
	wake chan struct{} // capacity 1
	stop chan struct{}
	wg   sync.WaitGroup

	kept          keptOffsets
	slaves        slaveTable
	subscriptions subscriptionWriter
	commits       consumers.Commits

	rounds sync.Mutex // held for each

	mu      sync.Mutex
	updates map[string]offsetUpdate
	waiters []*job
}

func (b *Broker) startOffsetWriter() {
	w := &offsetWriter{b: b, wake: make(chan struct{}, 1), stop: make(chan struct{})}
	b.offsets = w
	w.subscriptions = subscriptionWriter{
		logged: &b.logged, members: b.loggable, begin: b.begin, grace: b.opts.limits.rejoin,
		logEnd: func() int64 { return b.store.Status().MaxPos },
	}
	w.startClassic()
	w.wg.Go(w.loop)
}

// update takes over j.
func (w *offsetWriter) update(j *job, key string, u offsetUpdate) {
	raise := u.raiseOnly
	var outdated bool
	u.reset, outdated = j.c.knownReset(key, &j.req)
	w.mu.Lock()
	if w.updates == nil {
		w.updates = make(map[string]offsetUpdate)
		if raise {
			time.AfterFunc(cmp.Or(w.b.opts.OffsetFlushInterval, raiseDelay), w.signal)
		}
	}
	// An earlier update that a reset has outdated counts for nothing.
	if earlier, ok := w.updates[key]; ok && raise && earlier.reset >= u.reset {
		u.offset, u.raiseOnly = max(u.offset, earlier.offset), earlier.raiseOnly
	}
	if earlier, ok := w.updates[key]; ok && u.from < 0 && earlier.from >= 0 {
		u.from, u.filter = earlier.from, earlier.filter
	}
	if !outdated {
		w.updates[key] = u
	}
	if !raise {
		w.waiters = append(w.waiters, j)
		w.signal()
	}
	w.mu.Unlock()
	if raise {
		j.finish(new(remoting.Command))
	}
}

// await takes over a query.
func (w *offsetWriter) await(j *job) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiters = append(w.waiters, j)
	w.signal()
}

func (w *offsetWriter) signal() { wait.Wake(w.wake) }

func (w *offsetWriter) close() {
	close(w.stop)
	w.wg.Wait()
}

func (w *offsetWriter) loop() {
	for {
		select {
		case <-w.wake:
			w.exclusively(func() {})
		case <-w.stop:
			w.exclusively(func() {})
			return
		}
	}
}

// exclusively stores the updates that are waiting, and then runs f with no round under way.
func (w *offsetWriter) exclusively(f func()) {
	w.rounds.Lock()
	defer w.rounds.Unlock()
	w.round()
	f()
}

func (w *offsetWriter) round() {
	w.mu.Lock()
	updates, waiters := w.updates, w.waiters
	w.updates, w.waiters = nil, nil
	w.mu.Unlock()
	stale := w.subscriptions.takeStale()
	if updates == nil && waiters == nil && stale == nil && w.kept.empty() {
		return
	}
	// Only a current replica can tell that a value is unchanged, or answer a query.
	b := w.b
	var err error
	leads := b.store.ConfirmLeader(b.ctx) == nil
	maps.DeleteFunc(updates, func(key string, u offsetUpdate) bool {
		reset := b.pendingReset(key).Reset
		return reset != 0 && reset != u.reset
	})
	switch {
	case leads:
		if err = w.storeKept(); err == nil {
			err = w.storeSubscriptions(stale)
		}
		if err == nil {
			err = w.store(updates)
		}
	case b.alone():
		err = w.keep(updates)
	default:
		for _, j := range waiters {
			j.recall(store.ErrNotLeader)
		}
		return
	}
	for _, j := range waiters {
		switch {
		case j.kind.write:
			j.settle(new(remoting.Command), err)
		case err != nil:
			j.recall(err)
		default:
			j.settle(j.c.answerOffsetQuery(&j.req))
		}
	}
}

// storeSubscriptions fails only if this node no longer leads. A record that does not fit must not hold up offsets.
func (w *offsetWriter) storeSubscriptions(groups []string) error {
	b := w.b
	w.subscriptions.noteLead(true, b.store.LeadTerm())
	var changes []store.MetaChange
	for _, group := range groups {
		changes = append(changes, w.subscriptions.changes(group, time.Now())...)
	}
	if changes == nil {
		return nil
	}
	err := b.store.UpdateMeta(b.ctx, changes...)
	if half := len(groups) / 2; errors.Is(err, store.ErrInvalid) && half > 0 {
		return errors.Join(w.storeSubscriptions(groups[:half]), w.storeSubscriptions(groups[half:]))
	} else if errors.Is(err, store.ErrInvalid) || errors.Is(err, store.ErrDiskFull) {
		b.complain("cannot store a consumer group's subscriptions", "group", groups[0], "error", err)
		return nil
	}
	return err
}

func (w *offsetWriter) store(updates map[string]offsetUpdate) error {
	var changes []store.MetaChange
	created := map[string]bool{}
	for key, u := range updates {
		if w.b.pastRemadeEnd(key, u.offset) { // once the new queue came that far, it would skip messages
			continue
		}
		v, ok := w.b.offsetToChange(key)
		if !u.changes(v.Offset, ok) {
			if w.b.pendingReset(key).Reset == 0 {
				continue
			}
			u.offset = v.Offset // storing it ends the reset
		}
		if u.offset < v.Offset {
			v.Resets++
		}
		q, _ := parseOffsetKey(key) // it was made from a valid request
		// Only a group that exists has lag, and keeps its messages from being deleted.
		if g, create, _ := w.b.group(q.group); create && !created[q.group] && w.b.roomForGroup(q.group, len(created)) == nil {
			created[q.group], changes = true, append(changes, groupChange(q.group, g, true))
		}
		if from := v.Offset; u.offset > from || u.from >= 0 {
			if u.from >= 0 {
				from = min(from, u.from)
			}
			changes = append(changes, w.b.historyChange(q, from, u.filter)...)
		}
		changes = append(changes, storedOffset{u.offset, v.Resets, v.Created, v.Moved}.change(key))
	}
	return w.b.updateMeta(w.b.ctx, changes)
}
