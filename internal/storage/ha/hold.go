package ha

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"dlnode/internal/base/wait"
)

// A master that starts may have less than its slave: power loss takes a tail that
// was sent but not synced, and a store can be wiped or restored. One write would
// make the two logs differ for good, so it holds writes until it has heard from
// its slaves, and takes from them what it lacks.

const (
	// glance is how long a master waits that has no reason to doubt its log. A
	// slave that has lost its master dials five times as often.
	glance = 5 * redialPause
	// maxGrace bounds the wait for a slave that has yet to notice the restart, as it will at its next heartbeat.
	maxGrace = 6 * time.Second
)

// roll is some slaves. Several may go by one name.
type roll struct {
	slaves int
	names  []string // sorted
}

func (r roll) covers(other roll) bool {
	return r.slaves >= other.slaves && !slices.ContainsFunc(other.names, func(name string) bool { return !slices.Contains(r.names, name) })
}

// hold is one spell of holding writes. Its fields never change.
type hold struct {
	roll         // who must be heard
	doubted bool // the log may lack something, so the node does not pass for a master
	// strict says that acknowledged messages may be missing. Such a hold does not
	// run out, but refuses writes once it is overdue.
	strict  bool
	ended   chan struct{}
	overdue chan struct{}
}

// holdAtStart is called before the master takes writes or connections.
func (m *master) holdAtStart(listens bool) error {
	m.holdMu.Lock()
	defer m.holdMu.Unlock()
	switch p := m.pairState(); {
	case !listens || m.written.Load():
		return m.resume()
	case p.Slaves > 0 || p.Owed > m.log.End():
		m.beginHold(roll{max(p.Slaves, 1), p.Names}, true, p.Owed > m.log.End() || p.Promised && m.waitsForSlave)
	case m.waitsForSlave || p.Lineage != "" || m.log.End() == 0:
		m.beginHold(roll{slaves: 1}, false, false)
	}
	return nil
}

// beginHold replaces any earlier hold. It needs holdMu.
func (m *master) beginHold(awaited roll, doubted, strict bool) {
	h := &hold{roll: awaited, doubted: doubted, strict: strict, ended: make(chan struct{}), overdue: make(chan struct{})}
	if old := m.hold.Swap(h); old != nil {
		close(old.ended)
	}
	limit := glance
	if doubted {
		limit = min(m.opts.Heartbeat+time.Second, maxGrace)
	}
	m.serving.Go(func() {
		select {
		case <-h.ended:
			return
		case <-m.ctx.Done():
			return
		case <-time.After(limit):
		}
		m.holdMu.Lock()
		defer m.holdMu.Unlock()
		if m.hold.Load() != h {
			return
		}
		if !strict {
			m.endHold(false)
			return
		}
		close(h.overdue)
		m.opts.Logger.Error(m.status().Problem)
	})
}

func (m *master) status() Status {
	h := m.hold.Load()
	if h == nil || !h.doubted {
		return Status{}
	}
	problem := fmt.Sprintf("this master may lack the end of its log, and takes no writes until it has compared it with %d slave(s)", h.slaves)
	if len(h.names) > 0 {
		problem += fmt.Sprintf(" %q", h.names)
	}
	if h.strict {
		problem += ". If they are gone for good, run dlnode promote --force here: acknowledged messages may then be lost"
	}
	return Status{Held: true, Problem: problem}
}

// resume gives up on what slaves that were not heard may have.
func (m *master) resume() error {
	return m.note(func(p *pairState) {
		if p.Slaves > 0 && !p.Promised && p.Owed == 0 {
			m.opts.Logger.Warn("going on without the slave, which may have messages that this master has lost", "pos", m.log.End())
			p.Resumptions = append(p.Resumptions[max(len(p.Resumptions)+1-maxResumptions, 0):], m.log.End())
		}
		p.Slaves, p.Names, p.Promised, p.Owed = 0, nil, false, 0
	})
}

// endHold needs holdMu.
func (m *master) endHold(heard bool) {
	h := m.hold.Load()
	if h == nil {
		return
	}
	if !heard {
		if err := m.resume(); err != nil {
			m.opts.Logger.Warn("cannot note where this master went on, so a slave that has more will need an operator", "error", err)
		}
	}
	m.hold.Store(nil)
	m.noteSlaves()
	m.publishStatus(Status{})
	close(h.ended)
}

// checkHeard ends the hold if the slaves that it awaits have found their logs within this one.
func (m *master) checkHeard() {
	if m.hold.Load() == nil {
		return
	}
	m.holdMu.Lock()
	defer m.holdMu.Unlock()
	h := m.hold.Load()
	if h != nil && !m.taking && !time.Now().Before(m.listenUntil) && m.pairState().Owed <= m.log.End() &&
		m.callRoll(func(p *peer) bool { return p.isSlave }).covers(h.roll) {
		m.endHold(true)
	}
}

// listenOn keeps the hold for another glance, since a master that does not know its
// slaves may have heard first from one that has less than another. It needs holdMu.
func (m *master) listenOn() {
	m.listenUntil = time.Now().Add(glance)
	m.serving.Go(func() {
		if wait.Sleep(m.ctx, glance) {
			m.checkHeard()
		}
	})
}

// callRoll counts a node once, even if its last connection has yet to end.
func (m *master) callRoll(is func(*peer) bool) roll {
	m.peerMu.Lock()
	defer m.peerMu.Unlock()
	nodes := map[Peer]bool{}
	var names []string
	for _, p := range m.peers {
		if host, _, _ := net.SplitHostPort(p.Addr); is(p) {
			nodes[Peer{p.Identity, host}] = true
			names = append(names, cmp.Or(p.ID, p.ClientAddr, "Java"))
		}
	}
	slices.Sort(names)
	return roll{len(nodes), slices.Compact(names)}
}

// noteSlaves records which slaves may get unsynced bytes. It needs holdMu.
func (m *master) noteSlaves() {
	now, noted := m.callRoll(func(*peer) bool { return true }), m.pairState()
	if m.opts.SyncFlush {
		now = roll{}
	}
	held := m.hold.Load() != nil
	if !now.covers(roll{noted.Slaves, noted.Names}) && (held || m.log.Sync(m.log.End()) != nil) {
		return // those that were noted may still have more
	}
	err := m.note(func(p *pairState) {
		p.Slaves, p.Names, p.Promised = now.slaves, now.names, now.slaves > 0 && (m.waitsForSlave || held && p.Promised)
		if !held {
			p.Owed = 0
		}
	})
	m.unnoted.Store(err != nil)
}

// peersChanged is noteSlaves for a peer that has come or gone.
func (m *master) peersChanged() {
	m.holdMu.Lock()
	defer m.holdMu.Unlock()
	m.noteSlaves()
}

// passHold waits until writes may go on, or are refused.
func (m *master) passHold(ctx context.Context) error {
	for h := m.hold.Load(); h != nil; h = m.hold.Load() {
		stopping := m.stopping
		if !h.doubted { // Close finishes the writes that it has admitted
			stopping = m.ctx.Done()
		}
		select {
		case <-h.ended:
		case <-h.overdue:
			return m.opts.ErrHeld
		case <-stopping:
			return m.opts.ErrHeld
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// admit is passHold for writeLoop. Once it has passed, no hold begins.
func (m *master) admit() error {
	for !m.written.Load() {
		if err := m.passHold(context.Background()); err != nil {
			return err
		}
		m.holdMu.Lock()
		m.written.Store(m.hold.Load() == nil)
		m.holdMu.Unlock()
	}
	return nil
}

// Writable returns nil on a master that does not hold writes. It waits out a short hold.
func (n *Node) Writable(ctx context.Context) error {
	m := n.master.Load()
	if m == nil || n.Status().Slave {
		return n.noMaster()
	}
	return m.passHold(ctx)
}

// overrule ends a hold on an operator's word.
func (m *master) overrule() error {
	m.holdMu.Lock()
	defer m.holdMu.Unlock()
	switch {
	case !m.status().Held:
		return refuse("this node is a master already")
	case m.taking:
		return refuse("this master is taking what it lacks from its slave")
	}
	m.opts.Logger.Warn("going on without the slave, on request", "pos", m.log.End())
	m.endHold(false)
	return nil
}
