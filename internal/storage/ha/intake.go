package ha

import (
	"fmt"

	"dlnode/cq"
	"dlnode/fsm"
	"dlnode/internal/base/record"
)

// intake turns a master's bytes, cut anywhere, into whole, checked records in
// the log. So a sync never ends inside a record, and nothing is stored that the
// state machine would refuse at every start.
type intake struct {
	*localLog
	last int64  // where the log's last record ends
	pos  int64  // of the next byte to come; below the log's end only within a blank
	buf  []byte // what has come past the log's end
	// fromJava says that the bytes are a Java master's.
	fromJava bool
	// next has the queues of the records that are checked but not yet applied.
	next map[cq.ID]int64
}

// badRecord is a fault in the bytes that came, not in this node.
type badRecord struct{ error }

func (in *intake) empty() bool { return in.last <= in.log.Start() }

// restart forgets a record that has come in part.
func (in *intake) restart() {
	if in.last > in.log.End() || in.empty() { // after a reseed
		in.last = in.log.Start()
	}
	in.pos, in.buf = in.log.End(), in.buf[:0]
}

func (in *intake) add(data []byte) {
	blank := min(int64(len(data)), max(0, in.log.End()-in.pos))
	in.buf = append(in.buf, data[blank:]...)
	in.pos += int64(len(data))
}

// commit stores the whole frames that have come. After an error, those before
// the fault are stored and the rest is forgotten.
func (in *intake) commit() error {
	rest := in.buf
	for {
		size, fault := in.check(rest)
		var err error
		switch {
		case size > 0:
			err = in.store(rest[:size])
		case fault != nil:
			err = badRecord{fmt.Errorf("refusing the record at pos %d: %w", in.log.End(), fault)}
		case len(rest) >= record.BlankSize && record.IsBlank(rest):
			size = min(len(rest), int(record.Size(rest)))
			err = in.synced(in.log.Pad(rest[:record.BlankSize]))
		default:
			if len(rest) < len(in.buf) {
				in.buf = append(in.buf[:0], rest...)
			}
			return nil
		}
		if err != nil {
			in.restart()
			return err
		}
		rest = rest[size:]
	}
}

func (in *intake) store(records []byte) error {
	r := run{in.log.End(), records}
	if err := in.synced(in.log.Append(records)); err != nil {
		return err
	}
	in.last = r.end()
	return in.localLog.commit(r)
}

// synced follows a write to the log.
func (in *intake) synced(err error) error {
	if err != nil {
		return err
	}
	if in.opts.SyncFlush {
		return in.log.Sync(in.log.End())
	}
	return in.log.WriteOut(in.log.End())
}

// check returns how many bytes of b, which belongs at the log's end, are sound
// records, and the fault of the frame after them if it has one.
func (in *intake) check(b []byte) (sound int, fault error) {
	if in.next == nil {
		in.next = map[cq.ID]int64{}
	}
	defer clear(in.next)
	for len(b)-sound >= record.BlankSize {
		pos, rest := in.log.End()+int64(sound), b[sound:]
		size, blank, err := checkHead(rest, in.log.Room(pos))
		if err == nil && !blank && size > in.opts.MaxRecordSize {
			err = fmt.Errorf("it has %d bytes: want at most %d", size, in.opts.MaxRecordSize)
		}
		if err != nil || blank || size > int64(len(rest)) {
			return sound, err
		}
		r, err := checkRecord(rest[:size], pos, in.Foreign())
		if err == nil && in.fromJava {
			err = in.opts.CheckJava(r)
		}
		if err == nil && r.Queued() {
			err = in.checkOffset(r)
		} else if err == nil && fsm.IsMeta(r) {
			_, _, err = fsm.ParseChanges(r.Body())
		}
		if err != nil {
			return sound, err
		}
		sound += len(r)
	}
	return sound, nil
}

// checkOffset may blame a record whose queue was dropped just before it. That
// passes at the next check, when the records before it have been applied.
func (in *intake) checkOffset(r record.Record) error {
	topic, _ := r.Tail()
	id, offset := cq.ID{Topic: record.Text(topic), Queue: r.QueueID()}, r.QueueOffset()
	if id.Queue < 0 || offset < 0 || offset > maxQueueOffset {
		return fmt.Errorf("it is at offset %d of queue %s", offset, id)
	}
	if in.opts.ManualConfirm {
		return nil // the queues may be any distance behind the log
	}
	want, seen := in.next[id]
	if !seen {
		_, want = in.sm.Offsets(id)
	}
	// A new queue starts anywhere, and the Java broker does not log that it has deleted one.
	if want != 0 && offset != want && (offset != 0 || !in.Foreign()) {
		return fmt.Errorf("it is at offset %d of queue %s, where %d is due", offset, id, want)
	}
	in.next[id] = offset + 1
	return nil
}

// maxQueueOffset keeps a unit's place in its queue's files within 63 bits.
const maxQueueOffset = 1 << 58
