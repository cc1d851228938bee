package dledger

import (
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"dlnode/internal/base/wait"
)

// runner starts and stops instances of the Raft library. A member outlives them: Raft
// caches its last index, so whatever changes the log behind its back needs a new instance.
type runner struct {
	local
	create    func() (*raft.Raft, error)
	interrupt func()        // breaks the calls to peers that an instance may be waiting for
	changed   chan struct{} // wakes Group.supervise when Raft's state may have changed

	// mu is held while an instance starts or stops, and by whoever needs it to stay stopped.
	mu      sync.Mutex
	current atomic.Pointer[raft.Raft] // nil while none runs
	stale   atomic.Bool               // the instance's idea of the log is wrong until it restarts
	// resigned is the term in which a stalled disk made this member give up the lead.
	// Raft's loop may be stuck on that disk, and go on saying Leader.
	resigned atomic.Uint64
}

// start runs a new Raft instance over the log as it is. The caller holds
// mu. An error stops the replica.
func (rn *runner) start() error {
	if rn.Err() != nil {
		return nil // supervise has stopped Raft for the last time, or is about to
	}
	r, err := rn.create()
	if err != nil {
		rn.fail(err)
		return err
	}
	r.RegisterObserver(raft.NewObserver(nil, false, func(*raft.Observation) bool {
		wait.Wake(rn.changed)
		return false
	}))
	rn.current.Store(r)
	rn.stale.Store(false)
	wait.Wake(rn.changed)
	return nil
}

// stop returns once the instance's goroutines have ended. The caller holds mu.
func (rn *runner) stop() {
	if r := rn.current.Load(); r != nil {
		stopped := r.Shutdown()
		rn.interrupt()
		_ = stopped.Error() // always nil
		rn.current.Store(nil)
		wait.Wake(rn.changed)
	}
}

// halt is stop for a caller that does not hold mu.
func (rn *runner) halt() {
	rn.mu.Lock()
	defer rn.mu.Unlock()
	rn.stop()
}

// restart replaces the instance. If that fails, so has the member.
func (rn *runner) restart() {
	rn.mu.Lock()
	defer rn.mu.Unlock()
	rn.stop()
	_ = rn.start()
}

// requestRestart is for a StoreLogs that failed after the log had changed. Raft
// has cached its last index, and never reloads it.
func (rn *runner) requestRestart(cause error) {
	rn.logger.Warn("could not store entries", "error", cause)
	rn.stale.Store(true)
	wait.Wake(rn.changed)
}

// requestEntry asks Raft for a command entry, which logStore fills with the writes that wait.
func (rn *runner) requestEntry() {
	if r := rn.current.Load(); r != nil {
		r.Apply(nil, 0)
	}
}

// stopping reports whether the instance has been told to stop, and waits for its goroutines.
func (rn *runner) stopping() bool {
	r := rn.current.Load()
	return r != nil && r.State() == raft.Shutdown
}

// state reads Raft's term and state as of one moment. A leader that has resigned is a follower.
func (rn *runner) state(r *raft.Raft) (term uint64, state raft.RaftState, leader string) {
	for {
		term, state = r.CurrentTerm(), r.State()
		if _, id := r.LeaderWithID(); term == r.CurrentTerm() {
			if state == raft.Leader && term == rn.resigned.Load() {
				return term, raft.Follower, ""
			}
			return term, state, string(id)
		}
	}
}
