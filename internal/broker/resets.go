package broker

import (
	"encoding/json"
	"strconv"
	"strings"
	"sync"
	"time"

	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// An offset that is reset under running consumers is stored as pending, so that
// every node knows, and every later leader. Push consumers are then sent the new
// offsets. While a reset is pending:
//
//   - Commits count only from a connection that has shown that it knows: it has
//     asked for the offset, or has pulled from there. Either ends the reset.
//   - A pull from anywhere else gets no messages. It is told that its offset has
//     moved, at once if its consumer takes no notice of resets, and otherwise when
//     the notice has evidently been lost. A consumer that got both would start twice.

const (
	// resetsTable has one key, lastReset, which changes with each pending reset.
	resetsTable, lastReset = "resets", "last"
	// defaultResetGrace is longer than the 10 s that stock consumers take over a notice.
	defaultResetGrace = 15 * time.Second
	// resetField, on an offset update, names the reset that a pull has taken up. On a
	// query it asks for the pending reset in the response, and shows no knowledge of it.
	resetField = "pendingReset"
	// maxResetNotes bounds what a connection remembers of resets.
	maxResetNotes = 1 << 14
)

// pendingOffset is a stored format: a storedOffset until it is next written.
type pendingOffset struct {
	storedOffset
	// Reset is where the log ended before the reset, which tells it from any other.
	Reset int64 `json:"pendingReset,omitempty"`
}

// pendingReset looks in this replica. If there is none, Reset is 0.
func (b *Broker) pendingReset(key string) (p pendingOffset) {
	if text, _ := b.store.Meta(offsetsTable, key); strings.Contains(text, resetField) && json.Unmarshal([]byte(text), &p) != nil {
		return pendingOffset{} // a query for the offset reports the error
	}
	return p
}

// resetChange sets an offset on an operator's word. Call it within offsetWriter.exclusively.
func (b *Broker) resetChange(q queueOfGroup, offset int64) store.MetaChange {
	return b.resetChangeIf(q, offset, b.groups.sharesQueues(q.group))
}

func (b *Broker) resetChangeIf(q queueOfGroup, offset int64, pending bool) store.MetaChange {
	old, _ := b.offsetToChange(q.key())
	v := pendingOffset{storedOffset: storedOffset{offset, old.Resets + 1, old.Created, old.Moved.Then(old.Offset, offset)}}
	if pending {
		v.Reset = b.store.Status().MaxPos
	}
	return store.MetaChange{Table: offsetsTable, Key: q.key(), Value: string(toJSON(v))}
}

func (b *Broker) lastResetChange() store.MetaChange {
	return store.MetaChange{Table: resetsTable, Key: lastReset, Value: strconv.FormatInt(b.store.Status().MaxPos, 10)}
}

// announceReset sends a reset's response to each push consumer of the group, once.
func (b *Broker) announceReset(r reset, table []byte) {
	for _, o := range b.groups.clients(&b.groups.members, r.group) {
		if !o.groups[r.group].takesResets(o.sender) {
			continue
		}
		req := remoting.Command{Code: remoting.ResetClientOffsets, Encoding: o.encoding, Body: table}
		req.Add("topic", r.topic)
		req.Add("group", r.group)
		req.AddInt("timestamp", r.timestamp)
		req.Add("isForce", strconv.FormatBool(r.forwards))
		o.conn.notify(&req)
	}
}

// takesResets reports whether a consumer acts on a ResetClientOffsets. The C++ client wants another body.
func (c *consumer) takesResets(s remoting.Sender) bool {
	return c.data.Type == "CONSUME_PASSIVELY" && !s.IsCpp()
}

// resetNote is how a connection stands with one queue's pending reset.
type resetNote struct {
	reset int64
	since time.Time // of its first pull from elsewhere
	moved bool      // a pull has been told that its offset has moved
	knows bool
}

type resetNotes struct {
	mu    sync.Mutex
	notes map[string]resetNote
}

// update applies change, if there is one, and returns the note.
func (r *resetNotes) update(key string, reset int64, change func(*resetNote)) resetNote {
	r.mu.Lock()
	defer r.mu.Unlock()
	note := r.notes[key]
	if note.reset != reset {
		note = resetNote{reset: reset}
	}
	if change != nil {
		if r.notes == nil || len(r.notes) >= maxResetNotes {
			r.notes = map[string]resetNote{}
		}
		change(&note)
		r.notes[key] = note
	}
	return note
}

func (r *resetNotes) learn(key string, reset int64) {
	r.update(key, reset, func(n *resetNote) { n.knows = true })
}

// knownReset returns the pending reset that an update knows of, or that it is from before one.
func (c *conn) knownReset(key string, req *remoting.Command) (reset int64, outdated bool) {
	if reset = c.b.pendingReset(key).Reset; reset == 0 {
		return 0, false
	}
	if named, _ := req.Int(resetField); named == reset {
		c.resets.learn(key, reset)
	}
	return reset, !c.resets.update(key, reset, nil).knows
}

// missedReset returns the pending reset that a pull does not know of, if any. A pull that knows ends the reset.
func (c *conn) missedReset(p *pull) (r pendingOffset, missed bool) {
	if p.broadcast { // such a consumer keeps its own offsets
		return r, false
	}
	q := p.queue()
	key := q.key()
	if r = c.b.pendingReset(key); r.Reset == 0 {
		return r, false
	}
	note := c.resets.update(key, r.Reset, func(n *resetNote) {
		// A consumer that was only fetching ahead up to the new offset has another to commit.
		// One that has been told, and still pulls from elsewhere, chooses its own offsets.
		n.knows = n.knows || n.moved || p.asked == r.Offset && (p.commit <= 0 || p.commit == r.Offset)
		if n.since.IsZero() {
			n.since = time.Now()
		}
	})
	if note.knows {
		req := raiseRequest(q, r.Offset)
		req.AddInt(resetField, r.Reset)
		c.ask(&updateOffsetJob, req, ignore)
	}
	return r, !note.knows
}

// refuseAfterReset returns the answer to a pull that has missed a reset, and otherwise nil. It may block.
func (c *conn) refuseAfterReset(p *pull) *remoting.Command {
	r, missed := c.missedReset(p)
	if !missed {
		return nil
	}
	q := p.queue()
	// An empty answer would not do: consumers take their position from it.
	underWay := failure(refuse(remoting.SystemBusy, "group %s's offset in queue %d of topic %s is being reset", q.group, q.id, q.topic))
	if p.takesResets && time.Since(c.resets.update(q.key(), r.Reset, nil).since) < c.b.opts.resetGrace {
		return underWay
	}
	// This replica may lag, and the reset be over.
	req := offsetRequest(remoting.QueryConsumerOffset, q)
	req.AddInt(resetField, r.Reset)
	pending := make(chan int64, 1)
	c.ask(&queryOffsetJob, req, func(resp *remoting.Command) {
		if resp != nil && (resp.Code == remoting.Success || resp.Code == remoting.QueryNotFound) {
			reset, _ := resp.Int(resetField)
			pending <- reset
		}
		close(pending)
	})
	select {
	case reset, answered := <-pending:
		if answered && reset == 0 {
			c.resets.learn(q.key(), r.Reset)
			return nil
		} else if reset != r.Reset {
			return underWay
		}
	case <-c.b.ctx.Done():
		return underWay
	}
	c.resets.update(q.key(), r.Reset, func(n *resetNote) { n.moved = true })
	return c.b.offsetMoved(p, r.Offset, "OFFSET_RESET")
}

func (b *Broker) offsetMoved(p *pull, to int64, status string) *remoting.Command {
	res := store.GetResult{NextOffset: to}
	res.MinOffset, res.MaxOffset = b.store.Offsets(p.get.Topic, p.get.QueueID)
	resp := pullResponse(remoting.PullOffsetMoved, &res, 0)
	resp.Remark = status
	return resp
}

// wakeResetPulls ends the wait of the pulls that a new reset concerns. If one were
// answered after its consumer had moved, the consumer would move back.
func (b *Broker) wakeResetPulls(seen *string) {
	last, _ := b.store.Meta(resetsTable, lastReset)
	if last == *seen {
		return
	}
	*seen = last
	for _, c := range b.connections() {
		c.parked.wake(func(q queueOfGroup) bool { return b.pendingReset(q.key()).Reset != 0 })
	}
}
