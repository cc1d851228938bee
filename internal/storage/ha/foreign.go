package ha

// MarkForeign makes Foreign true for good, for a log that is given records of the Java broker's before the node starts.
func (n *Node) MarkForeign() error { return n.markForeign() }
