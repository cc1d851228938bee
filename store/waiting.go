package store

import (
	"strconv"
	"time"

	"dlnode/internal/storage/deferred"
)

// Due returns when a delayed or timed message is delivered. It takes the message
// as Lookup finds it where it waits, and returns zero for any other.
func (s *Store) Due(m *Message) time.Time {
	switch m.Topic {
	case ScheduleTopic:
		return m.StoreTime.Add(s.fsm.Delay(m.QueueID))
	case deferred.TimerTopic:
		ms, _ := strconv.ParseInt(m.Properties.Get(deferred.DueTime), 10, 64)
		return time.UnixMilli(ms)
	}
	return time.Time{}
}

// TransactionChecks returns how often producers were asked about an open
// transaction, or ErrNoTransaction if this replica has its outcome.
func (s *Store) TransactionChecks(t Transaction) (int, error) {
	if err := s.fsm.Unsettled(); err != nil {
		return 0, err
	}
	open, _ := s.fsm.Transactions(t.QueueOffset, 1)
	if len(open) == 0 || open[0].Offset != t.QueueOffset || open[0].Pos != t.Pos {
		return 0, noTransaction(t.QueueOffset, t.Pos)
	}
	return int(open[0].Checks), nil
}
