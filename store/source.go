package store

import (
	"errors"
	"time"

	"dlnode/commitlog"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
)

// source is the log as a sequence of records, whichever mode has framed them. The FSM reads it.
type source struct {
	*commitlog.Log
	mode        modeLog
	segmentSize int64
	applied     func() int64
	salvage     func(from, to int64, visit func(pos int64, records []byte) error, onHole func(from, to int64)) error
}

func (s *Store) source() source {
	return source{s.log, s.mode, s.opts.SegmentSize, s.fsm.Applied, s.repair.Salvage}
}

func (s source) Replay(from, to int64, visit func(pos int64, records []byte) error) error {
	return s.mode.Replay(from, to, visit)
}

var errEnough = errors.New("the first record will do")

// firstStoreTime returns that of the first applied record from a segment boundary on. It passes over damage that cannot be repaired.
func (s source) firstStoreTime(boundary int64) (storeTime int64, found bool, err error) {
	end := s.applied()
	visit := func(_ int64, records []byte) error {
		if len(records) == 0 {
			return nil
		}
		r, _, err := record.Parse(records)
		if err != nil {
			return err
		}
		storeTime = r.StoreTime()
		return errEnough
	}
	if err = s.Replay(boundary, end, visit); disk.IsDamage(err) {
		err = s.salvage(boundary, end, visit, nil)
	}
	if errors.Is(err, errEnough) {
		return storeTime, true, nil
	}
	return 0, false, err
}

// lastStoreTime reads the segments before end, last to first, until one has a record.
func (s source) lastStoreTime(end int64) (newest time.Time, err error) {
	for err == nil && newest.IsZero() && end > s.Start() {
		start := (end - 1) - (end-1)%s.segmentSize
		err = s.Replay(start, end, func(_ int64, records []byte) error {
			return record.Each(records, func(r record.Record) error {
				newest = time.UnixMilli(r.StoreTime())
				return nil
			})
		})
		end = start
	}
	if errors.Is(err, ErrCorrupt) { // damage is no reason to leave a group dead
		return time.Time{}, nil
	}
	return newest, err
}
