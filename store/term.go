package store

import "dlnode/internal/inside"

// LeadTerm is the term in which this member takes writes. It is 0 while it does
// not, and on a classic node. Unlike Status it is cheap enough for every put.
func (s insider) LeadTerm() uint64 {
	if s.group == nil {
		return 0
	}
	return inside.Of(s.group).LeadTerm()
}
