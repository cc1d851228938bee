package fsm

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"dlnode/cq"
	"dlnode/internal/base/record"
	"dlnode/internal/base/wire"
)

// MarkProperty, as a record's first property, marks the record as a step of a
// Machine. The value is the machine's own. No client's message may keep it.
const MarkProperty = "DLN_DELAY"

// A Machine is replicated state that follows from some of the log's records,
// such as which transactions are open. One marked record is both an effect and
// the machine's progress, so no crash or change of leader can part the two.
//
// A machine keeps its state in memory, where checkpoints save it. Base states do
// not, so a rebuild must find all of it in the log from Oldest on. State that has
// to outlive its records goes in a metadata table instead.
//
// A machine reads no clock and calls none of the FSM's queue methods from these
// methods: it is given a View. To answer other callers it first gets one from
// LockView or ReadView, and so never shows a state that is half rebuilt.
type Machine interface {
	// Topics are those that the machine keeps its records on.
	Topics() []Topic

	// These three run on the log's writer, ahead of Apply, for marked records only.

	// Lead forgets all that Stamped was told. It begins a term as the writer.
	Lead()
	// Admit judges the first of some records that are about to be stamped, and returns how many
	// of them, from that one on, must have no effect. Those are stored as rolled back.
	// Applied is a position up to which Apply has seen the log.
	Admit(records []byte, applied int64, v View) (void int)
	// Stamped takes a record that has its place in the log. Admit must allow for it until it is applied.
	Stamped(r record.Record)

	// Apply takes a committed record, once that is in its queue. It sees those that are
	// marked, lie on any machine's topic, or commit a transaction, and no ordinary message.
	// The FSM makes the changes that it returns, except in a rebuild, when the tables have them already.
	Apply(r record.Record, v View) []Change
	// Drop says that a queue was deleted, and starts again at offset zero.
	Drop(id cq.ID)

	// Snapshot appends the state to b. If no machine needs its state saved, the checkpoint has none.
	Snapshot(b []byte, v View) (_ []byte, needed bool)
	// Restore replaces the state with what Snapshot appended, or empties it if r is nil.
	Restore(r *wire.Reader, v View) error
	// Oldest returns the first position that the machine still needs in the log, or math.MaxInt64.
	Oldest(v View) (pos int64, err error)
}

// Topic is a topic of a machine's.
type Topic struct {
	Name string
	// TagCode, if set, makes the tag code of a record's unit, in place of the hash of its tag.
	TagCode func(r record.Record) int64
	// Configured says that TagCode depends on settings, so Verify cannot check it.
	Configured bool
}

// Queues reads the queues, as a cq.Set does.
type Queues interface {
	Offsets(id cq.ID) (minOffset, maxOffset int64)
	Read(id cq.ID, offset int64, units []cq.Unit) (int, error)
}

// View is what a machine sees of the applied log.
type View struct {
	Queues
	// HasHoles says that a rebuild had to skip damage in the log. The messages there have units of size zero.
	HasHoles bool
	// StateLost says that there was no snapshot to make up for the holes either.
	// A machine's state in memory may then lack steps that were taken, and must not be acted on.
	StateLost bool
}

// Register adds machines, before Start or Verify. Their order is part of the checkpoint's format.
func (f *FSM) Register(added ...Machine) {
	for _, m := range added {
		f.machines.all, f.machines.topics = append(f.machines.all, m), append(f.machines.topics, m.Topics()...)
	}
}

// LockView returns the view, and keeps a rebuild from starting until UnlockView. Apply goes on.
func (f *FSM) LockView() View {
	f.derivedMu.RLock()
	return f.derived.view
}

// UnlockView ends a LockView.
func (f *FSM) UnlockView() { f.derivedMu.RUnlock() }

// ReadView calls read with the view locked. If read returns ErrCorrupt, the queues are rebuilt and it is called once more.
func (f *FSM) ReadView(read func(View) error) error {
	return f.readDerived(func(d *derived) error { return read(d.view) })
}

// Oldest returns the first position that any machine still needs, or math.MaxInt64. It is 0 if that is unknown.
func (f *FSM) Oldest() (oldest int64) {
	err := f.ReadView(func(v View) error {
		if oldest = 0; v.StateLost {
			return nil
		}
		oldest = math.MaxInt64
		for _, m := range f.machines.all {
			pos, err := m.Oldest(v)
			if err != nil {
				return err
			}
			oldest = min(oldest, pos)
		}
		return nil
	})
	if err != nil {
		return 0
	}
	return oldest
}

// machines are those that were registered, with all their topics.
type machines struct {
	all    []Machine
	topics []Topic
}

// topic returns nil for a topic that is no machine's.
func (ms *machines) topic(name string) *Topic {
	for i := range ms.topics {
		if ms.topics[i].Name == name {
			return &ms.topics[i]
		}
	}
	return nil
}

func isMarked(r record.Record) bool {
	_, properties := r.Tail()
	return strings.HasPrefix(record.Text(properties), MarkProperty+record.NameEnd)
}

// apply gives the machines a record of that topic, unless it is an ordinary message.
func (ms *machines) apply(r record.Record, topic string, v *View) (changes []Change) {
	if isMarked(r) || ms.topic(topic) != nil || r.SysFlag()&record.TransactionMask == record.Committed {
		for _, m := range ms.all {
			changes = append(changes, m.Apply(r, *v)...)
		}
	}
	return changes
}

// A checkpoint has the machines' snapshot as the one value of a metadata table:
// a version, the position, and then each machine's state.
const (
	snapshotTable, snapshotKey = OwnTables + "deferred", "ledger"
	snapshotVersion            = 1
)

// snapshot returns the machines' state at pos, and whether any of them needs it saved.
func (ms *machines) snapshot(pos int64, v View) (b []byte, needed bool) {
	b = wire.AppendInt(nil, snapshotVersion, pos)
	for _, m := range ms.all {
		var wanted bool
		b, wanted = m.Snapshot(b, v)
		needed = needed || wanted
	}
	return b, needed
}

var errNoSnapshot = fmt.Errorf("the checkpoint lacks the state of the machines: %w", ErrCorrupt)

// restore loads the snapshot of pos. It returns errNoSnapshot if the machines need one, and this is not it.
func (ms *machines) restore(snapshot []byte, pos int64, v View) error {
	r := wire.NewReader(snapshot)
	if r.Int() != snapshotVersion || r.Int() != pos {
		if _, needed := ms.snapshot(pos, v); needed {
			return errNoSnapshot
		}
		return nil
	}
	if err := ms.load(r, v); err != nil {
		return err
	}
	if r.Err() != nil {
		return errNoSnapshot
	}
	return nil
}

// load calls each machine's Restore. A nil reader empties them.
func (ms *machines) load(r *wire.Reader, v View) (err error) {
	for _, m := range ms.all {
		err = errors.Join(err, m.Restore(r, v))
	}
	return err
}
