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
// make the two logs differ for good, so it blocks writes until it has heard from
// its slaves, and takes from them what it lacks.

const (
	// slaveReconnectWait is how long a master waits that has no reason to doubt its log. A
	// slave that has lost its master dials five times as often.
	slaveReconnectWait = 5 * redialPause
	// maxGrace bounds the wait for a slave that has yet to notice the restart, as it will at its next heartbeat.
	maxGrace = 6 * time.Second
)

// slaveSet is a number of slaves, and their names. Several may go by one name.
type slaveSet struct {
	slaves int
	names  []string // sorted
}

func (r slaveSet) covers(other slaveSet) bool {
	return r.slaves >= other.slaves && !slices.ContainsFunc(other.names, func(name string) bool { return !slices.Contains(r.names, name) })
}

// writeBlock is one spell of blocking writes. Its fields never change.
type writeBlock struct {
	slaveSet         // who must be heard
	mayLackTail bool // the log may lack something, so the node does not pass for a master
	// strict says that acknowledged messages may be missing. Such a block does not
	// run out, but refuses writes once it is overdue.
	strict  bool
	ended   chan struct{}
	overdue chan struct{}
}

// blockAtStart is called before the master takes writes or connections.
func (m *master) blockAtStart(listens bool) error {
	m.blockMu.Lock()
	defer m.blockMu.Unlock()
	switch p := m.pairState(); {
	case !listens || m.written.Load():
		return m.giveUpOnSlaves()
	case p.Slaves > 0 || p.Owed > m.log.End():
		m.beginBlock(slaveSet{max(p.Slaves, 1), p.Names}, true, p.Owed > m.log.End() || p.Promised && m.waitsForSlave)
	case m.waitsForSlave || p.Lineage != "" || m.log.End() == 0:
		m.beginBlock(slaveSet{slaves: 1}, false, false)
	}
	return nil
}

// beginBlock replaces any earlier block. It needs blockMu.
func (m *master) beginBlock(awaited slaveSet, mayLackTail, strict bool) {
	h := &writeBlock{slaveSet: awaited, mayLackTail: mayLackTail, strict: strict, ended: make(chan struct{}), overdue: make(chan struct{})}
	if old := m.block.Swap(h); old != nil {
		close(old.ended)
	}
	limit := slaveReconnectWait
	if mayLackTail {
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
		m.blockMu.Lock()
		defer m.blockMu.Unlock()
		if m.block.Load() != h {
			return
		}
		if !strict {
			m.endBlock(false)
			return
		}
		close(h.overdue)
		m.opts.Logger.Error(m.status().Problem)
	})
}

func (m *master) status() Status {
	h := m.block.Load()
	if h == nil || !h.mayLackTail {
		return Status{}
	}
	problem := fmt.Sprintf("this master may lack the end of its log, and takes no writes until it has compared it with %d slave(s)", h.slaves)
	if len(h.names) > 0 {
		problem += fmt.Sprintf(" %q", h.names)
	}
	if h.strict {
		problem += ". If they are gone for good, run dlnode promote --force here: acknowledged messages may then be lost"
	}
	return Status{Blocked: true, Problem: problem}
}

// giveUpOnSlaves forgets the slaves that were not heard. If one may have more, it records
// where the master went on, so that the slave can later cut its log there.
func (m *master) giveUpOnSlaves() error {
	return m.updatePair(func(p *pairState) {
		if p.Slaves > 0 && !p.Promised && p.Owed == 0 {
			m.opts.Logger.Warn("going on without the slave, which may have messages that this master has lost", "pos", m.log.End())
			p.Resumptions = append(p.Resumptions[max(len(p.Resumptions)+1-maxResumptions, 0):], m.log.End())
		}
		p.Slaves, p.Names, p.Promised, p.Owed = 0, nil, false, 0
	})
}

// endBlock lets writes go on. heard says that the awaited slaves have all reported. It needs blockMu.
func (m *master) endBlock(heard bool) {
	h := m.block.Load()
	if h == nil {
		return
	}
	if !heard {
		if err := m.giveUpOnSlaves(); err != nil {
			m.opts.Logger.Warn("cannot note where this master went on, so a slave that has more will need an operator", "error", err)
		}
	}
	m.block.Store(nil)
	m.saveSlaves()
	m.publishStatus(Status{})
	close(h.ended)
}

// checkHeard ends the block if the slaves that it awaits have found their logs within this one.
func (m *master) checkHeard() {
	if m.block.Load() == nil {
		return
	}
	m.blockMu.Lock()
	defer m.blockMu.Unlock()
	h := m.block.Load()
	if h != nil && !m.taking && !time.Now().Before(m.blockUntil) && m.pairState().Owed <= m.log.End() &&
		m.connectedSlaves(func(p *peer) bool { return p.isSlave }).covers(h.slaveSet) {
		m.endBlock(true)
	}
}

// waitForMoreSlaves keeps the block for another slaveReconnectWait, since a master that does not know its
// slaves may have heard first from one that has less than another. It needs blockMu.
func (m *master) waitForMoreSlaves() {
	m.blockUntil = time.Now().Add(slaveReconnectWait)
	m.serving.Go(func() {
		if wait.Sleep(m.ctx, slaveReconnectWait) {
			m.checkHeard()
		}
	})
}

// connectedSlaves counts a node once, even if its last connection has yet to end.
func (m *master) connectedSlaves(is func(*peer) bool) slaveSet {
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
	return slaveSet{len(nodes), slices.Compact(names)}
}

// saveSlaves records which slaves may get unsynced bytes. It needs blockMu.
func (m *master) saveSlaves() {
	now, noted := m.connectedSlaves(func(*peer) bool { return true }), m.pairState()
	if m.opts.SyncFlush {
		now = slaveSet{}
	}
	blocked := m.block.Load() != nil
	if !now.covers(slaveSet{noted.Slaves, noted.Names}) && (blocked || m.log.Sync(m.log.End()) != nil) {
		return // those that were noted may still have more
	}
	err := m.updatePair(func(p *pairState) {
		p.Slaves, p.Names, p.Promised = now.slaves, now.names, now.slaves > 0 && (m.waitsForSlave || blocked && p.Promised)
		if !blocked {
			p.Owed = 0
		}
	})
	m.slavesUnsaved.Store(err != nil)
}

// peersChanged is saveSlaves for a peer that has come or gone.
func (m *master) peersChanged() {
	m.blockMu.Lock()
	defer m.blockMu.Unlock()
	m.saveSlaves()
}

// awaitUnblocked waits until writes may go on, or are refused.
func (m *master) awaitUnblocked(ctx context.Context) error {
	for h := m.block.Load(); h != nil; h = m.block.Load() {
		stopping := m.stopping
		if !h.mayLackTail { // Close finishes the writes that it has admitted
			stopping = m.ctx.Done()
		}
		select {
		case <-h.ended:
		case <-h.overdue:
			return m.opts.ErrBlocked
		case <-stopping:
			return m.opts.ErrBlocked
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// admit is awaitUnblocked for writeLoop. Once it has passed, no block begins.
func (m *master) admit() error {
	for !m.written.Load() {
		if err := m.awaitUnblocked(context.Background()); err != nil {
			return err
		}
		m.blockMu.Lock()
		m.written.Store(m.block.Load() == nil)
		m.blockMu.Unlock()
	}
	return nil
}

// Writable returns nil on a master that does not block writes. It waits out a short block.
func (n *Node) Writable(ctx context.Context) error {
	m := n.master.Load()
	if m == nil || n.Status().Slave {
		return n.noMaster()
	}
	return m.awaitUnblocked(ctx)
}

// unblockOnRequest ends a block on an operator's word.
func (m *master) unblockOnRequest() error {
	m.blockMu.Lock()
	defer m.blockMu.Unlock()
	switch {
	case !m.status().Blocked:
		return refuse("this node is a master already")
	case m.taking:
		return refuse("this master is taking what it lacks from its slave")
	}
	m.opts.Logger.Warn("going on without the slave, on request", "pos", m.log.End())
	m.endBlock(false)
	return nil
}
