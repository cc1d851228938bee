package store

// LeadTerm is the term in which this member takes writes. It is 0 while it does
// not, and on a classic node. Unlike Status it is cheap enough for every put.
func (s *Store) LeadTerm() uint64 {
	if s.group == nil {
		return 0
	}
	return s.group.LeadTerm()
}
