package commitlog

import "dlnode/internal/meter"

// Syncs has the times that syncs took.
func (l insider) Syncs() meter.Counts { return l.syncs.Read() }
