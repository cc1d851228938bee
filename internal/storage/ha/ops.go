package ha

import (
	"errors"
	"fmt"

	"dlnode/commitlog"
	"dlnode/internal/base/pending"
)

// ErrRefused marks an operation that the node's role, settings or log rule out. It changed nothing.
var ErrRefused = errors.New("refused")

type refusal string

func (r refusal) Error() string { return string(r) }
func (refusal) Unwrap() error   { return ErrRefused }

func refuse(format string, args ...any) error { return refusal(fmt.Sprintf(format, args...)) }

// operate runs an operation that no change of role may overlap.
func (n *Node) operate(op func() error) error {
	n.lifeMu.Lock()
	defer n.lifeMu.Unlock()
	if n.closed {
		return commitlog.ErrClosed
	}
	if n.standby.Load() != nil {
		return refuse("the end of this node's log is damaged, and the other node has yet to supply it")
	}
	return op()
}

// Promote makes a slave a master, with all the records that it has. It ends a master's block.
func (n *Node) Promote(role Role) error {
	return n.operate(func() error {
		if role != AsyncMaster && role != SyncMaster {
			return refuse("role %d is no master's", role)
		}
		if n.role != Slave {
			return n.master.Load().unblockOnRequest()
		}
		if err := n.listen(); err != nil {
			return err
		}
		n.stopRole(nil)
		n.role = role
		err := n.finishReseed()
		if err == nil {
			err = n.startRole(false)
		}
		if err != nil {
			return n.fail(err)
		}
		if n.listener != nil {
			n.wg.Go(n.acceptLoop)
		}
		n.opts.Logger.Warn("promoted to master: set brokerRole before the next start, and keep the old master from starting as one", "pos", n.log.End())
		return nil
	})
}

// fail gives up a node that was left without a role. Closing the log ends the store.
func (n *Node) fail(err error) error {
	n.opts.Logger.Error("the node cannot go on", "error", err)
	n.started = false
	return errors.Join(err, n.log.Close())
}

// SetMasterAddr points a slave at a master, or at none.
func (n *Node) SetMasterAddr(addr string) error {
	if n.setStandbyAddr(addr) {
		return nil
	}
	return n.operate(func() error {
		if n.slave == nil {
			return refuse("only a slave has a master")
		}
		if addr != n.masterAddr {
			n.masterAddr = addr
			n.slave.stop()
			n.slave.start(addr)
		}
		return nil
	})
}

// AppendLog gives a slave without a master the next bytes of a master's log.
// They may end inside a record, which is stored once the rest has come.
func (n *Node) AppendLog(pos int64, data []byte) error {
	return n.operate(func() error {
		if n.slave == nil || n.masterAddr != "" {
			return refuse("only a slave without a master's address takes raw bytes")
		}
		in := &n.slave.intake
		if in.empty() {
			if err := n.slave.markReplica(); err != nil {
				return err
			}
		}
		switch {
		case pos == in.pos:
		case pos == n.log.End():
			in.restart()
		case in.empty() && pos >= 0 && pos%n.log.SegmentSize() == 0:
			if err := n.slave.reseedBare(pos); err != nil {
				return err
			}
		default:
			return refuse("bytes for pos %d, but the next are due at %d", pos, in.pos)
		}
		in.add(data)
		err := in.commit()
		if _, bad := errors.AsType[badRecord](err); bad {
			return refusal(err.Error())
		}
		return err
	})
}

// Rewind drops the log from pos on, which must be where a record starts or ends.
func (n *Node) Rewind(pos int64) error {
	return n.operate(func() error {
		if err := n.checkBoundary(pos); err != nil {
			return err
		}
		n.stopRole(pending.ErrBusy)
		n.confirmMu.Lock()
		err := n.sm.Rewind(pos, func() error { return n.log.Truncate(pos) })
		if err == nil {
			n.confirmed.Store(min(n.confirmed.Load(), pos))
			if n.role != Slave {
				err = n.updatePair(func(p *pairState) { *p = pairState{Lineage: p.Lineage, Reset: &pos} })
			}
			n.opts.Logger.Warn("the log was cut back on request", "pos", pos)
		}
		n.confirmMu.Unlock()
		if startErr := n.startRole(false); startErr != nil {
			return n.fail(errors.Join(err, startErr))
		}
		return err
	})
}

// Confirm lets the records that end at or before pos be applied, and applies those that are committed.
func (n *Node) Confirm(pos int64) error {
	return n.operate(func() error {
		if !n.opts.ManualConfirm {
			return refuse("the confirm offset is set only with duplicationEnable")
		}
		n.confirmMu.Lock()
		defer n.confirmMu.Unlock()
		if applied := n.sm.Applied(); pos < applied {
			return refuse("confirm offset %d: readers have seen the log up to %d", pos, applied)
		}
		n.confirmed.Store(pos)
		return n.applyFromLog()
	})
}
