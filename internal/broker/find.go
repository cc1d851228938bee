package broker

import (
	"dlnode/internal/storage/deferred"
	"dlnode/store"
)

// A KeyQuery is for the messages of a topic that have a key.
type KeyQuery struct {
	store.Query
	Unique bool // the key is a unique id, and the broker's own limit counts in place of MaxCount
}

// Check refuses a bad name of a topic.
func (q KeyQuery) Check() error { return checkTopic(q.Topic) }

// findByKey leaves out the copies that the caller may not read.
func findByKey(j *Job, q KeyQuery) (res store.QueryResult, err error) {
	if q.Unique {
		q.MaxCount = j.b.opts.UniqueKeyQueryCount
	}
	if res, err = j.b.store.Query(q.Query); err == nil && j.b.opts.holdsCopies(q.Topic) {
		res.Records, res.Count, err = j.b.opts.viewerOf(j.who).readable(res.Records)
	}
	deferred.HideMarks(res.Records)
	return res, err
}

// RecordAt is the position in the log of the record that is asked for.
type RecordAt int64

func findByPos(j *Job, pos RecordAt) (store.Records, error) {
	records, err := j.b.store.Lookup(int64(pos))
	if err == nil {
		err = j.b.opts.viewerOf(j.who).checkRead(records)
	}
	if err != nil {
		return nil, err
	}
	deferred.HideMarks(records)
	return records, nil
}
