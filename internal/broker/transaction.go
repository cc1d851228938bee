package broker

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"dlnode/internal/base/record"
	"dlnode/internal/base/wait"
	"dlnode/internal/server/remoting"
	"dlnode/internal/storage/deferred"
	"dlnode/store"
)

const (
	// After checkBurst checks the checker rests for checkRest: Java's producer
	// drops those that do not fit a queue of 2,000.
	checkBurst = 200
	checkRest  = 100 * time.Millisecond
)

// TransactionOptions configure transactions.
type TransactionOptions struct {
	Reject        bool          // refuse half messages; those that are open can still end
	Timeout       time.Duration // the age from which a half is checked; default 6 s, negative for none
	CheckInterval time.Duration // between two rounds of checks; default 60 s
	CheckMax      int           // the checks that a half gets; default 15
}

func init() {
	serve(map[int32]handler{remoting.EndTransaction: viaLane(parseEnding, &endingJob)})
}

// ending is a producer's word on a transaction.
type ending struct {
	store.Transaction
	outcome int32
}

func parseEnding(f *fields) ending {
	e := ending{store.Transaction{
		Group: f.text("producerGroup"), Pos: f.intIn("commitLogOffset", 0, math.MaxInt64), QueueOffset: f.intIn("tranStateTableOffset", 0, math.MaxInt64),
	}, f.int32("commitOrRollback")}
	if e.outcome != 0 && e.outcome != record.Committed && e.outcome != record.RolledBack {
		f.check(fmt.Errorf("field commitOrRollback is %d: want 8 to commit, 12 to roll back or 0 for neither", e.outcome))
	}
	return e
}

// endingJob is no write to the lane, since a second one does nothing. So it is
// tried again after an unknown outcome, and not left to the next check.
var endingJob = jobKind{lead: func(j *job) func() {
	e := parseEnding(&fields{req: &j.req})
	if e.outcome == 0 {
		j.finish(new(remoting.Command))
		return nil
	}
	if j.c.b.opts.Security.Rules == nil {
		return j.end(e)
	}
	return func() {
		if err := j.c.checkHalf(&j.req, e.Pos); err != nil {
			j.settle(nil, err)
		} else if blocking := j.end(e); blocking != nil {
			blocking()
		}
	}
}}

func (j *job) end(e ending) (blocking func()) {
	switch err := j.c.b.store.EndTransactionAsync(e.Transaction, e.outcome == record.Committed, j.ended); {
	case errors.Is(err, store.ErrNoTransaction): // it may have begun under a successor
		return confirmed(func(*job) *remoting.Command { return failure(err) })(j)
	case err != nil:
		j.ended(err)
	}
	return nil
}

func (j *job) ended(err error) {
	switch _, stored := storedCode(err); {
	case stored: // if only on a master, as in RocketMQ
		j.finish(new(remoting.Command))
	case errors.Is(err, store.ErrNoTransaction), errors.Is(err, store.ErrInvalid), errors.Is(err, store.ErrCorrupt):
		j.finish(failure(err))
	default:
		j.settle(nil, err)
	}
}

// checkLoop asks producers about their open transactions while this node leads.
// It keeps its beat on a follower too, so a failover does not put the next round off.
func (b *Broker) checkLoop() {
	o := b.opts.Transactions
	interval := cmp.Or(o.CheckInterval, time.Minute)
	policy := store.CheckPolicy{Timeout: cmp.Or(o.Timeout, 6*time.Second), Pause: interval / 2, Max: cmp.Or(o.CheckMax, 15)}
	var last checkRound
	for wait.Sleep(b.serving, interval) {
		if !b.leader().local {
			continue
		}
		round := checkRound{b: b, producers: map[string][]*conn{}}
		err := b.store.CheckTransactions(b.serving, policy, round.ask)
		if err != nil && !errors.Is(err, store.ErrNotLeader) && b.serving.Err() == nil {
			if round.problem = err.Error(); round.problem != last.problem {
				b.log.Warn("cannot check open transactions", "error", err)
			}
		}
		if round.unasked > 0 && last.unasked == 0 {
			b.log.Warn("open transactions wait for a producer of their group, and hold retention back", "count", round.unasked, "group", round.absent)
		}
		last = checkRound{problem: round.problem, unasked: round.unasked}
	}
}

// checkRound is one pass over the open transactions.
type checkRound struct {
	b              *Broker
	producers      map[string][]*conn // by group, since the last rest
	asked, unasked int
	absent         string // a group that could not be asked
	problem        string
}

// ask reports whether a producer of the half's group was sent the question.
func (r *checkRound) ask(half *store.Message) bool {
	group := half.Properties.Get(deferred.Group)
	producers, known := r.producers[group]
	if !known {
		producers = r.b.producers(group)
		r.producers[group] = producers
	}
	if len(producers) > 0 && r.b.serving.Err() == nil {
		req := r.b.checkRequest(half)
		for _, i := range rand.Perm(len(producers)) {
			if !producers[i].member().mayCheck(half) || !producers[i].notify(req) {
				continue
			}
			if r.asked++; r.asked%checkBurst == 0 {
				wait.Sleep(r.b.serving, checkRest)
				clear(r.producers)
			}
			return true
		}
	}
	r.unasked, r.absent = r.unasked+1, group
	return false
}

func (b *Broker) checkRequest(half *store.Message) *remoting.Command {
	body := record.Record(record.Append(nil, &record.Fields{
		Topic: half.Topic, QueueID: half.QueueID, Properties: string(half.Properties.Without(deferred.Sender)), Body: half.Body,
		Flag: half.Flag, SysFlag: half.SysFlag, ReconsumeTimes: half.ReconsumeTimes,
		BornTime: max(half.BornTime.UnixMilli(), 0), BornHost: half.BornHost, StoreHost: half.StoreHost,
	}))
	body.Stamp(half.QueueOffset, half.Pos, half.StoreTime.UnixMilli())
	req, id := &remoting.Command{Code: remoting.CheckTransaction, Body: body}, cmp.Or(half.Properties.Get("UNIQ_KEY"), half.ID())
	req.AddInt("tranStateTableOffset", half.QueueOffset)
	req.AddInt("commitLogOffset", half.Pos)
	req.Add("msgId", id)
	req.Add("transactionId", id)
	req.Add("offsetMsgId", half.ID())
	req.Add("topic", half.Topic)
	req.Add("bname", b.opts.BrokerName)
	return req
}
