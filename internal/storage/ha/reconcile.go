package ha

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
)

// cutDir holds what a slave has cut from its log, each tail in a file of its own.
const cutDir = "cut"

// errLogChanged ends an attempt to follow that has changed one of the logs, so that the next compares them anew.
var errLogChanged = errors.New("the logs have been brought level")

// takeTail extends the log with that of a slave which is ahead, and tells the slave how that went.
// If the connection ends without an answer, the slave tries again.
func (m *master) takeTail(o offer, get func(request) ([]byte, error), write func([]byte) error) error {
	m.blockMu.Lock()
	reset, busy := m.pairState().Reset, m.taking
	var err error
	switch {
	case busy:
	case m.written.Load():
		err = divergence("the master has taken writes since it started")
	case m.opts.ManualConfirm || reset != nil && *reset == m.log.End():
		err = divergence("the end of the master's log is the operator's to set")
	default:
		m.taking = true
	}
	earlier := m.block.Load()
	slaves := slaveSet{slaves: 1}
	if earlier != nil {
		slaves = earlier.slaveSet
	}
	if !busy && err == nil {
		m.beginBlock(slaves, true, true)
		m.publishStatus(m.status())
	}
	m.blockMu.Unlock()
	if busy {
		return nil
	}
	if err == nil {
		end := m.log.End()
		err = m.copyFrom(o, get)
		m.sm.Lead()
		m.blockMu.Lock()
		if m.taking = false; err != nil && m.pairState().Owed <= m.log.End() { // that slave has nothing for it
			m.beginBlock(slaves, earlier != nil && earlier.mayLackTail, earlier != nil && earlier.strict)
			m.publishStatus(m.status())
		} else if err == nil && len(slaves.names) == 0 {
			m.waitForMoreSlaves()
		}
		m.blockMu.Unlock()
		if m.checkHeard(); err == nil {
			m.opts.Logger.Warn("took from a slave what this master had lost", "id", o.ID, "pos", end, "bytes", m.log.End()-max(end, m.log.Start()))
		}
	}
	if d, is := errors.AsType[divergence](err); is {
		return write(answerFrame(nil, peerError(d)))
	} else if err != nil {
		return fmt.Errorf("taking what this master lacks: %w", err)
	}
	return write(answerFrame(nil, nil))
}

// copyFrom does as a slave does: it compares the end of its log, and stores checked records after it.
func (m *master) copyFrom(o offer, get func(request) ([]byte, error)) error {
	in := &intake{localLog: m.localLog, last: m.sm.Applied()}
	if in.restart(); !in.empty() && in.last <= o.start {
		return divergence("the slave has deleted all that the master could compare")
	}
	next := func(pos, end int64) ([]byte, error) {
		return get(request{pos: pos, size: min(end-pos, m.log.Room(pos), commitBytes)})
	}
	for pos := max(o.start, in.overlapStart()); !in.empty() && pos < min(in.pos, o.end); {
		data, err := next(pos, min(in.pos, o.end))
		if err == nil {
			err = in.compare(pos, data)
		}
		if err != nil {
			return err
		}
		pos += int64(len(data))
	}
	err := m.updatePair(func(p *pairState) { p.Owed, p.Lineage = max(p.Owed, o.end), o.lineage })
	if err == nil && o.foreign {
		err = m.MarkForeign()
	}
	if err == nil {
		err = m.finishReseed()
	}
	if in.restart(); err == nil && in.empty() && in.pos < o.start {
		var base []byte
		if base, err = get(request{pos: o.start, base: true}); err == nil {
			err = in.reseed(base)
		}
	}
	for err == nil && in.pos < o.end {
		var data []byte
		if data, err = next(in.pos, o.end); err == nil {
			in.add(data)
			err = in.commit()
		}
		m.offer(m.log.End())
	}
	m.offer(m.log.End())
	return errors.Join(err, m.log.Sync(m.log.End()))
}

// giveTail offers a master that is behind the rest of this log.
func (s *slave) giveTail(l *link, g greeting) error {
	err := s.serveReads(l, true)
	if why, refused := errors.AsType[peerError](err); refused {
		return divergence(fmt.Sprintf("%s, and the master cannot take the rest: %s", string(ahead(s.log.End(), g.end)), why))
	} else if err != nil {
		return err
	}
	return errLogChanged
}

// cutLostTail drops what the master has lost and written over, if the master
// says that it promised none of that, and none is from this node's own time as a
// master. Otherwise it returns cause.
func (s *slave) cutLostTail(ctx context.Context, g greeting, cause error) error {
	if !s.replica || s.unrelated(g.lineage) || s.opts.ManualConfirm {
		return cause
	}
	for _, pos := range slices.Sorted(slices.Values(g.resumptions)) {
		if pos < max(g.start, s.log.Start()) || pos >= min(g.end, s.intake.last) || s.log.End()-pos > s.opts.MaxSlaveLag {
			continue
		}
		parted, err := s.partedAt(ctx, pos, g)
		if err == nil && parted {
			if err = s.cut(pos); err == nil {
				return errLogChanged
			}
		}
		if err != nil {
			return err
		}
	}
	return cause
}

// partedAt reports whether the two logs agree just before pos, and have different records from there on.
func (s *slave) partedAt(ctx context.Context, pos int64, g greeting) (bool, error) {
	same := func(from, to int64) (bool, error) {
		if from >= to {
			return true, nil
		}
		own := make([]byte, to-from)
		masters, err := s.askMaster(ctx, s.addr, request{pos: from, size: to - from})
		if err == nil {
			_, err = s.log.ReadAt(own, from)
		}
		return bytes.Equal(own, masters), err
	}
	before := max(pos-1-(pos-1)%s.log.SegmentSize(), pos-MaxFrame, g.start, s.log.Start())
	if agree, err := same(before, pos); err != nil || !agree || s.checkBoundary(pos) != nil {
		return false, err
	}
	head := make([]byte, record.BlankSize)
	if _, err := s.log.ReadAt(head, pos); err != nil {
		return false, err
	}
	agree, err := same(pos, pos+record.BlankSize)
	if err == nil && agree {
		if record.IsBlank(head) {
			pos += s.log.Room(pos)
		}
		agree, err = same(pos, min(pos+record.MinSize, g.end, s.log.End())) // which has the store time
	}
	return !agree, err
}

// cut moves the log from pos on into a file.
func (s *slave) cut(pos int64) error {
	var tail []byte
	messages := 0
	err := s.Replay(pos, s.log.End(), func(_ int64, r []byte) error {
		if tail = append(tail, r...); record.Record(r).Queued() {
			messages++
		}
		return nil
	})
	name := fmt.Sprintf("%s/%s-%d", cutDir, disk.PosName(pos), time.Now().UnixMilli())
	if err == nil {
		err = s.writeState(name, tail)
	}
	if err != nil {
		return err
	}
	if err := s.rewind(pos); err != nil {
		return err
	}
	s.opts.Logger.Error("lost messages: the master lost them with its power, and went on while this slave was away",
		"messages", messages, "bytes", len(tail), "pos", pos, "savedIn", s.statePath(name))
	return nil
}

func (s *slave) rewind(pos int64) error {
	s.confirmMu.Lock()
	err := s.sm.Rewind(pos, func() error { return s.log.Truncate(pos) })
	s.confirmMu.Unlock()
	if err = errors.Join(err, s.commitTo(s.log.End())); err != nil {
		return err
	}
	s.intake.last = s.sm.Applied()
	return nil
}
