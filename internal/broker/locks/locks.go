// Package locks gives each queue of a group to one orderly consumer at a time.
//
// The log has who holds a lock, and no time. A renewal writes nothing: a confirmed
// leader notes it on its monotonic clock. Whoever leads next takes every lock for
// renewed at that moment, which is after the last renewal that was answered. So no
// failover, restart or change of a clock shortens a lock, and neither does the
// deletion of its topic or group: its holder may not know. For a lock that another
// client wants, a leader may know an earlier moment: see contestedTable.
//
// A lock outlasts its holder's connection, as in RocketMQ. A queue that does not exist is never
// locked, so the locks of a deleted topic cannot be renewed, and lapse. A slave that has become a
// master gives no new lock for half of a lock's life: its master may have given one that it never got.
//
// Requests are decided in rounds, with one confirmation and one log entry for each.
package locks

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"dlnode/internal/base/schema"
	"dlnode/internal/base/wait"
	"dlnode/internal/broker/catalog"
	"dlnode/store"
)

// locksTable is the metadata table that maps a queue's key to a storedLock, as JSON.
const locksTable = "locks"

// storedLock is a stored format.
type storedLock struct {
	Holder string `json:"clientId"`
}

type lock struct {
	holder    string
	renewed   time.Time
	via       context.Context // of the connection that last took or renewed it; nil if this leader saw neither
	contested bool            // it is in contestedTable
}

// Store is what a Keeper needs of the store.
type Store interface {
	catalog.Metadata
	Status() store.Status
	ConfirmLeader(context.Context) error
	Flush() (int64, error)
}

// Options configure a Keeper.
type Options struct {
	Store Store
	Life  time.Duration // how long a lock lasts unless it is renewed
	Limit int           // on the number of locks

	Leads      func() bool
	CheckGroup func(name string) error
	CheckQueue func(schema.Queue) error
	// WasSlave says that this node was a slave just before it started. NoteWasSlave keeps that for the next start.
	WasSlave     bool
	NoteWasSlave func(bool)
}

// A Request takes or renews locks, or with Unlock gives them up.
type Request struct {
	Group, ClientID string
	Queues          []schema.Queue
	Unlock          bool
}

// A Result is the answer to a Request for locks.
type Result struct {
	Granted []int // the indexes in Queues of those that the client now holds
	// Full, if set, says that a lock was refused because there are too many.
	Full error
}

type waiter struct {
	Request
	via  context.Context
	done func(Result, error)
}

// A Keeper decides a node's locks.
type Keeper struct {
	opts Options
	ctx  context.Context
	wake chan struct{} // capacity 1

	mu      sync.Mutex
	waiting []waiter
	stopped bool

	rounds sync.Mutex // held for each; it guards the rest
	// locks is the log's table, by group, while this node leads in term. It is nil when that is not certain.
	locks   map[string]map[schema.Queue]lock
	term    uint64
	count   int
	changes []store.MetaChange // what the round has done to locks
	swept   time.Time
	// asSlave is when this node was last seen to be a slave. Its master may have given locks that never reached it.
	asSlave  time.Time
	contests map[string]sighting
}

// Start runs a Keeper in wg until ctx ends.
func Start(ctx context.Context, wg *sync.WaitGroup, opts Options) *Keeper {
	k := &Keeper{opts: opts, ctx: ctx, wake: make(chan struct{}, 1)}
	if opts.WasSlave {
		k.asSlave = time.Now()
	}
	k.idle()
	wg.Go(k.loop)
	return k
}

// Submit has the next round decide a request that came on the connection whose life is via.
// done gets ErrNotLeader or ErrBusy if nothing was done, and ErrClosed once the Keeper has stopped.
func (k *Keeper) Submit(via context.Context, r Request, done func(Result, error)) {
	k.mu.Lock()
	stopped := k.stopped
	if !stopped {
		k.waiting = append(k.waiting, waiter{r, via, done})
	}
	k.mu.Unlock()
	if wait.Wake(k.wake); stopped {
		done(Result{}, store.ErrClosed)
	}
}

func (k *Keeper) loop() {
	ticker := time.NewTicker(min(time.Second, k.opts.Life/4))
	defer ticker.Stop()
	for stopped := false; !stopped; {
		select {
		case <-k.wake:
		case <-ticker.C:
		case <-k.ctx.Done():
			stopped = true
		}
		k.mu.Lock()
		waiters := k.waiting
		k.waiting, k.stopped = nil, stopped
		k.mu.Unlock()
		k.rounds.Lock()
		if stopped {
			failAll(waiters, store.ErrClosed)
		} else if !k.idle() || waiters != nil {
			k.round(waiters)
		}
		k.rounds.Unlock()
	}
}

func failAll(waiters []waiter, err error) {
	for _, w := range waiters {
		w.done(Result{}, err)
	}
}

// idle reports whether no round is due for the keeper's own sake: to start a new
// leader's clock, or to clear lapsed locks away.
func (k *Keeper) idle() bool {
	status := k.opts.Store.Status()
	if status.Role == store.RoleSlave {
		k.asSlave = time.Now()
	}
	k.opts.NoteWasSlave(k.waits())
	k.watchContests()
	if !k.opts.Leads() {
		k.locks = nil
		return true
	}
	return k.opts.Store.MetaCount(locksTable) == 0 || k.locks != nil && k.term == status.Term && !k.sweepDue()
}

// waits reports whether a lock that this node knows nothing of may still be trusted.
func (k *Keeper) waits() bool { return time.Since(k.asSlave) < k.opts.Life/2 }

func (k *Keeper) sweepDue() bool { return time.Since(k.swept) > k.opts.Life/4 }

// lead confirms that this node leads, and brings locks up to date. After an error nothing was done.
func (k *Keeper) lead() error {
	term := k.opts.Store.Status().Term
	if k.opts.Store.ConfirmLeader(k.ctx) != nil || k.opts.Store.Status().Term != term {
		return store.ErrNotLeader
	}
	if k.locks != nil && k.term == term {
		return nil
	}
	if k.changes != nil { // of a round that failed, and may still take effect
		if err := catalog.CatchUp(k.ctx, k.opts.Store); err != nil {
			return fmt.Errorf("an earlier change to the locks is still in doubt: %w", store.ErrBusy)
		}
	}
	k.locks, k.term, k.count, k.changes, k.swept = map[string]map[schema.Queue]lock{}, term, 0, nil, time.Now()
	k.watchContests()
	for key, text := range k.opts.Store.MetaTable(locksTable) {
		q, err := schema.ParseKey(key)
		if err != nil {
			continue // it names no queue
		}
		var stored storedLock
		_ = json.Unmarshal([]byte(text), &stored) // then nobody can renew it, and it lapses
		k.set(q, k.inherit(key, stored.Holder))
	}
	return nil
}

func (k *Keeper) round(waiters []waiter) {
	if err := k.lead(); err != nil {
		failAll(waiters, err)
		return
	}
	if k.sweepDue() {
		k.sweep()
	}
	results, errs := make([]Result, len(waiters)), make([]error, len(waiters))
	for i, w := range waiters {
		if w.Unlock {
			k.unlock(w)
		} else if errs[i] = k.opts.CheckGroup(w.Group); errs[i] == nil {
			results[i] = k.lock(w)
		}
	}
	err := k.save()
	for i, w := range waiters {
		w.done(results[i], cmp.Or(err, errs[i]))
	}
}

func (k *Keeper) save() error {
	s := k.opts.Store
	err := catalog.UpdateAll(k.ctx, s, k.changes)
	if err == nil && k.changes != nil && s.Status().Role == store.RoleMaster {
		_, err = s.Flush() // under ASYNC_FLUSH a power cut would forget the holder
	}
	if err != nil {
		k.locks = nil
		return err
	}
	k.changes = nil
	return nil
}

// lock gives the client those of the queues that it has already or that are free.
func (k *Keeper) lock(w waiter) (res Result) {
	for i, asked := range w.Queues {
		q := schema.GroupQueue{Group: w.Group, Topic: asked.Topic, ID: asked.ID}
		old, taken := k.locks[w.Group][asked]
		switch {
		case q.ID < 0 || k.opts.CheckQueue(asked) != nil:
			continue
		case old.holder == w.ClientID:
			k.endContest(q)
		case taken && !k.lapsed(old):
			k.contest(q, old)
			continue
		case k.waits():
			continue
		case !taken && k.count >= k.opts.Limit:
			res.Full = fmt.Errorf("%d queues are locked, which is the limit", k.count)
			continue
		default:
			k.endContest(q)
			k.changes = append(k.changes, store.MetaChange{Table: locksTable, Key: q.Key(), Value: schema.Encode(storedLock{w.ClientID})})
		}
		k.set(q, lock{holder: w.ClientID, renewed: time.Now(), via: w.via})
		res.Granted = append(res.Granted, i)
	}
	return res
}

// unlock leaves a lock that its holder keeps on another connection: the request may be older than that lock.
func (k *Keeper) unlock(w waiter) {
	for _, asked := range w.Queues {
		if l := k.locks[w.Group][asked]; l.holder == w.ClientID && (l.via == nil || l.via == w.via || l.via.Err() != nil) {
			k.release(schema.GroupQueue{Group: w.Group, Topic: asked.Topic, ID: asked.ID})
		}
	}
}

func (k *Keeper) lapsed(l lock) bool { return time.Since(l.renewed) > k.opts.Life }

func (k *Keeper) set(q schema.GroupQueue, l lock) {
	locks := k.locks[q.Group]
	if locks == nil {
		locks = map[schema.Queue]lock{}
		k.locks[q.Group] = locks
	}
	before := len(locks)
	locks[q.Queue()] = l
	k.count += len(locks) - before
}

func (k *Keeper) release(q schema.GroupQueue) {
	k.endContest(q)
	if delete(k.locks[q.Group], q.Queue()); len(k.locks[q.Group]) == 0 {
		delete(k.locks, q.Group)
	}
	k.count--
	k.changes = append(k.changes, store.MetaChange{Table: locksTable, Key: q.Key(), Delete: true})
}

func (k *Keeper) sweep() {
	k.swept = time.Now()
	for group, locks := range k.locks {
		for q, l := range locks {
			if k.lapsed(l) {
				k.release(schema.GroupQueue{Group: group, Topic: q.Topic, ID: q.ID})
			}
		}
	}
}

// Orderly reports whether a group holds a lock. It confirms that this node leads.
func (k *Keeper) Orderly(group string) (bool, error) {
	k.rounds.Lock()
	defer k.rounds.Unlock()
	if err := k.lead(); err != nil {
		return false, err
	}
	for _, l := range k.locks[group] {
		if !k.lapsed(l) {
			return true, nil
		}
	}
	return false, nil
}
