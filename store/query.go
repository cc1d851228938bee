package store

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"dlnode/commitlog"
	"dlnode/cq"
	"dlnode/internal/record"
)

const (
	maxRecordSize = maxMessageLimit + 2*recordAllowance
	maxQueryCount = 64
	// maxQueryBytes keeps a result inside one frame of RocketMQ's protocol.
	maxQueryBytes = 15 << 20
)

// readAt returns the record that seems to start at pos. It returns ErrNotFound
// if none does, and does not check the body.
func (s *Store) readAt(pos int64) (record.Record, error) {
	notFound := fmt.Errorf("pos %d: %w", pos, ErrNotFound)
	read := func(size int64) ([]byte, error) {
		if size < record.MinSize || size > maxRecordSize || pos > s.log.End()-size {
			return nil, notFound
		}
		raw := make([]byte, size)
		_, err := s.log.ReadAt(raw, pos)
		if errors.Is(err, commitlog.ErrOutOfRange) {
			err = notFound
		}
		return raw, err
	}
	head, err := read(record.MinSize)
	if err != nil {
		return nil, err
	}
	if !record.HasMagic(head) || record.Record(head).Pos() != pos {
		return nil, notFound
	}
	raw, err := read(record.Size(head))
	if err != nil {
		return nil, err
	}
	r, _, err := record.Parse(raw)
	if err != nil {
		return nil, notFound
	}
	return r, nil
}

func checkBody(r record.Record) error {
	if err := r.CheckBody(); err != nil {
		return fmt.Errorf("record at pos %d: %w: %w", r.Pos(), err, ErrCorrupt)
	}
	return nil
}

// Lookup returns the committed message at a physical offset, or ErrNotFound.
func (s *Store) Lookup(pos int64) (Records, error) {
	r, err := s.readAt(pos)
	if err != nil {
		return nil, err
	}
	// A body can hold what looks like a record, and the log's tail is not
	// committed. Only the queue can vouch for it.
	topic, _ := r.Tail()
	var unit [1]cq.Unit
	n, err := s.fsm.Units(cq.ID{Topic: string(topic), Queue: r.QueueID()}, r.QueueOffset(), unit[:])
	if err != nil {
		return nil, err
	}
	if n == 0 || unit[0].Pos != pos {
		return nil, fmt.Errorf("pos %d: %w", pos, ErrNotFound)
	}
	if err := checkBody(r); err != nil {
		return nil, err
	}
	return Records(r), nil
}

// Query asks for a topic's messages that have a key: their UNIQ_KEY, or one of their KEYS.
type Query struct {
	Topic, Key string
	// Begin and End bound the store time, both inclusive. A zero one is open.
	Begin, End time.Time
	// MaxCount is at most 64, which is also its default.
	MaxCount int
}

// QueryResult is what a Query found.
type QueryResult struct {
	Records Records
	Count   int
	// IndexedTime and IndexedPos are those of the newest message in the index.
	IndexedTime time.Time
	IndexedPos  int64
}

// Query returns the newest matches, up to MaxCount and 15 MiB, oldest first.
func (s *Store) Query(q Query) (QueryResult, error) {
	begin, end := int64(0), int64(math.MaxInt64)
	if !q.Begin.IsZero() {
		begin = q.Begin.UnixMilli()
	}
	if !q.End.IsZero() {
		end = q.End.UnixMilli()
	}
	if q.MaxCount <= 0 || q.MaxCount > maxQueryCount {
		q.MaxCount = maxQueryCount
	}
	found, size := map[int64]record.Record{}, 0
	var readErr error
	lastTime, lastPos, err := s.fsm.Find(q.Topic, q.Key, begin, end, func(pos int64) bool {
		if found[pos] != nil {
			return true
		}
		r, err := s.readAt(pos)
		if pos < s.log.Start() {
			return false // the rest is older still
		}
		if errors.Is(err, ErrNotFound) {
			err = fmt.Errorf("the index leads to pos %d, where no record is: %w", pos, ErrCorrupt)
		}
		if readErr = err; err != nil {
			return false
		}
		if r.StoreTime() < begin || r.StoreTime() > end || !hasKey(r, q.Topic, q.Key) {
			return true
		}
		if size += len(r); size > maxQueryBytes && len(found) > 0 {
			return false
		}
		found[pos], readErr = r, checkBody(r)
		return readErr == nil && len(found) < q.MaxCount
	})
	if err = errors.Join(err, readErr); err != nil {
		return QueryResult{}, err
	}
	res := QueryResult{Count: len(found), IndexedTime: time.UnixMilli(lastTime), IndexedPos: lastPos}
	for _, pos := range slices.Sorted(maps.Keys(found)) {
		res.Records = append(res.Records, found[pos]...)
	}
	return res, nil
}

func hasKey(r record.Record, topic, key string) bool {
	name, properties := r.Tail()
	return string(name) == topic && slices.Contains(slices.Collect(record.ReadLabels(record.Text(properties)).AllKeys), key)
}
