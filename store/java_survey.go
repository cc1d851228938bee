package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"dlnode/cq"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
	"dlnode/internal/storage/deferred"
	"dlnode/internal/storage/ha"
	"dlnode/internal/storage/javameta"
)

const (
	innerBatchFlag  = 0x80
	javaUnitSize    = 20
	lightPrefix     = "%LMQ%"
	queuesInRocksDB = "consumequeue/CURRENT"
)

// javaSurvey reads a store as the Java broker left it, and changes nothing.
type javaSurvey struct {
	s     *Store
	plan  adoption
	clean bool // it was stopped, not killed
	// replicated says that the log is DLedger's, whose tail may not have reached the queues.
	replicated bool
	// stateless says that state/ is gone, so that what dlnode wrote to config/ may be nowhere else.
	stateless bool
	// lose is told of data that dlnode cannot take, and remark of whatever else an operator should know.
	lose    func(error)
	remark  func(format string, args ...any)
	batched []string // topics

	// From its checkpoints: the store times up to which the log and the queues are
	// synced, the time before which timers have fired, and the first timer not yet read.
	logSynced, queuesSynced, timersFired, timersRead int64

	newest int64 // store time
	queues surveyedQueues
	timers struct{ count, last int64 }
}

type surveyedQueue struct {
	first, next, lastTime int64 // first is its offset at the log's start
	since                 int64 // the position at which it last began anew, or 0
}

// low is the queue's first offset now.
func (q *surveyedQueue) low() int64 {
	if q.since > 0 {
		return 0
	}
	return q.first
}

// surveyedQueues are fsm.Queues with no units.
type surveyedQueues map[cq.ID]*surveyedQueue

func (qs surveyedQueues) Offsets(id cq.ID) (minOffset, maxOffset int64) {
	if q := qs[id]; q != nil {
		return q.low(), q.next
	}
	return 0, 0
}

func (surveyedQueues) Read(cq.ID, int64, []cq.Unit) (int, error) { return 0, errors.ErrUnsupported }

// surveyJava is for a take-over, which gives up nothing.
func (s *Store) surveyJava() (*adoption, error) {
	if s.opts.Classic.ManualConfirm {
		return nil, errors.New("duplicationEnable must be off for the first start")
	}
	var lost error
	v := &javaSurvey{s: s, queues: surveyedQueues{}, lose: func(what error) { lost = cmp.Or(lost, what) }}
	v.remark = func(format string, args ...any) { s.opts.Logger.Warn(fmt.Sprintf(format, args...)) }
	for _, step := range []func() error{v.readCheckpoints, v.checkFeatures, v.readConfig, v.readLog, v.readQueues} {
		if err := step(); lost != nil || err != nil {
			return nil, cmp.Or(lost, err)
		}
	}
	return &v.plan, nil
}

func (v *javaSurvey) readCheckpoints() error {
	times, err := readLongs(v.s.path(javaCheckpoint), 2)
	timers, timersErr := readLongs(v.s.path("config/timercheck"), 3)
	if err := errors.Join(err, timersErr); err != nil {
		return err
	}
	v.logSynced, v.queuesSynced, v.timersFired, v.timersRead = times[0], times[1], timers[0], timers[2]
	v.clean = !exists(v.s.path("abort"))
	return nil
}

// readLongs returns the first numbers of a file, and zeros for those that it lacks.
func readLongs(path string, count int) ([]int64, error) {
	data, err := disk.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	longs := make([]int64, count)
	_, err = binary.Decode(append(data, make([]byte, 8*count)...), binary.BigEndian, longs)
	return longs, err
}

func (v *javaSurvey) checkFeatures() error {
	for _, name := range []string{queuesInRocksDB, "config/topics/CURRENT", "config/subscriptionGroups/CURRENT", "config/consumerOffsets/CURRENT", "config/rdb/CURRENT"} {
		if exists(v.s.path(name)) {
			v.lose(fmt.Errorf("%s is a RocksDB store, which dlnode cannot read", filepath.Dir(name)))
		}
	}
	batched, err := disk.List(v.s.path("batchconsumequeue"))
	if err != nil {
		return err
	}
	for _, topic := range batched {
		v.batched = append(v.batched, topic.Name)
		v.lose(fmt.Errorf("topic %q has batch queues (batchconsumequeue), which dlnode lacks", topic.Name))
	}
	var use struct {
		Static map[string]any                              `json:"topicQueueMappingInfoMap"`
		Modes  map[string]map[string]struct{ Mode string } `json:"messageRequestModeMap"`
	}
	for _, name := range []string{"topicQueueMapping.json", "messageRequestMode.json"} {
		if err := v.readDocument(name, func(data []byte) error { return javameta.Decode(data, &use) }); err != nil {
			return err
		}
	}
	for topic := range use.Static {
		v.lose(fmt.Errorf("topic %q is a static topic (config/topicQueueMapping.json), which dlnode lacks", topic))
	}
	for topic, groups := range use.Modes {
		for group, m := range groups {
			if m.Mode == "POP" {
				v.lose(fmt.Errorf("group %q consumes topic %q by POP (config/messageRequestMode.json), which dlnode lacks: set it to PULL first", group, topic))
			}
		}
	}
	return nil
}

// readDocument parses a file of config/, or its .bak if the Java broker was
// interrupted while it saved. With neither it does nothing. A file that is merely
// malformed is an error, since Java's parser may have taken it.
func (v *javaSurvey) readDocument(name string, parse func([]byte) error) (failure error) {
	for _, name := range []string{"config/" + name, "config/" + name + ".bak"} {
		data, err := disk.ReadFile(v.s.path(name))
		if err == nil {
			err = parse(data)
		}
		switch {
		case err == nil:
			if strings.HasSuffix(name, ".bak") {
				v.remark("%s is used, since the file that it backs up is missing or cut short", name)
			}
			return nil
		case errors.Is(err, fs.ErrNotExist):
		case errors.Is(err, javameta.ErrCutShort):
			failure = errors.Join(failure, fmt.Errorf("%s: %w: mend it, or remove it to do without", name, err))
		default:
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return failure
}

func (v *javaSurvey) readConfig() error {
	v.plan.Tables, v.plan.Lagging = map[string]javameta.Table{}, map[string]bool{}
	for _, f := range javameta.Files {
		err := v.readDocument(f.Name, func(data []byte) error {
			table, unusable, err := f.Parse(data)
			if lacking, is := errors.AsType[javameta.Unsupported](err); is {
				for _, entry := range lacking {
					v.lose(fmt.Errorf("config/%s: %w", f.Name, entry))
				}
				err = nil
			}
			// The log is no older than dlnode's own file, but lacks what was only laid over.
			if own := javameta.IsOwn(data); err == nil && (!own || v.stateless || exists(v.s.path(overlayFile))) {
				v.plan.Tables[f.Name] = table
				v.plan.Lagging[f.Name] = own || v.s.opts.Classic.Role == Slave
			}
			for _, name := range unusable {
				v.remark("%.260q in %s is left out: no client can use that name", name, f.Name)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (v *javaSurvey) readLog() error {
	end, found, err := ha.Survey(v.s.log, v.s.log.Start(), v.visit)
	if v.plan.Whole = end; err != nil {
		return err
	}
	if v.timers.count > 0 {
		return fmt.Errorf("%d timer messages wait in %s, and dlnode cannot take those over in place: use dlnode import, or run the Java broker until %s, when the last is due, and stop it",
			v.timers.count, javaTimerTopic, time.UnixMilli(v.timers.last).UTC().Format(time.RFC3339))
	}
	if r := v.s.oddlyNamed(end); r != nil {
		topic, _ := r.Tail()
		return fmt.Errorf("topic %.300q: %w", topic, found)
	}
	return v.checkTail(end, found)
}

// oddlyNamed returns the record at pos if it is whole, and so no torn tail, but has a topic that dlnode refuses.
func (s *Store) oddlyNamed(pos int64) record.Record {
	if r := s.rawRecord(pos); r != nil && isWhole(r) {
		if topic, _ := r.Tail(); record.CheckTopic(record.Text(topic)) != nil {
			return r
		}
	}
	return nil
}

func isWhole(r record.Record) bool {
	topic, _ := r.Tail()
	return r.CheckBody() == nil && len(topic) > 0 && !bytes.Contains(topic, []byte{0})
}

// checkTail returns an error if the log's records end at damage. found is what is there, unless that is zeros.
func (v *javaSurvey) checkTail(end int64, found error) error {
	log := v.s.log
	if found == nil {
		found = fmt.Errorf("nothing at pos %d: %w", end, ErrCorrupt)
	}
	if v.newest < v.logSynced && end > log.Start() {
		return fmt.Errorf("its checkpoint says that the log was synced past this, so it is no torn tail: %w", found)
	}
	for pos := end + log.Room(end); pos < log.End(); pos += log.SegmentSize() {
		r := v.s.rawRecord(pos)
		if r == nil {
			r = v.s.rawRecord(pos + javaHeaderSize)
		}
		if r != nil && (v.clean || r.StoreTime() < v.logSynced || pos-end > log.SegmentSize()) {
			return fmt.Errorf("the log goes on at pos %d, so this is no torn tail: %w", pos, found)
		}
	}
	return nil
}

// rawRecord returns what is laid out as a record at pos, if anything is.
func (s *Store) rawRecord(pos int64) record.Record {
	head := make([]byte, record.BlankSize)
	if _, err := s.log.ReadAt(head, pos); err != nil || !record.HasMagic(head) || record.Size(head) < 0 || record.Size(head) > min(s.log.Room(pos), maxRecordSize) {
		return nil
	}
	raw := make([]byte, record.Size(head))
	_, err := s.log.ReadAt(raw, pos)
	if r, _, parseErr := record.Parse(raw); err == nil && parseErr == nil && r.Pos() == pos {
		return r
	}
	return nil
}

// checkJavaRecord refuses a record that needs a kind of queue which dlnode lacks.
func checkJavaRecord(r record.Record) error {
	switch topic, properties := r.Tail(); {
	case r.SysFlag()&innerBatchFlag != 0:
		return fmt.Errorf("topic %s has messages of a batch queue, which dlnode lacks", topic)
	case Properties(record.Text(properties)).Get("INNER_MULTI_QUEUE_OFFSET") != "" || bytes.HasPrefix(topic, []byte(lightPrefix)):
		return fmt.Errorf("topic %s has messages for light message queues (LMQ), which dlnode lacks", topic)
	}
	return nil
}

func (v *javaSurvey) visit(r record.Record) error {
	if r.Queued() {
		if err := checkJavaRecord(r); err != nil {
			return err
		}
		if topic, _ := r.Tail(); string(topic) == javaTimerTopic {
			if due := deferred.Due(r); due >= v.timersFired || r.QueueOffset() >= v.timersRead {
				v.timers.count, v.timers.last = v.timers.count+1, max(v.timers.last, due)
			}
		}
	}
	return v.track(r)
}

// track follows the queues through the log.
func (v *javaSurvey) track(r record.Record) error {
	if v.newest = max(v.newest, r.StoreTime()); !r.Queued() {
		return nil
	}
	topic, _ := r.Tail()
	id, offset := cq.ID{Topic: record.Text(topic), Queue: r.QueueID()}, r.QueueOffset()
	q := v.queues[id]
	if q == nil {
		id.Topic, q = strings.Clone(id.Topic), &surveyedQueue{first: offset, next: offset}
		v.queues[id] = q
	}
	if offset != q.next && offset != 0 || offset < 0 || id.Queue < 0 {
		return fmt.Errorf("the record at pos %d has offset %d of queue %s, where %d is due: %w", r.Pos(), offset, id, q.next, ErrCorrupt)
	}
	if offset != q.next {
		q.since = r.Pos()
	}
	q.next, q.lastTime = offset+1, r.StoreTime()
	return nil
}

// readQueues takes from the queues' files what the log cannot say: where an
// expired queue ends, and that one was deleted.
func (v *javaSurvey) readQueues() error {
	root := v.s.path("consumequeue")
	topics, err := disk.List(root)
	if err != nil {
		return err
	}
	filed := map[cq.ID]bool{}
	for _, topic := range slices.DeleteFunc(topics, func(e disk.Entry) bool { return !e.IsDir || record.CheckTopic(e.Name) != nil }) {
		ids, err := disk.List(filepath.Join(root, topic.Name))
		if err != nil {
			return err
		}
		for _, e := range ids {
			number, err := strconv.ParseUint(e.Name, 10, 31)
			if err != nil || !e.IsDir {
				continue
			}
			id := cq.ID{Topic: topic.Name, Queue: int32(number)}
			if filed[id], err = v.readQueue(id, filepath.Join(root, id.String())); err != nil {
				return err
			}
		}
	}
	for id, q := range v.queues {
		// A queue's file comes a moment after its first record, and is synced later still.
		deleted := len(filed) > 0 && !filed[id] && (v.clean && !v.replicated || q.lastTime < v.queuesSynced)
		v.plan.Queues = append(v.plan.Queues, adoptedQueue{id, q.first, deleted})
	}
	v.plan.Complete = len(filed) > 0
	return nil
}

// readQueue looks at a queue's last file, and reports whether it has one.
func (v *javaSurvey) readQueue(id cq.ID, dir string) (bool, error) {
	files, err := disk.List(dir)
	files = slices.DeleteFunc(files, func(e disk.Entry) bool {
		_, ok := disk.ParsePosName(e.Name)
		return !ok
	})
	if len(files) == 0 {
		return false, err
	}
	last := files[len(files)-1]
	return true, disk.With(filepath.Join(dir, last.Name), disk.ReadOnly, func(f disk.File) (failure error) {
		// firstFrom returns the first unit that is empty or lies at or past pos, and whether it is empty.
		firstFrom := func(pos int64) (int64, bool) {
			empty := true
			first := sort.Search(int(last.Size/javaUnitSize), func(i int) bool {
				var unit [javaUnitSize]byte
				_, err := f.ReadAt(unit[:], int64(i)*javaUnitSize)
				failure = errors.Join(failure, err)
				unused := binary.BigEndian.Uint32(unit[8:]) == 0
				past := unused || int64(binary.BigEndian.Uint64(unit[:])) >= pos
				if past {
					empty = unused
				}
				return past
			})
			return int64(first), empty
		}
		if _, empty := firstFrom(max(v.plan.Whole, 1)); v.clean && !empty {
			v.lose(fmt.Errorf("queue %s has messages past pos %d, where the log breaks off: %w", id, v.plan.Whole, ErrCorrupt))
		}
		if v.queues[id] == nil {
			expired, _ := firstFrom(v.s.log.Start())
			start, _ := disk.ParsePosName(last.Name)
			v.plan.Queues = append(v.plan.Queues, adoptedQueue{Queue: id, First: start/javaUnitSize + expired})
		}
		return failure
	})
}
