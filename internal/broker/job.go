package broker

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"dlnode/internal/server/remoting"
	"dlnode/store"
)

const (
	// jobOverhead is what a job is charged beyond its request's bytes.
	jobOverhead = 1 << 10
	// largeReplyCost is the charge for a job whose reply may fill a frame.
	largeReplyCost = laneBudget / 2
	// maxPooledJob is the cost above which a job's buffers are not kept.
	maxPooledJob = 128 << 10
	// forwardedHold is how long a node waits to become leader before it hands a
	// forwarded request back. The follower's own hold covers the rest.
	forwardedHold = 250 * time.Millisecond
	// retryField marks the response that hands a forwarded request back.
	retryField = "retry"
)

var (
	errNoLeader = errors.New("the group has no leader")
	errStopping = errors.New("this node is shutting down")
	errOvertook = errors.New("the leader changed and a later request was stored first")
)

// jobKind is one sort of request that needs the leader.
type jobKind struct {
	// write is false for a job that can safely be done twice.
	write bool
	// awaitsClient marks a job that ends with some client's answer. That may be behind it
	// on this very connection, so its cost never keeps the connection from being read.
	awaitsClient bool
	// compact marks a job that is forwarded with a binary header, whatever the client's was.
	compact bool
	// replyCost is the charge for a reply that may be large.
	replyCost int
	// lead does the job on this node. It must not block, but may return a step
	// that does, which the lane runs before the next job. Either must see to it
	// that the job is settled.
	lead func(*job) (blocking func())
	// leaderless, if set, gives the answer when no leader is to be had, in place
	// of ServiceNotAvailable. A nil answer leaves the request unanswered.
	leaderless func(*job) *remoting.Command
}

// job is one request on its way to the leader. From the time the lane starts it
// until one call of finish, settle or recall, it belongs to whoever is doing it.
type job struct {
	c      *conn
	kind   *jobKind
	req    remoting.Command // a copy
	member *membership      // the connection's, when the request came
	// then, if set, marks a job of the broker's own and takes the response in
	// the client's place. It must not block.
	then func(*remoting.Command)

	seq      uint64
	cost     int
	deadline time.Time // of the wait for a leader

	send send
	resp remoting.Command

	// Method values, made once, because making one allocates.
	onStored   func(store.Receipt, error)
	onUpstream func(*remoting.Command, error)
}

var jobPool sync.Pool

func (c *conn) newJob(kind *jobKind, req *remoting.Command) *job {
	j, ok := jobPool.Get().(*job)
	if !ok {
		j = new(job)
		j.onStored, j.onUpstream = j.stored, j.upstreamAnswered
	}
	j.c, j.kind, j.member = c, kind, c.membership.Load()
	j.req.CopyFrom(req)
	j.cost = jobOverhead + req.Size() + kind.replyCost
	hold := c.b.opts.holdLimit
	if c.forwarded || c.visiting() && !kind.write && !c.b.leader().known() {
		hold = min(hold, forwardedHold)
	}
	j.deadline = time.Now().Add(hold)
	return j
}

// ask runs a request of the broker's own through the lane.
func (c *conn) ask(kind *jobKind, req *remoting.Command, then func(*remoting.Command)) {
	j := c.newJob(kind, req)
	j.then = then
	c.lane.add(j)
}

func ignore(*remoting.Command) {}

func (j *job) release() {
	if j.cost <= maxPooledJob {
		j.c, j.then, j.member = nil, nil, nil
		jobPool.Put(j)
	}
}

// finish ends the job with resp. If that is nil, the client gets no answer.
func (j *job) finish(resp *remoting.Command) {
	j.noteOutcome(nil, nil)
	tookEffect := false
	switch {
	case j.then != nil:
		j.then(resp)
	case resp != nil:
		tookEffect = j.kind.write && mayBeStored(resp)
		j.c.reply(callerOf(&j.req), resp)
	}
	j.c.lane.land(j, tookEffect)
	j.release()
}

func mayBeStored(resp *remoting.Command) bool {
	switch resp.Code {
	case remoting.Success, remoting.FlushDiskTimeout, remoting.SlaveNotAvailable, remoting.FlushSlaveTimeout:
		return true
	}
	return isUnknown(resp)
}

func isUnknown(resp *remoting.Command) bool {
	return resp.Code == remoting.SystemError && strings.HasPrefix(resp.Remark, remoting.OutcomeUnknown)
}

// settle ends the job, or has it tried again, according to how the store took it.
func (j *job) settle(resp *remoting.Command, err error) {
	if err == nil {
		j.finish(resp)
		return
	}
	_, refused := errors.AsType[*refusal](err)
	switch {
	case errors.Is(err, store.ErrUnknownOutcome), errors.Is(err, context.Canceled):
		j.lost(err)
	case refused:
		j.finish(failure(err))
	case errors.Is(err, store.ErrNotLeader), errors.Is(err, store.ErrBusy):
		j.recall(err)
	case errors.Is(err, store.ErrInvalid):
		j.finish(&remoting.Command{Code: remoting.MessageIllegal, Remark: err.Error()})
	case errors.Is(err, store.ErrDiskFull) && j.kind.write, errors.Is(err, store.ErrTooManyTransactions):
		j.finish(&remoting.Command{Code: remoting.ServiceNotAvailable, Remark: err.Error()})
	default: // this store is closed or has failed; another node may take over
		j.giveUp(err)
	}
}

// lost handles a job that the leader may or may not have done.
func (j *job) lost(cause error) {
	if !j.kind.write {
		j.recall(cause)
		return
	}
	detail := strings.TrimPrefix(cause.Error(), remoting.OutcomeUnknown+": ")
	j.finish(&remoting.Command{Code: remoting.SystemError, Remark: remoting.OutcomeUnknown + ": " + detail})
}

// recall puts a job that was certainly not done back in line, while there is time.
func (j *job) recall(cause error) {
	j.noteOutcome(nil, nil)
	if errors.Is(cause, store.ErrNotLeader) && j.c.b.alone() { // no election will bring a master
		j.giveUp(errNoMaster)
	} else if !time.Now().Before(j.deadline) || !j.c.lane.requeue(j) {
		j.giveUp(cause)
	}
}

// giveUp ends a job that was certainly not done.
func (j *job) giveUp(cause error) {
	resp := &remoting.Command{Code: remoting.ServiceNotAvailable, Remark: cause.Error()}
	if j.c.forwarded && j.then == nil {
		j.c.handedBack.Store(true)
		resp.Add(retryField, "true")
	} else if j.kind.leaderless != nil {
		resp = j.kind.leaderless(j)
	}
	j.finish(resp)
}

// unanswered is the leaderless answer to requests whose errors clients mistake
// for facts. They take a timeout for what it is, except the C++ client: see adaptForCpp.
func unanswered(j *job) *remoting.Command {
	if j.req.Sender.IsCpp() {
		return failure(refuse(remoting.ServiceNotAvailable, "%v", errNoLeader))
	}
	return nil
}

// confirmed makes a jobKind.lead that answers from this replica once it is
// known to be current, or is a slave. Later jobs do not wait for it.
func confirmed(answer func(*job) *remoting.Command) func(*job) func() {
	return func(j *job) func() {
		j.c.lane.wg.Go(func() {
			if err := j.c.b.store.ConfirmLeader(j.c.b.ctx); err != nil && !j.c.b.onSlave() {
				j.settle(nil, err)
				return
			}
			j.finish(answer(j))
		})
		return nil
	}
}
