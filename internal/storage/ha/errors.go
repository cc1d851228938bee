package ha

import "dlnode/internal/base/pending"

// The outcomes of a write that is in the master's log, but not as safe as was asked.
var (
	ErrFlushTimeout     error = weakOutcome("stored, but the disk did not sync it in time (syncFlushTimeout)")
	ErrSlaveUnavailable error = weakOutcome("stored on the master alone: no slave is connected and within haSlaveFallbehindMax")
	ErrSlaveTimeout     error = weakOutcome("stored on the master, but no slave acknowledged it in time (slaveTimeout)")
)

// weakOutcome is the error of a write that is stored, but not as safely as was asked.
type weakOutcome string

func (s weakOutcome) Error() string { return string(s) }
func (weakOutcome) Unwrap() error   { return pending.ErrUnknown }
