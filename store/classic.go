package store

import "dlnode/internal/ha"

// ClassicOptions configure a node without peers.
type ClassicOptions struct{}

func (o ClassicOptions) withDefaults() ClassicOptions { return o }
func (o ClassicOptions) check() error                 { return nil }

// openClassic recovers the log of a node without peers.
func (s *Store) openClassic(_ bool) (err error) {
	s.classic, err = ha.Open(ha.Options{Log: s.log, SyncFlush: s.opts.Flush == SyncFlush, StateMachine: s.fsm})
	s.mode = s.classic
	return err
}

// appendNoWait is append for a message that asks not to wait for the disk or a slave.
func (s *Store) appendNoWait(records []byte, done func([]byte, error)) error {
	return s.classic.Append(records, done)
}
