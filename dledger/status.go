package dledger

// Status is a replica's view of itself and its group.
type Status struct {
	Term uint64
	// Leader is as Group.Leader returns it.
	Leader string
	// Campaigning is set from the start of an election until its winner takes writes.
	Campaigning bool
	// Voting is false while the replica may have forgotten something.
	Voting bool
	// FirstIndex and LastIndex span the entries in the log.
	FirstIndex, LastIndex uint64
	Members               []Member
}

// Member is one replica of the group, this one included.
type Member struct {
	ID, Addr string
	// Announced is the member's Options.Announce, or "" until it has been heard from.
	Announced string
	Reachable bool
	// Full is what its Options.Full last said. Status alone sets it.
	Full bool
}

// Status never waits for the disk or the network.
func (g *Group) Status() Status {
	own := g.replicaStatus()
	s := Status{Term: own.Term, Leader: g.leader.Load().id, Voting: own.Voting, FirstIndex: own.FirstIndex, LastIndex: own.LastIndex}
	s.Campaigning = s.Leader == "" && s.Voting && (own.Campaigning || own.Leading)
	for _, id := range g.founders() {
		m := g.member(id)
		g.guard.mu.Lock()
		m.Full = id == g.opts.ID && own.Full || g.guard.heard[id].Full
		g.guard.mu.Unlock()
		s.Members = append(s.Members, m)
	}
	return s
}

func (g *Group) member(id string) Member {
	m := Member{ID: id, Addr: g.opts.Peers[id]}
	if id == g.opts.ID {
		m.Announced, m.Reachable = g.opts.Announce, true
	} else if g.transport != nil {
		m.Announced, m.Reachable = g.transport.Peer(id)
	}
	return m
}
