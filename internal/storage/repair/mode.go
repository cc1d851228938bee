package repair

import "context"

// Mode is what repair needs of a replication mode.
type Mode interface {
	Format() Format
	// Replicas lists the other nodes that have a copy of the log, those that are reachable first.
	Replicas() []string
	// Ask has a replica's Service.Answer answer a request.
	Ask(ctx context.Context, id string, request []byte) ([]byte, error)
	Standing() Standing
	// FileChecks cover the mode's own small files.
	FileChecks() []FileCheck

	// Resume recovers a log whose tail was damaged again, and takes up the
	// node's role if that succeeds. With cut it drops what is still damaged, and all after it.
	Resume(cut bool) error
	// MayCutTail reports whether the node's role ever allows that cut. SaveTail is called just before it.
	MayCutTail() bool
	SaveTail() error
}

// Standing is what a replica says of its log.
type Standing struct {
	// Agreed is the position below which its log is the one that all replicas have or will have.
	Agreed int64
	// Leading is set on the node that takes writes.
	Leading bool
	// Term is its Raft term, and LastTerm that of its last entry.
	Term, LastTerm uint64

	start, reach int64
	tailDamaged  bool
}
