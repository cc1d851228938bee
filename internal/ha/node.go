// Package ha is the classic mode: RocketMQ's own commitlog format, written by
// one master.
//
// A record is committed once it is appended or, with SyncFlush, once it is
// synced. Readers see committed records only.
package ha

import (
	"fmt"
	"sync"

	"dlnode/commitlog"
	"dlnode/internal/pending"
	"dlnode/internal/record"
)

// StateMachine is what committed records are applied to. Package fsm has the contract.
type StateMachine interface {
	Position() (pos int64, mark []byte)
	Lead()
	Stamp(pos int64, records []byte)
	Apply(pos int64, records, mark []byte) error
}

// Options configure a Node.
type Options struct {
	// Log is the open commitlog, not yet recovered. The caller closes it.
	Log          *commitlog.Log
	SyncFlush    bool
	StateMachine StateMachine
}

// Node is a classic master.
type Node struct {
	opts Options
	log  *commitlog.Log

	mu      sync.Mutex
	work    sync.Cond
	queue   *pending.Queue
	stopped error // why Append is refused
	wg      sync.WaitGroup
}

// Open recovers the log from the state machine's position on.
func Open(opts Options) (*Node, error) {
	n := &Node{opts: opts, log: opts.Log, queue: pending.NewQueue(opts.Log.SegmentSize())}
	n.work.L = &n.mu
	from, _ := opts.StateMachine.Position()
	s := scanner{log: n.log}
	if err := n.log.Recover(from, s.measure); err != nil {
		return nil, err
	}
	return n, nil
}

// Start applies what the state machine lacks, and then takes writes.
func (n *Node) Start() error {
	sm := n.opts.StateMachine
	from, _ := sm.Position()
	err := n.Replay(from, n.log.End(), func(pos int64, records []byte) error { return sm.Apply(pos, records, nil) })
	if err != nil {
		return err
	}
	sm.Lead()
	n.wg.Go(n.writeLoop)
	return nil
}

// Append stores records, consecutively and in one segment. If it returns nil,
// done is called once, from the node's goroutine.
func (n *Node) Append(records []byte, done pending.Done) error {
	size := int64(len(records))
	if size+record.BlankSize > n.log.SegmentSize() {
		return fmt.Errorf("%d bytes are %w of %d", size, pending.ErrTooLarge, n.log.SegmentSize())
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.stopped != nil {
		return n.stopped
	}
	n.work.Signal()
	return n.queue.Add(records, done)
}

// writeLoop alone appends. Writes that arrive during one batch's sync form the next.
func (n *Node) writeLoop() {
	var runs []run
	for {
		n.mu.Lock()
		for n.queue.Len() == 0 && n.stopped == nil {
			n.work.Wait()
		}
		b := n.queue.Take()
		n.mu.Unlock()
		if b == nil {
			return
		}
		var err error
		if runs, err = n.plan(runs[:0], b); err == nil {
			if err = n.commit(runs); err != nil {
				err = fmt.Errorf("%w: %w", pending.ErrUnknown, err)
			}
		}
		n.mu.Lock()
		n.queue.Release(b)
		n.mu.Unlock()
		b.Finish(err)
	}
}

// run is the part of a batch that goes into one segment.
type run struct {
	pos     int64
	records []byte
}

// plan lays a batch out and reserves its disk space, so that a full disk
// refuses all of it before any is stamped.
func (n *Node) plan(runs []run, b *pending.Batch) ([]run, error) {
	pos := n.log.End()
	for from := 0; from < len(b.Data); {
		size := b.Fit(from, n.log.Room(pos)-record.BlankSize)
		if size == 0 {
			pos += n.log.Room(pos)
			continue
		}
		runs = append(runs, run{pos, b.Data[from : from+size]})
		pos, from = pos+int64(size), from+size
	}
	return runs, n.log.Reserve(pos)
}

func (n *Node) commit(runs []run) error {
	for _, r := range runs {
		if end := n.log.End(); end < r.pos {
			if err := n.log.Pad(record.Blank(r.pos - end)); err != nil {
				return err
			}
		}
		n.opts.StateMachine.Stamp(r.pos, r.records)
		if err := n.log.Append(r.records); err != nil {
			return err
		}
	}
	if n.opts.SyncFlush {
		if err := n.log.Sync(n.log.End()); err != nil {
			return err
		}
	}
	for _, r := range runs {
		if err := n.opts.StateMachine.Apply(r.pos, r.records, nil); err != nil {
			return err
		}
	}
	return nil
}

// Close finishes the writes that were admitted, and refuses more.
func (n *Node) Close() error {
	n.mu.Lock()
	n.stopped = commitlog.ErrClosed
	n.mu.Unlock()
	n.work.Signal()
	n.wg.Wait()
	return nil
}
