package ha

import "dlnode/internal/base/pending"

// The outcomes of a write that is in the master's log, but not as safe as was asked.
var (
	ErrFlushTimeout     error = shortfall("stored, but the disk did not sync it in time (syncFlushTimeout)")
	ErrSlaveUnavailable error = shortfall("stored on the master alone: no slave is connected and within haSlaveFallbehindMax")
	ErrSlaveTimeout     error = shortfall("stored on the master, but no slave acknowledged it in time (slaveTimeout)")
)

type shortfall string

func (s shortfall) Error() string { return string(s) }
func (shortfall) Unwrap() error   { return pending.ErrUnknown }
