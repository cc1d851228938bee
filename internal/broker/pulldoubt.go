package broker

import (
	"strconv"

	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// inDoubt reports whether the pull looks wrong to this replica, which may only be lagging.
func (b *Broker) inDoubt(p *pull) bool {
	if t, err := b.topic(p.get.Topic); err != nil || t.checkPull(p) != nil {
		return true
	}
	low, high := b.store.Offsets(p.get.Topic, p.get.QueueID)
	return p.asked < low || p.asked > high
}

// checkWithLeader returns the answer to a pull that is in doubt, or nil if the
// pull is sound: this replica has yet to catch up, or another has what this one has deleted.
// A client told that its offset has moved commits the new one, so only the leader's word
// will do, unless there is no leader and the operator has said otherwise.
func (c *conn) checkWithLeader(p *pull) *remoting.Command {
	var facts queueFacts
	done := make(chan error, 1)
	c.askLeader(p.get.Topic, p.get.QueueID, func(f queueFacts, err error) {
		facts = f
		done <- err
	}, remoting.Field{Name: "consumerGroup", Value: p.get.Group}, remoting.Field{Name: "broadcast", Value: strconv.FormatBool(p.broadcast)})
	var err error
	select {
	case err = <-done:
		if hasCode(err, remoting.ServiceNotAvailable) && c.b.opts.OffsetCheckInSlave && c.b.serving.Err() == nil {
			t, topicErr := c.b.topic(p.get.Topic)
			if _, _, groupErr := c.b.mayConsume(p.get.Group, p.broadcast); topicErr == nil && groupErr == nil {
				facts.Topic, facts.ResumeAt, err = t, c.b.resumeAt(p.queue(), p.broadcast), nil
				facts.MinOffset, facts.MaxOffset = c.b.store.Offsets(p.get.Topic, p.get.QueueID)
			}
		}
	case <-c.b.ctx.Done():
		err = refuse(remoting.ServiceNotAvailable, "%v", errStopping)
	}
	if err == nil {
		err = facts.Topic.checkPull(p)
	}
	if err != nil {
		return failure(err)
	}
	res := store.GetResult{MinOffset: facts.MinOffset, MaxOffset: facts.MaxOffset}
	switch low, _ := c.b.store.Offsets(p.get.Topic, p.get.QueueID); {
	case p.asked < facts.MinOffset:
		next, err := c.b.replicas.Seek(c.ctx, p.get.Topic, p.get.QueueID, p.asked, facts.MinOffset)
		if err != nil {
			return failure(c.b.waitsForReplica(p.get.Group, err))
		} else if next == p.asked {
			return nil
		}
		res.Status, res.NextOffset, res.MinOffset = store.OffsetTooSmall, next, next
	case p.asked > facts.MaxOffset && facts.ResumeAt != nil:
		res.Status, res.NextOffset = store.OffsetOverflowBadly, *facts.ResumeAt
	case p.asked > facts.MaxOffset:
		res.Status, res.NextOffset = store.OffsetOverflowBadly, facts.MaxOffset
	case p.asked < low:
		if next, err := c.b.replicas.Seek(c.ctx, p.get.Topic, p.get.QueueID, p.asked, low); err != nil || next != p.asked {
			return failure(refuse(remoting.ServiceNotAvailable, "this replica no longer holds offset %d, and cannot read it from the leader", p.asked))
		}
		return nil
	default:
		return nil
	}
	if facts.MaxOffset == 0 {
		res.Status = store.NoMessageInQueue
	}
	return pullResponse(remoting.PullOffsetMoved, &res, 0)
}
