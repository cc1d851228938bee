package store

// RetentionOptions say when old segments are deleted.
type RetentionOptions struct{}

func (o RetentionOptions) withDefaults() RetentionOptions { return o }
func (o RetentionOptions) check() error                   { return nil }

// retention is the state of the cleaner.
type retention struct{}

// retain runs until the store closes.
func (s *Store) retain() {}

// admitMessages returns why messages are refused just now, if they are.
func (s *Store) admitMessages() error { return nil }

// Trim deletes the segments that end at or before pos, read or not, with their
// part of the queues and the index. The segment of the newest message stays.
// In a group it acts on this member alone; one that turns out to need what the
// leader has deleted starts again from the leader's oldest segment.
func (s *Store) Trim(pos int64) error {
	return s.fsm.Trim(pos, func(start int64, mark []byte) error {
		if s.group != nil {
			return s.group.Trim(start, mark)
		}
		return s.log.Trim(start)
	})
}
