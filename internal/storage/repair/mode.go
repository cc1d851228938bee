package repair

import "context"

// Mode is what repair needs of a replication mode.
type Mode interface {
	Format() Format
	// Replicas lists the other nodes that have a copy of the log, those that are reachable first.
	Replicas() []string
	// Ask has a replica's Mender.Answer answer a request.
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
