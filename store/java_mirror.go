package store

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"

	"dlnode/cq"
	"dlnode/fsm"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/fault"
	"dlnode/internal/base/record"
	"dlnode/internal/base/wait"
	"dlnode/internal/storage/ha"
	"dlnode/internal/storage/javameta"
)

// What the Java broker keeps outside its log is laid over the metadata of a node
// that follows it, or has its store. The node logs all that as it becomes a master.
const (
	// overlayFile exists until then. It has what the tables cannot show, the
	// deletions, as the sealed body of a metadata record.
	overlayFile = "state/overlay"
	// deletedTopics is the broker's table of the topics whose queues it clears before it makes them again.
	deletedTopics = "deletedTopics"
)

// javaState is a classic node's dealings with the Java broker.
type javaState struct {
	mu       sync.Mutex
	ready    bool  // the log has been applied, and any adoption finished
	master   bool  // nothing more is laid over
	searched int64 // how far the log has been searched for deliveries

	wake     chan struct{}     // for tendJava
	exported map[string]uint32 // the checksums of the files in config/
}

// MirrorJavaConfig gives a slave of a Java master the content that one of the
// master's files in config/ has now: topics.json, subscriptionGroup.json,
// consumerOffset.json or delayOffset.json. The slave's metadata then agrees with
// it. The last must not count a delivery that this node's log still lacks.
func (s *Store) MirrorJavaConfig(name string, content []byte) error {
	return s.classicOnly("mirror of "+name, func(*ha.Node) error {
		i := slices.IndexFunc(javameta.Files, func(f *javameta.File) bool { return f.Name == name })
		if i < 0 {
			return fmt.Errorf("%w file %.80q: it is none that a slave mirrors", ErrInvalid, name)
		}
		table, _, err := javameta.Files[i].Parse(content)
		if err != nil {
			return fmt.Errorf("%w %s: %w", ErrInvalid, name, err)
		}
		s.java.mu.Lock()
		defer s.java.mu.Unlock()
		if s.java.master {
			return fmt.Errorf("%w mirror of %s: only a slave has a master", ErrInvalid, name)
		}
		return s.overlay(s.changesTo(javameta.Files[i], table), nil)
	})
}

// changesTo returns what makes a table agree with the Java broker's.
func (s *Store) changesTo(f *javameta.File, want javameta.Table) (changes []fsm.Change) {
	have := s.fsm.MetaTable(f.Table)
	if f == javameta.Delays {
		for queue := range int32(maxDelayLevels) {
			key := strconv.Itoa(int(queue))
			next, _ := strconv.ParseInt(want[key], 10, 64) // a level that is absent has delivered nothing
			if from, to := s.machines.Delays.Undelivered(queue); min(next, to) > from {
				changes = append(changes, fsm.Change{Table: f.Table, Key: key, Value: strconv.FormatInt(min(next, to), 10)})
			}
		}
		return changes
	}
	for key, value := range want {
		old, had := have[key]
		if had && f == javameta.Offsets {
			value = javameta.MoveOffset(old, value)
		}
		if old != value {
			changes = append(changes, fsm.Change{Table: f.Table, Key: key, Value: value})
		}
		if _, marked := s.fsm.Meta(deletedTopics, key); marked && f == javameta.Topics {
			changes = append(changes, fsm.Change{Table: deletedTopics, Key: key, Delete: true})
		}
	}
	for key := range have {
		if _, stays := want[key]; stays {
			continue
		}
		if changes = append(changes, fsm.Change{Table: f.Table, Key: key, Delete: true}); f == javameta.Topics {
			changes = append(changes, fsm.Change{Table: deletedTopics, Key: key, Value: "{}"})
		}
	}
	return changes
}

// readOverlay returns what overlayFile has, and whether it exists.
func (s *Store) readOverlay() (deletions []fsm.Change, drops []fsm.Drop, found bool) {
	body, err := s.readSealed(overlayFile)
	if err == nil && body != nil {
		deletions, drops, err = fsm.ParseChanges(body)
	}
	if err != nil {
		s.opts.Logger.Warn("cannot read what the Java broker has deleted, so a new slave of this node may get it back", "error", err)
	}
	return deletions, drops, body != nil || err != nil
}

func (s *Store) overlay(changes []fsm.Change, drops []fsm.Drop) error {
	if len(changes)+len(drops) == 0 {
		return nil
	}
	deletions := slices.DeleteFunc(slices.Clone(changes), func(c fsm.Change) bool { return !c.Delete })
	if len(deletions)+len(drops) > 0 || !exists(s.path(overlayFile)) {
		earlier, earlierDrops, _ := s.readOverlay()
		unique := map[fsm.Change]bool{}
		for _, c := range slices.Concat(earlier, deletions) {
			unique[c] = true
		}
		r := record.Record(fsm.AppendChanges(nil, slices.Collect(maps.Keys(unique)), append(earlierDrops, drops...)...))
		if err := s.writeState(overlayFile, disk.Seal(slices.Clone(r.Body()))); err != nil {
			return err
		}
	}
	s.fsm.Overlay(changes...)
	return nil
}

// recallOverlay takes what was laid over, and lost with a checkpoint, from its only other copy.
func (s *Store) recallOverlay() {
	for _, f := range javameta.Files {
		var table javameta.Table
		data, err := disk.ReadFile(s.path("config/" + f.Name))
		if err == nil {
			table, _, err = f.Parse(data)
		}
		if err == nil {
			f.Supplement(table, s.fsm.MetaTable(f.Table))
			s.fsm.Overlay(s.changesTo(f, table)...)
		} else if !errors.Is(err, fs.ErrNotExist) {
			s.opts.Logger.Warn("some of the Java broker's metadata may be missing", "file", f.Name, "error", err)
		}
	}
}

// inherit logs what was laid over the metadata, ahead of a new master's other writes.
func (s *Store) inherit(write func(records []byte) error) error {
	s.java.mu.Lock()
	defer s.java.mu.Unlock()
	if s.java.master = true; !s.mode.Foreign() {
		return nil
	}
	wait.Wake(s.java.wake)                         // for the timers
	if err := s.findJavaDeliveries(); err != nil { // damage, which must not keep a node from starting
		s.opts.Logger.Warn("cannot tell which delayed messages the Java broker delivered last, so they may come again", "error", err)
	}
	changes, drops, found := s.readOverlay()
	if !found {
		return nil
	}
	changes = slices.DeleteFunc(changes, func(c fsm.Change) bool {
		_, back := s.fsm.Meta(c.Table, c.Key)
		return back
	})
	for _, table := range []string{javameta.Topics.Table, javameta.Groups.Table, javameta.Offsets.Table, javameta.Delays.Table, deletedTopics, javaTimersTable} {
		for key, value := range s.fsm.MetaTable(table) {
			changes = append(changes, fsm.Change{Table: table, Key: key, Value: value})
		}
	}
	const largestChange = 600 // bytes
	perRecord := int(max(min(s.opts.SegmentSize/2, 1<<20)/largestChange, 1))
	for some := range slices.Chunk(drops, perRecord) {
		if err := write(fsm.AppendChanges(nil, nil, some...)); err != nil {
			return err
		}
	}
	for some := range slices.Chunk(changes, perRecord) {
		if err := write(fsm.AppendChanges(nil, some)); err != nil {
			return err
		}
	}
	return disk.Remove(s.path(overlayFile))
}

// likeness is what a delayed message shares with the copy that the Java broker delivers.
type likeness struct {
	topic, queue, uniqueKey string
	born                    int64
	reconsumed              int32
	body                    uint32
}

func likenessOf(r record.Record) likeness {
	_, tail := r.Tail()
	p := Properties(tail)
	return likeness{p.Get("REAL_TOPIC"), p.Get("REAL_QID"), p.Get("UNIQ_KEY"), r.BornTime(), r.ReconsumeTimes(), checksum(r.Body())}
}

// awaited is the first undelivered message of a level.
type awaited struct {
	likeness
	queue       int32
	offset, due int64
	pos         int64
}

func (s *Store) awaitedAt(queue int32, offset int64) (*awaited, error) {
	id, unit := cq.ID{Topic: ScheduleTopic, Queue: queue}, make([]cq.Unit, 1)
	if n, err := s.fsm.Units(id, offset, unit); n == 0 {
		return nil, err
	}
	_, r, err := s.readUnit(nil, id, offset, unit[0])
	if err != nil {
		return nil, err
	}
	return &awaited{likenessOf(r), queue, offset, r.StoreTime() + s.machines.Delays.Delay(queue).Milliseconds(), r.Pos()}, nil
}

// hasTwin reports whether a message that was delivered just before is like this
// one, whose copy it could then pass for. A repeat is better than a loss.
func (s *Store) hasTwin(a *awaited) bool {
	const lookBack = 64
	for offset := max(a.offset-lookBack, 0); offset < a.offset; offset++ {
		if earlier, err := s.awaitedAt(a.queue, offset); err != nil || earlier != nil && earlier.likeness == a.likeness {
			return true
		}
	}
	return false
}

// findJavaDeliveries moves each level's progress past the messages whose copies
// are in the log. The Java broker marks no copy, and saves its progress only
// every ten seconds, but it delivers a level in order. It needs java.mu.
func (s *Store) findJavaDeliveries() error {
	progress, searched, err := s.javaDeliveries(s.java.searched)
	if err == nil {
		err = s.overlay(s.changesTo(javameta.Delays, progress), nil)
	}
	if err == nil {
		s.java.searched = searched
	}
	return err
}

// javaDeliveries returns the progress that the log shows from a position on, and how far it has been searched then.
func (s *Store) javaDeliveries(searched int64) (javameta.Table, int64, error) {
	var heads []*awaited
	end, from, due := s.fsm.Applied(), int64(math.MaxInt64), int64(math.MaxInt64)
	for queue := range int32(maxDelayLevels) {
		next, _ := s.machines.Delays.Undelivered(queue)
		head, err := s.awaitedAt(queue, next)
		if err != nil {
			return nil, searched, err
		} else if head != nil && !s.hasTwin(head) {
			heads, from, due = append(heads, head), min(from, head.pos), min(due, head.due)
		}
	}
	if due > fault.Now().UnixMilli() {
		return nil, searched, nil
	}
	if searched <= end { // or the log has been cut
		from = max(from, searched)
	}
	for next := from + s.log.Room(from); next < end; next += s.opts.SegmentSize {
		if first, found, err := s.firstStoreTime(next); err != nil || !found || first >= due {
			break
		}
		from = next
	}
	progress := javameta.Table{}
	if s.mode.Format().RecordsAt > 0 { // a record's position is no entry's
		from -= from % s.opts.SegmentSize
	}
	err := s.eachRecord(from, end, func(r record.Record) error {
		topic, tail := r.Tail()
		if !r.Queued() || Properties(record.Text(tail)).Get("REAL_TOPIC") != string(topic) {
			return nil
		}
		like := likenessOf(r)
		i := slices.IndexFunc(heads, func(h *awaited) bool {
			return h != nil && h.likeness == like && h.pos < r.Pos() && h.due <= r.StoreTime()
		})
		if i < 0 {
			return nil
		}
		queue, next := heads[i].queue, heads[i].offset+1
		progress[strconv.Itoa(int(queue))] = strconv.FormatInt(next, 10)
		var err error
		heads[i], err = s.awaitedAt(queue, next)
		return err
	})
	return progress, end, err
}
