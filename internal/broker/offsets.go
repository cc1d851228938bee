package broker

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"dlnode/internal/server/remoting"
	"dlnode/store"
)

const (
	// offsetsTable is the metadata table that maps "group/topic/queueId" to a
	// storedOffset, as JSON. No name may hold a slash.
	offsetsTable = "offsets"
	// raiseField marks an update that came inside a pull.
	raiseField = "raiseOnly"
	// raiseDelay is how long such updates gather before they are stored, by default.
	raiseDelay = 100 * time.Millisecond
)

// storedOffset is a stored format, under the same rules as topic.
type storedOffset struct {
	Offset int64 `json:"offset"`
	// Resets counts the times that it was moved back, or set by an operator.
	// What a slave took before one of those is out of date, however high.
	Resets int64 `json:"resets,omitempty"`
	// Created is where the log ended when it was first stored, which tells it from one that was deleted.
	Created int64 `json:"created,omitempty"`
	// Moved lets a trace tell what was skipped from what was consumed.
	Moved remoting.Reset `json:"moved,omitzero"`
}

// offsetToChange is loggedOffset for a writer. One that is missing or cannot be read is made anew.
func (b *Broker) offsetToChange(key string) (v storedOffset, logged bool) {
	if v, logged, _ = b.loggedOffset(key); !logged {
		v.Created = b.store.Status().MaxPos
	}
	return v, logged
}

func (v storedOffset) change(key string) store.MetaChange {
	return store.MetaChange{Table: offsetsTable, Key: key, Value: string(toJSON(v))}
}

type queueOfGroup struct {
	group, topic string
	id           int32
}

func (q queueOfGroup) key() string {
	return q.group + "/" + q.topic + "/" + strconv.Itoa(int(q.id))
}

func (f *fields) queueOfGroup() queueOfGroup {
	return queueOfGroup{f.group(), f.topic("topic"), f.queueID()}
}

// loggedOffset looks a consumer offset up in this replica's log.
func (b *Broker) loggedOffset(key string) (v storedOffset, ok bool, err error) {
	text, ok := b.store.Meta(offsetsTable, key)
	if !ok {
		return v, false, nil
	}
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		return storedOffset{}, false, fmt.Errorf("stored offset of %s: %w", key, err)
	}
	return v, true, nil
}

// storedOffset is loggedOffset with what this node has taken as a slave.
func (b *Broker) storedOffset(key string) (offset int64, ok bool, err error) {
	k, kept := b.offsets.kept.get(key) // first, since it goes only once the log has it
	v, ok, err := b.loggedOffset(key)
	if merged, counts := k.merge(v, ok); kept && counts && b.sameQueue(key, k) {
		return merged.Offset, true, nil
	}
	return v.Offset, ok, err
}

func offsetResponse(offset int64) *remoting.Command {
	resp := new(remoting.Command)
	resp.AddInt("offset", offset)
	return resp
}

func (c *conn) updateOffset(req *remoting.Command) error {
	f := fields{req: req}
	f.queueOfGroup()
	offset := f.int64("commitOffset")
	switch {
	case f.err != nil:
		return f.err
	case offset < 0: // the Go client's way to say that it has none
		c.reply(callerOf(req), new(remoting.Command))
	default:
		c.lane.add(c.newJob(&updateOffsetJob, req))
	}
	return nil
}

// raiseOffset stores the offset that came with a pull. Pulls are many and may be
// overtaken by an explicit commit, so nobody waits for it and it never moves back.
func (c *conn) raiseOffset(q queueOfGroup, offset int64) {
	if stored, ok, _ := c.b.storedOffset(q.key()); ok && stored >= offset {
		return
	}
	c.ask(&updateOffsetJob, raiseRequest(q, offset), ignore)
}

func offsetRequest(code int32, q queueOfGroup) *remoting.Command {
	req := &remoting.Command{Code: code}
	req.Add("consumerGroup", q.group)
	req.Add("topic", q.topic)
	req.AddInt("queueId", int64(q.id))
	return req
}

func raiseRequest(q queueOfGroup, offset int64) *remoting.Command {
	req := offsetRequest(remoting.UpdateConsumerOffset, q)
	req.AddInt("commitOffset", offset)
	req.Add(raiseField, "true")
	return req
}

var updateOffsetJob = jobKind{write: true, lead: func(j *job) func() {
	b, f := j.c.b, fields{req: &j.req}
	q := f.queueOfGroup()
	update := offsetUpdate{offset: f.int64("commitOffset"), raiseOnly: j.req.Get(raiseField) != "", filter: b.filterOf(j.member, q), from: -1}
	commit := func() {
		if id := j.member.idIn(q.group); id != "" {
			if from, first := b.offsets.commits.Note(q.key(), id, update.offset, time.Now()); first {
				update.from = from
			}
		}
		b.offsets.update(j, q.key(), update)
	}
	if b.checkOffset(q) == nil {
		commit()
		return nil
	}
	return func() {
		if b.store.ConfirmLeader(b.ctx) != nil {
			j.recall(store.ErrNotLeader)
		} else if err := b.checkOffset(q); err != nil {
			j.settle(nil, err)
		} else {
			commit()
		}
	}
}}

// checkOffset reports whether this replica would store an offset for q.
func (b *Broker) checkOffset(q queueOfGroup) error {
	if most := b.opts.limits.offsets; b.store.MetaCount(offsetsTable) >= most {
		if _, stored := b.store.Meta(offsetsTable, q.key()); !stored {
			return refuse(remoting.SystemError, "%d consumer offsets are stored, which is the limit: delete unused groups or topics", most)
		}
	}
	return b.checkQueue(q.topic, q.id)
}

func (c *conn) queryOffset(req *remoting.Command) error {
	f := fields{req: req}
	if f.queueOfGroup(); f.err != nil {
		return f.err
	}
	c.lane.add(c.newJob(&queryOffsetJob, req))
	return nil
}

// Java's 4.x client takes any error for "no offset" and jumps to an end of the queue.
var queryOffsetJob = jobKind{leaderless: unanswered, lead: func(j *job) func() {
	w := j.c.b.offsets
	if w.slaves.heard.Err() != nil {
		w.await(j)
		return nil
	}
	return func() {
		<-w.slaves.heard.Done()
		w.await(j)
	}
}}

// answerOffsetQuery needs a replica that is known to be current.
func (c *conn) answerOffsetQuery(req *remoting.Command) (*remoting.Command, error) {
	b, f := c.b, fields{req: req}
	q := f.queueOfGroup()
	offset, ok, err := b.storedOffset(q.key())
	if err == nil && !ok && req.Get("setZeroIfNotFound") != "false" && b.readsFromFirst(q) {
		offset, _ = b.replicas.Bounds(q.topic, q.id)
		ok = true
	}
	if id := c.membership.Load().idIn(q.group); id != "" && err == nil && ok && b.checkQueue(q.topic, q.id) == nil {
		b.offsets.commits.Told(q.key(), id, offset, time.Now())
	}
	switch {
	case err != nil:
		b.log.Error("cannot answer an offset query", "error", err)
		return nil, err
	case !ok:
		return nil, refuse(remoting.QueryNotFound, "group %s has no offset in queue %d of topic %s", q.group, q.id, q.topic)
	}
	resp := offsetResponse(offset)
	if reset := b.pendingReset(q.key()).Reset; req.Get(resetField) != "" {
		resp.AddInt(resetField, reset)
	} else if reset != 0 {
		c.resets.learn(q.key(), reset)
	}
	return resp, nil
}
