package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"dlnode/internal/base/wait"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

const (
	// locksTable is the metadata table that maps "group/topic/queueId" to a storedLock, as JSON.
	locksTable = "locks"
	// defaultLockLife is twice as long as stock clients trust a lock.
	defaultLockLife = 60 * time.Second
	maxLockRequest  = 1 << 20
)

// storedLock is a stored format, under the same rules as topic.
type storedLock struct {
	Holder string `json:"clientId"`
}

type heldLock struct {
	holder    string
	renewed   time.Time
	via       context.Context // of the connection that last took or renewed it; nil if this leader saw neither
	contested bool            // it has a mark in contestedTable
}

// lockKeeper gives each queue of a group to one orderly consumer at a time.
//
// The log has who holds a lock, and no time. A renewal writes nothing: a confirmed
// leader notes it on its monotonic clock. Whoever leads next takes every lock for
// renewed at that moment, which is after the last renewal that was answered. So no
// failover, restart or change of a clock shortens a lock, and neither does the
// deletion of its topic or group: its holder may not know. For a lock that another
// client wants, a leader may know an earlier moment: see contestedTable.
//
// Requests are decided in rounds, with one confirmation and one log entry for each.
type lockKeeper struct {
	b    *Broker
	life time.Duration
	wake chan struct{} // capacity 1

	mu      sync.Mutex
	waiting []*job
	stopped bool

	rounds sync.Mutex // held for each; it guards the rest
	// held is the log's table, by group, while this node leads in term. It is nil when that is not certain.
	held    map[string]map[queue]heldLock
	term    uint64
	count   int
	changes []store.MetaChange // what the round has done to held
	swept   time.Time
	// asSlave is when this node was last seen to be a slave. Its master may have given locks that never reached it.
	asSlave  time.Time
	contests map[string]sighting
}

func (b *Broker) startLockKeeper() {
	b.locks = &lockKeeper{b: b, life: cmp.Or(b.opts.LockLife, defaultLockLife), wake: make(chan struct{}, 1)}
	if state, _ := b.offsets.kept.snapshot(); state.WasSlave {
		b.locks.asSlave = time.Now()
	}
	b.locks.idle()
	b.background.Go(b.locks.loop)
}

// lockRequest is the body of LockQueues and UnlockQueues.
type lockRequest struct {
	Group    string           `json:"consumerGroup"`
	ClientID string           `json:"clientId"`
	Queues   []remoting.Queue `json:"mqSet"`
}

func parseLockRequest(f *fields) (r lockRequest) {
	if size := len(f.req.Body); size > maxLockRequest {
		f.check(fmt.Errorf("lock request of %d bytes: want at most %d", size, maxLockRequest))
	} else if err := json.Unmarshal(f.req.Body, &r); err != nil {
		f.check(fmt.Errorf("lock request: %w", err))
	}
	if f.check(CheckGroup(r.Group)); r.ClientID == "" || len(r.ClientID) > maxClientID {
		f.check(fmt.Errorf("lock request: clientId has %d bytes: want 1 to %d", len(r.ClientID), maxClientID))
	}
	return r
}

// lockJob counts as a write, so that an unlock is never tried again after a later lock.
var lockJob = jobKind{write: true, lead: func(j *job) func() {
	k := j.c.b.locks
	k.mu.Lock()
	stopped := k.stopped
	if !stopped {
		k.waiting = append(k.waiting, j)
	}
	k.mu.Unlock()
	if wait.Wake(k.wake); stopped {
		j.giveUp(errStopping)
	}
	return nil
}}

func (k *lockKeeper) loop() {
	ticker := time.NewTicker(min(time.Second, k.life/4))
	defer ticker.Stop()
	for stopped := false; !stopped; {
		select {
		case <-k.wake:
		case <-ticker.C:
		case <-k.b.ctx.Done():
			stopped = true
		}
		k.mu.Lock()
		jobs := k.waiting
		k.waiting, k.stopped = nil, stopped
		k.mu.Unlock()
		k.rounds.Lock()
		if stopped {
			for _, j := range jobs {
				j.giveUp(errStopping)
			}
		} else if !k.idle() || jobs != nil {
			k.round(jobs)
		}
		k.rounds.Unlock()
	}
}

// idle reports whether no round is due for the keeper's own sake: to start a new
// leader's clock, or to clear lapsed locks away.
func (k *lockKeeper) idle() bool {
	status := k.b.store.Status()
	k.watchRole(status.Role)
	k.watchContests()
	if !k.b.leader().local {
		k.held = nil
		return true
	}
	return k.b.store.MetaCount(locksTable) == 0 || k.held != nil && k.term == status.Term && !k.sweepDue()
}

// watchRole makes the wait of a former slave outlast a restart.
func (k *lockKeeper) watchRole(role store.Role) {
	if role == store.RoleSlave {
		k.asSlave = time.Now()
	}
	w, waits := k.b.offsets, k.waits()
	if state, _ := w.kept.snapshot(); state.WasSlave == waits {
		return
	}
	w.exclusively(func() {
		state, _ := w.kept.snapshot()
		state.WasSlave = waits
		_ = w.saveKept(state, false) // the next look tries again
	})
}

// waits reports whether a lock that this node knows nothing of may still be trusted.
func (k *lockKeeper) waits() bool { return time.Since(k.asSlave) < k.life/2 }

func (k *lockKeeper) sweepDue() bool { return time.Since(k.swept) > k.life/4 }

// lead confirms that this node leads, and brings held up to date. After an error nothing was done.
func (k *lockKeeper) lead() error {
	b := k.b
	term := b.store.Status().Term
	if b.store.ConfirmLeader(b.ctx) != nil || b.store.Status().Term != term {
		return store.ErrNotLeader
	}
	if k.held != nil && k.term == term {
		return nil
	}
	if k.changes != nil { // of a round that failed, and may still take effect
		if err := b.applyLogged(); err != nil {
			return fmt.Errorf("an earlier change to the locks is still in doubt: %w", store.ErrBusy)
		}
	}
	k.held, k.term, k.count, k.changes, k.swept = map[string]map[queue]heldLock{}, term, 0, nil, time.Now()
	k.watchContests()
	for key, text := range b.store.MetaTable(locksTable) {
		q, err := parseOffsetKey(key)
		if err != nil {
			continue // it names no queue
		}
		var stored storedLock
		_ = json.Unmarshal([]byte(text), &stored) // then nobody can renew it, and it lapses
		k.set(q, k.inherit(key, stored.Holder))
	}
	return nil
}

func (k *lockKeeper) round(jobs []*job) {
	if err := k.lead(); err != nil {
		for _, j := range jobs {
			j.recall(err)
		}
		return
	}
	if k.sweepDue() {
		k.sweep()
	}
	answers := make([]*remoting.Command, len(jobs))
	for i, j := range jobs {
		if r := parseLockRequest(&fields{req: &j.req}); j.req.Code == remoting.LockQueues {
			answers[i] = k.lock(j.c.ctx, r)
		} else {
			answers[i] = k.unlock(j.c.ctx, r)
		}
	}
	err := k.save()
	for i, j := range jobs {
		j.settle(answers[i], err)
	}
}

func (k *lockKeeper) save() error {
	b := k.b
	err := b.updateMeta(b.ctx, k.changes)
	if err == nil && k.changes != nil && isClassic(b.store.Status().Role) {
		_, err = b.store.Flush() // under ASYNC_FLUSH a power cut would forget the holder
	}
	if err != nil {
		k.held = nil
		return err
	}
	k.changes = nil
	return nil
}

// lock gives the client those of the queues that it has already or that are free.
func (k *lockKeeper) lock(via context.Context, r lockRequest) *remoting.Command {
	b := k.b
	if _, _, err := b.group(r.Group); err != nil {
		return failure(err)
	}
	granted, resp := []remoting.Queue{}, new(remoting.Command)
	for _, asked := range r.Queues {
		q := queueOfGroup{r.Group, asked.Topic, asked.ID}
		old, taken := k.held[q.group][queue{q.topic, q.id}]
		switch {
		case q.id < 0 || b.checkQueue(q.topic, q.id) != nil:
			continue
		case old.holder == r.ClientID:
			k.unmark(q)
		case taken && !k.lapsed(old):
			k.contest(q, old)
			continue
		case k.waits():
			continue
		case !taken && k.count >= b.opts.limits.locks:
			resp.Remark = fmt.Sprintf("%d queues are locked, which is the limit", k.count)
			continue
		default:
			k.unmark(q)
			k.changes = append(k.changes, store.MetaChange{Table: locksTable, Key: q.key(), Value: string(toJSON(storedLock{r.ClientID}))})
		}
		k.set(q, heldLock{holder: r.ClientID, renewed: time.Now(), via: via})
		granted = append(granted, asked)
	}
	if resp.Remark != "" && len(granted) == 0 { // an error would cost a client the locks that it has renewed
		resp.Code = remoting.SystemError
	}
	resp.Body = toJSON(map[string][]remoting.Queue{"lockOKMQSet": granted})
	return resp
}

// unlock leaves a lock that its holder keeps on another connection: the request may be older than that lock.
func (k *lockKeeper) unlock(via context.Context, r lockRequest) *remoting.Command {
	for _, asked := range r.Queues {
		if l := k.held[r.Group][queue{asked.Topic, asked.ID}]; l.holder == r.ClientID && (l.via == nil || l.via == via || l.via.Err() != nil) {
			k.release(queueOfGroup{r.Group, asked.Topic, asked.ID})
		}
	}
	return new(remoting.Command)
}

func (k *lockKeeper) lapsed(l heldLock) bool { return time.Since(l.renewed) > k.life }

func (k *lockKeeper) set(q queueOfGroup, l heldLock) {
	locks := k.held[q.group]
	if locks == nil {
		locks = map[queue]heldLock{}
		k.held[q.group] = locks
	}
	before := len(locks)
	locks[queue{q.topic, q.id}] = l
	k.count += len(locks) - before
}

func (k *lockKeeper) release(q queueOfGroup) {
	k.unmark(q)
	if delete(k.held[q.group], queue{q.topic, q.id}); len(k.held[q.group]) == 0 {
		delete(k.held, q.group)
	}
	k.count--
	k.changes = append(k.changes, store.MetaChange{Table: locksTable, Key: q.key(), Delete: true})
}

func (k *lockKeeper) sweep() {
	k.swept = time.Now()
	for group, locks := range k.held {
		for q, l := range locks {
			if k.lapsed(l) {
				k.release(queueOfGroup{group, q.topic, q.id})
			}
		}
	}
}

// orderly reports whether a group holds a lock. It confirms that this node leads.
func (k *lockKeeper) orderly(group string) (bool, error) {
	k.rounds.Lock()
	defer k.rounds.Unlock()
	if err := k.lead(); err != nil {
		return false, err
	}
	for _, l := range k.held[group] {
		if !k.lapsed(l) {
			return true, nil
		}
	}
	return false, nil
}
