package history

import "slices"

// checkDue requires that a delayed message is not served before its time, nor a
// half before somebody has asked to commit it.
func (c *checker) checkDue(read Read, m Message) {
	from := c.attempts[m.Key]
	if from == nil {
		return
	}
	asked := func(d Decision) bool { return d.Commit && d.Begin < read.End }
	switch s := from[0]; {
	case s.Class == Delayed && read.End < s.Due && !c.skewed(Span{s.Begin, read.End}):
		c.report(Early, "%s served %s at %v; it was sent at %v, and due at %v", read.Node, m.Key, read.End, s.Begin, s.Due)
	case s.Class == Half && !slices.ContainsFunc(c.decisions[m.Key], asked):
		c.report(Early, "%s served %s at %v, before any commit", read.Node, m.Key, read.End)
	}
}

// checkDeferred requires that a delayed message or a half appears once if it
// must, and not at all if it must not.
func (c *checker) checkDeferred(r Replica, s Send) {
	key := s.Messages[0].Key
	// A wait that was added to a wrong clock may end hours from now.
	must, may := s.Outcome == Acked && (!s.Relative || !c.skewed(s.Span)), true
	if s.Class == Half {
		commit, rollback := c.outcomes(key)
		must, may = must && !rollback && (commit || s.Commits), commit
	}
	switch copies := c.copies[key]; {
	case len(copies) > 1:
		c.report(Redelivered, "%s: %+v", r.Node, copies)
	case len(copies) == 1 && !may:
		c.report(Undecided, "%s: %+v, after the decisions %+v", r.Node, copies, c.decisions[key])
	case len(copies) == 1 || !must:
	case c.excused(s.Span, s.Messages[0].Pos, true):
		c.Forgotten++
	default:
		c.report(Undelivered, "%s, %s: %s %s, which %s acked at %v, due at %v, with the decisions %+v",
			r.Node, s.Queue, s.Class, key, s.Node, s.End, s.Due, c.decisions[key])
	}
}

// outcomes says how a transaction may have ended: by any decision that was not
// refused, unless another had been acked before it began.
func (c *checker) outcomes(key string) (commit, rollback bool) {
	settled := Never
	for _, d := range c.decisions[key] {
		if d.Outcome == Acked && !c.exposed(d.Span) {
			settled = min(settled, d.End)
		}
	}
	for _, d := range c.decisions[key] {
		if d.Outcome != Refused && d.Begin <= settled {
			commit, rollback = commit || d.Commit, rollback || !d.Commit
		}
	}
	return commit, rollback
}
