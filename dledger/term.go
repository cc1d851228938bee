package dledger

// LeadTerm is the term in which this replica takes writes, or 0. It is cheap.
func (g *Group) LeadTerm() uint64 { return g.leadTerm.Load() }
