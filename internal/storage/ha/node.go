// Package ha is the classic mode: RocketMQ's own commitlog format, written by
// one master and copied by its slaves over RocketMQ's HA protocol.
//
//   - A record is committed once it is appended or, with SyncFlush, once it is
//     synced. Readers see committed records only.
//   - A slave's log holds whole, checked records, and it acknowledges only
//     committed ones, after it has compared its newest with the master's.
//   - A master counts a peer's acknowledgement only for bytes that it sent on
//     that connection.
//   - A master that may have less than a slave writes nothing until it has
//     compared the two logs, unless it has promised none of the difference.
//   - With NodeKeys, no byte of the log passes to or from a dlnode that has not proved itself.
//   - A log is cut unasked only on a slave: if its every record came from its
//     master and has expired there, or of a tail that was never promised.
//
// Node starts and stops the roles: master, slave, or standby while the log awaits repair.
// Each role works on the same localLog, and talks to the other node through the endpoint.
package ha

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"dlnode/commitlog"
	"dlnode/cq"
	"dlnode/fsm"
	"dlnode/internal/base/certs"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/pending"
	"dlnode/internal/base/proof"
	"dlnode/internal/base/record"
)

// StateMachine is what committed records are applied to. Package fsm has the contract.
type StateMachine interface {
	Applied() int64
	Offsets(id cq.ID) (minOffset, maxOffset int64)
	Lead()
	Observe(records []byte)
	Stamp(pos int64, records []byte)
	Apply(pos int64, records, cursor []byte) error
	Base(pos int64) (base, cursor []byte, err error)
	BareBase(pos int64) []byte
	Restore(base []byte, resetLog func(pos int64, cursor []byte) error) error
	Rewind(pos int64, cutLog func() error) error
}

// Role is RocketMQ's brokerRole.
type Role int

// The roles.
const (
	AsyncMaster Role = iota
	SyncMaster
	Slave
)

// Options configure a Node. Package store has their meanings and defaults.
type Options struct {
	FS disk.FS
	// Dir is the store's root.
	Dir string
	// Log is the open commitlog, not yet recovered. The caller closes it.
	Log          *commitlog.Log
	StateMachine StateMachine
	Logger       hclog.Logger
	// Clock is the one that StateMachine stamps records by. Only a master reads it.
	Clock func() time.Time
	// Self is what the node tells its dlnode peers.
	Self Identity
	// Name is the pair's. A slave follows no dlnode master that has another.
	Name string
	// CheckJava says why a record from a Java master could not be served, if it could not.
	CheckJava func(r record.Record) error
	// ErrSlave is what a slave refuses writes with.
	ErrSlave error
	// ErrBlocked is what a master refuses writes with while it waits to hear from its slaves.
	ErrBlocked error
	// Answer, if set, answers the other node's Ask.
	Answer func(question []byte) ([]byte, error)
	// Repair must be set.
	Repair Repairer
	// Whole is a position up to which the log has been checked and synced.
	Whole int64
	// Foreign says that the Java broker has written to the log.
	Foreign bool
	// Recovered, if set, is called by Start once the log has been applied, before the node takes a role.
	Recovered func() error
	// Inherit, if set, is called as the node becomes a master, and may write ahead of all others.
	Inherit func(write func(records []byte) error) error
	// TLS, if set, turns on mutual TLS between master and slave.
	TLS certs.Source
	// NodeKeys, if set, is what master and slave must prove themselves with.
	NodeKeys proof.Source

	Role                               Role
	Listen, MasterAddr                 string
	ReadOnly, SyncFlush, ManualConfirm bool
	Heartbeat, Housekeeping            time.Duration
	FlushTimeout, SlaveTimeout         time.Duration
	FrameSize                          int
	MaxSlaveLag, MaxRecordSize         int64
}

// Node is a classic master or slave. It starts and stops the roles, and passes writes and operators' requests to the current one.
type Node struct {
	*endpoint
	*statusBoard

	// lifeMu orders whatever starts or stops a role, and guards these fields.
	lifeMu          sync.Mutex
	role            Role
	masterAddr      string
	slave           *slave
	listener        net.Listener
	started, closed bool

	master  atomic.Pointer[master]  // a stopped one stays, to refuse writes
	standby atomic.Pointer[standby] // set while the log awaits repair, and no role runs
	wg      sync.WaitGroup          // waits for acceptLoop
}

// Open recovers the log from the state machine's position on.
func Open(opts Options) (*Node, error) {
	local := &localLog{stateFiles: stateFiles{opts: opts}, log: opts.Log, sm: opts.StateMachine}
	n := &Node{endpoint: &endpoint{localLog: local}, statusBoard: &statusBoard{}, role: opts.Role, masterAddr: opts.MasterAddr}
	n.view.Store(&view{Status: Status{Slave: opts.Role == Slave}, outdated: make(chan struct{})})
	err := n.loadPair()
	if err == nil && opts.Foreign {
		err = n.MarkForeign()
	}
	if err == nil {
		err = n.finishReseed()
	}
	if err != nil {
		return nil, err
	}
	if err := n.recoverLog(); n.mayStandBy(err) {
		opts.Logger.Warn("the log is damaged: this node takes no part until the other has supplied what it lacks", "error", err)
	} else if err != nil {
		return nil, err
	}
	return n, nil
}

// Start applies what the state machine lacks, and takes up the node's role.
func (n *Node) Start() error {
	n.lifeMu.Lock()
	defer n.lifeMu.Unlock()
	if n.log.AwaitingRepair() {
		return n.standBy()
	}
	return n.start()
}

func (n *Node) start() error {
	if n.role != Slave {
		if err := n.listen(); err != nil {
			return err
		}
	}
	n.confirmed.Store(n.sm.Applied())
	if err := n.startRole(true); err != nil {
		return err
	}
	if n.listener != nil {
		n.wg.Go(n.acceptLoop)
	}
	// The file is for operators and the Java broker, so a full disk may do without.
	err := n.opts.FS.With(n.abortPath(), disk.Create, disk.File.Sync)
	if err == nil {
		err = n.opts.FS.Driver().SyncDir(n.opts.Dir)
	}
	if err != nil && !disk.IsShortage(err) {
		return err
	}
	n.started = true
	return nil
}

func (n *Node) abortPath() string { return filepath.Join(n.opts.Dir, "abort") }

// MarkStopped removes the abort file. Call it after Close, once the log and
// the state machine have closed without an error.
func (n *Node) MarkStopped() error {
	if !n.started {
		return nil
	}
	return n.opts.FS.Remove(n.abortPath())
}

func (n *Node) listen() (err error) {
	if n.opts.Listen == "" {
		return nil
	}
	if n.listener, err = certs.Listen(n.opts.Listen, n.opts.TLS); err != nil {
		return fmt.Errorf("HA port (haListenPort): %w", err)
	}
	return nil
}

func (n *Node) acceptLoop() {
	for {
		conn, err := n.listener.Accept()
		switch {
		case err == nil:
			n.master.Load().serveConn(conn)
		case errors.Is(err, net.ErrClosed):
			return
		default: // out of descriptors, until a connection ends
			n.opts.Logger.Warn("cannot accept a slave", "error", err)
			time.Sleep(time.Second)
		}
	}
}

// startRole commits all of the log, which is durable or was committed before,
// and starts the goroutines of n.role. Unless the node is just starting, an
// operator has said that this log is the one that counts.
func (n *Node) startRole(starting bool) error {
	if err := n.commitTo(n.log.End()); err != nil {
		return err
	}
	if starting && n.opts.Recovered != nil {
		if err := n.opts.Recovered(); err != nil {
			return err
		}
	}
	if n.role != Slave {
		n.sm.Lead()
	}
	last := n.sm.Applied()
	err := n.Replay(last, n.log.End(), func(pos int64, records []byte) error {
		if last = pos + int64(len(records)); n.role != Slave {
			n.sm.Observe(records)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if n.role == Slave {
		// On a full disk they stay, and cost a later master a wait.
		_ = n.updatePair(func(p *pairState) { *p = pairState{Lineage: p.Lineage} })
		n.slave, err = startSlave(n.endpoint, n.statusBoard, n.masterAddr, last)
		return err
	}
	// Its log is now the one that counts, and will hold what no other has.
	if err := errors.Join(n.opts.FS.Remove(n.statePath(divergedFile)), n.opts.FS.Remove(n.statePath(replicaFile))); err != nil {
		return err
	}
	m := startMaster(n.endpoint, n.statusBoard, n.role)
	if n.opts.Inherit != nil {
		err = n.opts.Inherit(m.writeNow)
	}
	if err == nil && starting {
		err = m.blockAtStart(n.listener != nil)
	}
	if err != nil && (!disk.IsShortage(err) || m.written.Load()) {
		m.stop(err)
		return err
	}
	n.master.Store(m)
	m.blockMu.Lock()
	defer m.blockMu.Unlock()
	n.publishStatus(m.status())
	return nil
}

// stopRole ends the role's goroutines. A master refuses writes with cause from then on.
func (n *Node) stopRole(cause error) {
	if n.slave != nil {
		n.slave.stop()
		n.slave = nil
	} else if m := n.master.Load(); m != nil {
		m.stop(cause)
	}
}

// Append stores records, consecutively and in one segment. If it returns nil,
// done is called once, and never beside another write's. With ErrFlushTimeout,
// ErrSlaveUnavailable or ErrSlaveTimeout it gets the stamped records too.
func (n *Node) Append(records []byte, done pending.Done) error {
	if len(records) > 0 && fsm.IsMeta(records) {
		return n.add(records, waitMeta, done)
	}
	return n.add(records, waitAll, done)
}

// AppendNoWait is Append for a write that does not wait for a slave.
// Its done may be called before those of earlier writes.
func (n *Node) AppendNoWait(records []byte, done pending.Done) error {
	return n.add(records, waitNoSlave, done)
}

func (n *Node) add(records []byte, wait pending.Kind, done pending.Done) error {
	if size := int64(len(records)); size+record.BlankSize > n.log.SegmentSize() {
		return fmt.Errorf("%d bytes are %w of %d", size, pending.ErrTooLarge, n.log.SegmentSize())
	}
	m := n.master.Load()
	if m == nil {
		return n.noMaster()
	}
	return m.add(records, wait, done)
}

// Close finishes the writes that were admitted, and refuses more.
func (n *Node) Close() (err error) {
	n.lifeMu.Lock()
	defer n.lifeMu.Unlock()
	if n.closed {
		return nil
	}
	n.closed = true
	n.endStandby()
	if n.listener != nil {
		err = n.listener.Close()
	}
	n.wg.Wait()
	n.stopRole(commitlog.ErrClosed)
	return err
}

// WaitMaster is Status once the node is a master or is led by one.
func (n *Node) WaitMaster(ctx context.Context) (Status, error) {
	for {
		v := n.view.Load()
		if !v.Slave && !v.Blocked || v.Led() {
			return v.Status, nil
		}
		select {
		case <-v.outdated:
		case <-n.log.Done():
			return v.Status, n.log.Err()
		case <-ctx.Done():
			return v.Status, ctx.Err()
		}
	}
}

// Slaves returns a master's slaves, and how many bytes of its log the furthest
// one lacks. With none connected that is counted from the last acknowledgement.
func (n *Node) Slaves() (slaves []Peer, lag int64) {
	if m := n.master.Load(); m != nil {
		return m.slaves()
	}
	return nil, 0
}
