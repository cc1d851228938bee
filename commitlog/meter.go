package commitlog

import "dlnode/internal/base/meter"

// Syncs has the times that syncs took.
func (l *Log) Syncs() meter.Counts { return l.syncs.Read() }
