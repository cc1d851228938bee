package ha

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"dlnode/internal/base/pending"
	"dlnode/internal/base/record"
	"dlnode/internal/base/wait"
)

// Whether a write to a SyncMaster waits for a slave. Under SyncFlush every write waits for the disk.
const (
	waitAll pending.Kind = iota
	waitNoSlave
	// waitMeta waits for a slave that keeps up, but does without one: topics and
	// offsets must stay writable on a lone master, as they do in RocketMQ.
	waitMeta
)

const (
	// catchUpLimit is how long a master that stops lets its slaves catch up.
	catchUpLimit = 2 * time.Second
	// expiryGrain keeps many deadlines in a row from costing a pass each.
	expiryGrain = 2 * time.Millisecond
)

// master is the role of the log's writer, from when it is taken up until it stops.
//
// writeLoop appends a batch and goes on to the next. The batch is then in flight: it waits
// for syncLoop and for a slave. Whichever goroutine ends the last wait reports the outcome.
// Under SyncFlush a slave is sent only what is synced, so that no power cut leaves it ahead.
// Locks are taken in the order of the fields.
type master struct {
	*endpoint
	*statusBoard
	waitsForSlave bool

	blockMu       sync.Mutex                 // orders the changes of these, and of the pairState's Slaves
	block         atomic.Pointer[writeBlock] // nil while writes go on
	taking        bool                       // the log is being extended from a slave's
	blockUntil    time.Time                  // before which no slave ends the block
	written       atomic.Bool                // a write has been let through, so the log can no longer be extended from a slave's
	slavesUnsaved atomic.Bool                // the pair file may lack a connected slave, so only synced bytes may be sent

	flightMu    sync.Mutex // held while outcomes are reported
	flushing    []*flight  // not yet synced and applied, in the log's order
	replicating []*flight  // waiting for a slave, likewise
	stalledAt   int64      // the end of the last flight whose wait for a slave ran out; zero once one has it

	queueMu sync.Mutex
	work    sync.Cond
	queue   *pending.Queue
	stopped error // why writes are refused

	peerMu    sync.Mutex
	peers     []*peer
	lastAcked int64
	conns     int // peers, and connections that have yet to become one

	// offered is how far slaves are sent the log. A flight is listed before it is offered.
	offered       atomic.Int64
	appended      chan struct{} // wakes syncLoop; writeLoop closes it
	progress      chan struct{} // a slave has acknowledged or left
	slaveRequests chan *slaveRequest
	stopping      <-chan struct{}
	refuse        context.CancelFunc // closes stopping

	ctx              context.Context
	cancel           context.CancelFunc
	writing, serving sync.WaitGroup
}

// flight is a batch that is in the log.
type flight struct {
	batch    *pending.Batch
	runs     []run
	appended time.Time
	offered  time.Time // zero until slaves may have it

	awaitsFlush, awaitsSlave bool
	outcome                  error // nil or a weakOutcome
	failure                  error // of the log or the state machine
	applied, reported        bool
}

func (f *flight) end() int64 { return f.runs[len(f.runs)-1].end() }

func startMaster(e *endpoint, status *statusBoard, role Role) *master {
	m := &master{
		endpoint: e, statusBoard: status, waitsForSlave: role == SyncMaster, queue: pending.NewQueue(e.log.SegmentSize()),
		appended: make(chan struct{}, 1), progress: make(chan struct{}, 1), slaveRequests: make(chan *slaveRequest),
	}
	taking, refuse := context.WithCancel(context.Background())
	m.stopping, m.refuse = taking.Done(), refuse
	m.work.L = &m.queueMu
	m.offered.Store(e.log.End())
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.writing.Go(m.writeLoop)
	if e.opts.SyncFlush {
		m.writing.Go(m.syncLoop)
	}
	if e.opts.SyncFlush || m.waitsForSlave {
		m.serving.Go(m.expireLoop)
	}
	return m
}

func (m *master) add(records []byte, waits pending.Kind, done pending.Done) error {
	m.queueMu.Lock()
	defer m.queueMu.Unlock()
	if m.stopped != nil {
		return m.stopped
	}
	m.work.Signal()
	return m.queue.AddKind(waits, records, done)
}

// writeNow stores metadata, and returns once that is durable.
func (m *master) writeNow(records []byte) error {
	outcome := make(chan error, 1)
	err := m.add(records, waitMeta, func(_ []byte, err error) { outcome <- err })
	if err == nil {
		err = <-outcome
	}
	if err != nil {
		return err
	}
	return m.log.Sync(m.log.End())
}

// writeLoop alone appends.
func (m *master) writeLoop() {
	defer close(m.appended)
	for {
		m.queueMu.Lock()
		for m.queue.Len() == 0 && m.stopped == nil {
			m.work.Wait()
		}
		b := m.queue.Take()
		m.queueMu.Unlock()
		if b == nil {
			return
		}
		f := &flight{batch: b, applied: !m.opts.SyncFlush}
		if f.failure = m.write(f); f.failure == nil && len(f.runs) > 0 {
			m.launch(f)
			continue
		}
		m.flightMu.Lock()
		f.applied = true
		m.settle(f)
		m.flightMu.Unlock()
	}
}

// write lays a batch out and appends it. It reserves the disk space first, so
// that a full disk refuses all of the batch before any is stamped.
func (m *master) write(f *flight) error {
	if err := m.admit(); err != nil {
		return err
	}
	b, pos := f.batch, m.log.End()
	for from := 0; from < len(b.Data); {
		size := b.Fit(from, m.log.Room(pos)-record.BlankSize)
		if size == 0 {
			pos += m.log.Room(pos)
			continue
		}
		f.runs = append(f.runs, run{pos, b.Data[from : from+size]})
		pos, from = pos+int64(size), from+size
	}
	if err := m.log.Reserve(pos); err != nil {
		return err
	}
	for _, r := range f.runs {
		if end := m.log.End(); end < r.pos {
			if err := m.log.Pad(record.Blank(r.pos - end)); err != nil {
				return inDoubt(err)
			}
		}
		m.sm.Stamp(r.pos, r.records)
		if err := m.log.Append(r.records); err != nil {
			return inDoubt(err)
		}
	}
	if m.opts.SyncFlush {
		return nil
	}
	return inDoubt(m.commit(f.runs...))
}

func inDoubt(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", pending.ErrUnknown, err)
}

// launch starts the waits of a flight that has just been appended.
func (m *master) launch(f *flight) {
	m.flightMu.Lock()
	defer m.flightMu.Unlock()
	waits := f.batch.Kind
	f.appended = time.Now()
	if m.opts.SyncFlush {
		f.awaitsFlush, m.flushing = true, append(m.flushing, f)
		wait.Wake(m.appended)
	}
	if m.waitsForSlave && (waits == waitAll || waits == waitMeta && m.stalledAt == 0) {
		if f.awaitsSlave = m.hasSlaveNear(f.end()); f.awaitsSlave {
			m.replicating = append(m.replicating, f)
		} else if waits == waitAll {
			f.outcome = ErrSlaveUnavailable
		}
	}
	if !m.opts.SyncFlush {
		f.offered = f.appended
		m.offer(f.end())
	}
	m.settle(f)
}

// settle reports a flight that waits for nothing more, and frees it once it has
// been applied too. It needs flightMu.
func (m *master) settle(f *flight) {
	if f.awaitsFlush || f.awaitsSlave {
		return
	}
	if f.applied {
		m.queueMu.Lock()
		m.queue.Release(f.batch)
		m.queueMu.Unlock()
	}
	switch {
	case f.reported:
	case f.failure != nil:
		f.batch.Fail(f.failure)
	default:
		f.batch.Report(f.outcome)
	}
	if f.reported = true; f.applied {
		f.batch.Free()
	}
}

// syncLoop commits under SyncFlush. What is appended during one sync shares the next.
func (m *master) syncLoop() {
	var flights []*flight
	for range m.appended {
		m.flightMu.Lock()
		flights = append(flights[:0], m.flushing...)
		m.flightMu.Unlock()
		if len(flights) == 0 {
			continue
		}
		end := flights[len(flights)-1].end()
		err := m.log.Sync(end)
		if err == nil {
			m.offer(end)
		}
		for _, f := range flights {
			if err == nil {
				err = m.commit(f.runs...)
			}
		}
		m.flightMu.Lock()
		m.flushing = slices.Delete(m.flushing, 0, len(flights))
		now := time.Now()
		for _, f := range flights {
			if f.offered = now; err != nil {
				m.cancelSlaveWait(f)
			}
			f.awaitsFlush, f.applied, f.failure = false, true, inDoubt(err)
			m.settle(f)
		}
		m.flightMu.Unlock()
		clear(flights)
	}
}

// cancelSlaveWait ends the slave wait of a flight that no slave has been sent. It needs flightMu.
func (m *master) cancelSlaveWait(f *flight) {
	if f.awaitsSlave {
		f.awaitsSlave, m.replicating = false, slices.DeleteFunc(m.replicating, func(other *flight) bool { return other == f })
	}
}

// replicated ends the slave wait of the flights that lie between two positions.
func (m *master) replicated(from, to int64) {
	m.flightMu.Lock()
	defer m.flightMu.Unlock()
	if to >= m.stalledAt {
		m.stalledAt = 0
	}
	m.replicating = slices.DeleteFunc(m.replicating, func(f *flight) bool {
		if f.runs[0].pos < from || f.end() > to {
			return false
		}
		f.awaitsSlave = false
		m.settle(f)
		return true
	})
}

// releaseMeta ends metadata's wait once there is no slave. Messages wait on: it may come back in time.
func (m *master) releaseMeta() {
	m.flightMu.Lock()
	defer m.flightMu.Unlock()
	if m.anySlave(func(*peer) bool { return true }) {
		return
	}
	m.replicating = slices.DeleteFunc(m.replicating, func(f *flight) bool {
		if f.batch.Kind != waitMeta {
			return false
		}
		f.awaitsSlave = false
		m.settle(f)
		return true
	})
}

func (m *master) expireLoop() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-timer.C:
			timer.Reset(max(m.expire(time.Now()), expiryGrain))
		}
	}
}

// expire ends the waits that have run out, and returns how soon the next can.
// That covers flights yet to come, so no write needs to set a timer.
func (m *master) expire(now time.Time) (next time.Duration) {
	m.flightMu.Lock()
	defer m.flightMu.Unlock()
	next = min(m.opts.FlushTimeout, m.opts.SlaveTimeout)
	overdue := func(since time.Time, limit time.Duration) bool {
		left := limit - now.Sub(since)
		if left > 0 {
			next = min(next, left)
		}
		return left <= 0
	}
	for _, f := range m.flushing {
		if f.awaitsFlush && overdue(f.appended, m.opts.FlushTimeout) {
			if f.awaitsFlush = false; f.outcome == nil { // a slave's failure outranks the disk's
				f.outcome = ErrFlushTimeout
			}
			m.cancelSlaveWait(f)
			m.settle(f)
		}
	}
	m.replicating = slices.DeleteFunc(m.replicating, func(f *flight) bool {
		if f.offered.IsZero() || !overdue(f.offered, m.opts.SlaveTimeout) {
			return false
		}
		if f.awaitsSlave, m.stalledAt = false, f.end(); f.batch.Kind == waitAll {
			f.outcome = ErrSlaveTimeout
		}
		m.settle(f)
		return true
	})
	return next
}

// stop refuses writes with cause, finishes those that were admitted, and drops the slaves.
func (m *master) stop(cause error) {
	m.queueMu.Lock()
	m.stopped = cause
	m.queueMu.Unlock()
	m.work.Signal()
	m.refuse()
	m.writing.Wait()
	m.letSlavesCatchUp()
	m.peerMu.Lock() // so that serveConn starts no goroutine from now on
	m.cancel()
	m.peerMu.Unlock()
	m.serving.Wait()
	m.expire(time.Now().Add(m.opts.SlaveTimeout))
}

// letSlavesCatchUp makes a planned stop lose nothing, even on an asynchronous master.
func (m *master) letSlavesCatchUp() {
	limit := time.NewTimer(min(catchUpLimit, m.opts.SlaveTimeout))
	defer limit.Stop()
	for m.anySlave(func(p *peer) bool { return p.reached < m.offered.Load() }) {
		select {
		case <-m.progress:
		case <-m.log.Done():
			return
		case <-limit.C:
			return
		}
	}
}
