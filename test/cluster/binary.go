package cluster

// SetBinary has the node run another dlnode from its next Start on.
func (n *Node) SetBinary(path string) { n.binary = path }
