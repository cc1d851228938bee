package commitlog

import "dlnode/internal/meter"

// Syncs has the times that syncs took.
func (l *Log) Syncs() meter.Counts { return l.syncs.Read() }
