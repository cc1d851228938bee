package ha

import (
	"bufio"
	"context"
	"errors"
	"io/fs"
	"net"
	"sync"

	"dlnode/commitlog"
	"dlnode/internal/base/record"
	"dlnode/internal/base/wait"
)

// Repairer checks the log beyond what its records show by themselves, and repairs it.
type Repairer interface {
	// Check compares a record with the checksum that it had when it was applied.
	Check(r record.Record) error
	// Summed reports whether there is such a checksum.
	Summed(r record.Record) bool
	// Mend repairs the record that holds pos. If it cannot, it returns where the damage ends, and otherwise pos.
	Mend(pos int64) (damagedTo int64, err error)
	// Vouch returns how far the log may be sent from a position on, having looked
	// at least as far as to. With aligned, a record or a blank starts at from.
	Vouch(ctx context.Context, from, to int64, aligned bool) (end int64, err error)
}

// standby is what a node does while its log awaits repair: it takes no
// role, and only trades bytes with the other node.
type standby struct {
	master   *master // on a master, one that only sends requests to slaves
	listener net.Listener
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

// mayStandBy reports whether err leaves the log awaiting repair, and there is another node to repair it from.
func (n *Node) mayStandBy(err error) bool {
	return errors.Is(err, commitlog.ErrCorrupt) && n.log.AwaitingRepair() && !n.opts.ReadOnly && (n.role == Slave || n.opts.Listen != "")
}

// standBy needs lifeMu.
func (n *Node) standBy() error {
	ctx, cancel := context.WithCancel(context.Background())
	s := &standby{cancel: cancel}
	if n.role == Slave {
		n.askAddr.Store(new(n.masterAddr))
		n.publishStatus(Status{Slave: true, State: Connecting})
		s.running.Go(func() { n.serveReadsInStandby(ctx) })
	} else {
		if err := n.listen(); err != nil {
			return err
		}
		s.master, s.listener, n.listener = &master{endpoint: n.endpoint, slaveRequests: make(chan *slaveRequest)}, n.listener, nil
		n.publishStatus(Status{Blocked: true})
		s.running.Go(func() { s.accept(ctx) })
	}
	n.standby.Store(s)
	return nil
}

// endStandby needs lifeMu.
func (n *Node) endStandby() {
	if s := n.standby.Swap(nil); s != nil {
		if s.cancel(); s.listener != nil {
			_ = s.listener.Close()
		}
		s.running.Wait()
	}
}

func (n *Node) serveReadsInStandby(ctx context.Context) {
	for wait.Sleep(ctx, redialPause) {
		if l, _, err := n.dialDlnode(ctx, *n.askAddr.Load()); err == nil {
			_ = (&slave{endpoint: n.endpoint}).serveReads(l, false)
			l.close()
		}
	}
}

func (s *standby) accept(ctx context.Context) {
	slots := make(chan struct{}, maxConns)
	for ctx.Err() == nil {
		conn, err := s.listener.Accept()
		if err != nil {
			wait.Sleep(ctx, redialPause)
			continue
		}
		select {
		case slots <- struct{}{}:
			s.running.Go(func() {
				stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
				s.serve(ctx, &peer{conn: s.master.connect(conn)})
				stop()
				_ = conn.Close()
				<-slots
			})
		default:
			_ = conn.Close()
		}
	}
}

// serve answers a question or sends requests for a slave's log. A slave that has come to follow tries again.
func (s *standby) serve(ctx context.Context, p *peer) {
	m, in := s.master, bufio.NewReader(p.conn)
	if first, err := readReport(in); err != nil || first != reportNothing {
		return
	}
	// No slave must find itself ahead of a log that only awaits repair.
	g := greeting{
		Identity: m.opts.Self, name: m.opts.Name, segmentSize: m.log.SegmentSize(), start: m.log.Start(), end: 1 << 62,
		lineage: m.pairState().Lineage, foreign: m.Foreign(),
	}
	switch kind, body, err := admitSlave(p.conn, in, g); {
	case err != nil:
		m.logUnproved(err)
	case kind == posRequest:
		_, _ = p.conn.Write(m.answer(body))
	case kind == posOffer:
		if o, err := parseOffer(body); err == nil && !o.ahead {
			_ = m.sendRequests(ctx, p, in, o)
		}
	}
}

// requestSender returns the master whose requests reach a slave, or nil.
func (n *Node) requestSender() *master {
	if s := n.standby.Load(); s != nil {
		return s.master
	}
	return n.master.Load()
}

// Resume recovers a log that awaits repair again, and takes up the node's role if that
// succeeds. With cut it drops what is still damaged, and all after it.
func (n *Node) Resume(cut bool) error {
	n.lifeMu.Lock()
	defer n.lifeMu.Unlock()
	if n.closed || n.standby.Load() == nil {
		return nil
	}
	if cut {
		n.log.Abandon()
	}
	err := n.recoverLog()
	if n.mayStandBy(err) {
		return err
	}
	if n.endStandby(); err == nil {
		err = n.start()
	}
	if err != nil {
		return n.fail(err)
	}
	return nil
}

// Agrees reports whether this log is the pair's: it is a master's, or has been found equal to one.
func (n *Node) Agrees() bool {
	_, replica := n.opts.FS.ReadFile(n.statePath(replicaFile))
	_, diverged := n.opts.FS.ReadFile(n.statePath(divergedFile))
	return !n.Status().Slave || replica == nil && errors.Is(diverged, fs.ErrNotExist)
}

// noMaster is how a node refuses a write while it has no master's role.
func (n *Node) noMaster() error {
	if n.Status().Blocked {
		return n.opts.ErrBlocked
	}
	return n.opts.ErrSlave
}

// setStandbyAddr is SetMasterAddr for a slave that stands by, and reports whether this is one.
func (n *Node) setStandbyAddr(addr string) bool {
	n.lifeMu.Lock()
	defer n.lifeMu.Unlock()
	if n.standby.Load() == nil || n.role != Slave {
		return false
	}
	n.masterAddr = addr
	n.askAddr.Store(&addr)
	return true
}
