package ha

import "sync/atomic"

// SlaveState is how a slave stands with its master.
type SlaveState string

// The states.
const (
	Connecting SlaveState = "connecting"
	Following  SlaveState = "following"
	Diverged   SlaveState = "diverged"
)

// Status is a node's view of its pair. A master has no State and no Master.
type Status struct {
	Slave bool
	// Blocked says that a master takes no writes, since its log may lack what a slave has.
	Blocked bool
	State   SlaveState
	// Problem says why a slave is not following, or a master blocks writes.
	Problem string
	// Master is set while it is up, even if the slave cannot follow it. A Java master has only its HA address.
	Master Peer
}

// Led reports whether a slave has a master to pass requests to.
func (s Status) Led() bool { return s.Master.Addr != "" && s.State != Diverged }

// Peer is the node at the other end of a connection.
type Peer struct {
	Identity
	Addr string
}

// statusBoard holds the status that the current role has published.
type statusBoard struct{ view atomic.Pointer[view] }

type view struct {
	Status
	outdated chan struct{} // closed when another view replaces this one
}

func (b *statusBoard) publishStatus(s Status) {
	close(b.view.Swap(&view{s, make(chan struct{})}).outdated)
}

// Status never waits.
func (b *statusBoard) Status() Status { return b.view.Load().Status }
