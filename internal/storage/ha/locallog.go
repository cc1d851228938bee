package ha

import (
	"errors"
	"sync"
	"sync/atomic"

	"dlnode/commitlog"
	"dlnode/internal/base/record"
)

// localLog is this node's log and state machine: it recovers the one, and applies its committed
// records to the other. It is the same in every role, and knows of no peer.
type localLog struct {
	stateFiles
	log *commitlog.Log
	sm  StateMachine

	// suspectRecord is the last record, if recovery found that its properties may be damaged. A running slave owns it.
	suspectRecord record.Record

	// With ManualConfirm, records are applied up to the lower of committed and confirmed.
	confirmMu sync.Mutex // held while records are applied from the log, or the log is cut
	committed int64
	confirmed atomic.Int64
}

// run is records that lie end to end in one segment.
type run struct {
	pos     int64
	records []byte
}

func (r run) end() int64 { return r.pos + int64(len(r.records)) }

var errUnconfirmed = errors.New("not confirmed yet")

// recoverLog recovers the log from the state machine's position on.
func (ll *localLog) recoverLog() error {
	s := ll.recoveryScanner()
	err := ll.log.Recover(max(ll.sm.Applied(), ll.opts.Whole), s.measureTail)
	ll.suspectRecord = s.suspectRecord
	return err
}

// commit shows the next committed records to readers, as far as they are confirmed.
func (ll *localLog) commit(runs ...run) error {
	for _, r := range runs {
		var err error
		if ll.opts.ManualConfirm {
			err = ll.commitTo(r.end())
		} else {
			err = ll.sm.Apply(r.pos, r.records, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// commitTo is commit for records that are read back from the log.
func (ll *localLog) commitTo(end int64) error {
	ll.confirmMu.Lock()
	defer ll.confirmMu.Unlock()
	ll.committed = end
	return ll.applyFromLog()
}

// applyFromLog needs confirmMu.
func (ll *localLog) applyFromLog() error {
	limit := ll.committed
	if ll.opts.ManualConfirm {
		limit = min(limit, ll.confirmed.Load())
	}
	err := ll.Replay(ll.sm.Applied(), limit, func(pos int64, records []byte) error {
		if pos+int64(len(records)) > limit {
			return errUnconfirmed
		}
		return ll.sm.Apply(pos, records, nil)
	})
	if errors.Is(err, errUnconfirmed) {
		return nil
	}
	return err
}

// Confirmed is the position up to which records may be applied.
func (ll *localLog) Confirmed() int64 {
	if ll.opts.ManualConfirm {
		return ll.confirmed.Load()
	}
	return ll.sm.Applied()
}

func (ll *localLog) checkBoundary(pos int64) error {
	if start, end := ll.log.Start(), ll.log.End(); pos < start || pos > end {
		return refuse("pos %d: want %d to %d", pos, start, end)
	}
	s := ll.scanner()
	at := pos - pos%ll.log.SegmentSize()
	for at < pos {
		size, err := s.measure(at)
		if err != nil {
			return err
		}
		if size == 0 || at+size > pos {
			return refuse("pos %d is inside the record at %d", pos, at)
		}
		at += size
	}
	return nil
}
