package broker

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"dlnode/internal/base/acl"
	"dlnode/internal/base/filter"
	"dlnode/internal/base/schema"
	"dlnode/internal/broker/consumers"
	"dlnode/internal/broker/offsets"
)

// A ReadersQuery is for the groups of a queue, or with a Group for that one.
type ReadersQuery schema.GroupQueue

func (q ReadersQuery) check() error { return QueueQuery{GroupQueue: schema.GroupQueue(q)}.check() }

// Readers are the consumer groups of one queue.
type Readers struct {
	Groups []QueueReader `json:"groups"`
	// Hidden counts the groups that the sender has no right to.
	Hidden int `json:"hidden,omitempty"`
	// DeletedAt is the position at which the queue was last deleted, or 0.
	DeletedAt int64 `json:"deletedAt,omitempty"`
}

// A QueueReader is a group, as it stands to one queue.
type QueueReader struct {
	Group     string `json:"group"`
	Consumers int    `json:"consumers"` // online, and subscribed to the topic
	Broadcast bool   `json:"broadcast,omitempty"`
	// Filters has each different subscription of those consumers.
	Filters []filter.Spec `json:"filters,omitempty"`
	// History has the filters with which the group has passed the messages before its offset.
	History consumers.History `json:"history,omitempty"`
	// Obstacle is why the group gets no messages from the queue, if it does not.
	Obstacle string   `json:"obstacle,omitempty"`
	Cursor   Cursor   `json:"cursor"`
	Retries  []Cursor `json:"retries,omitempty"` // in each queue of its retry topic
}

// A Cursor is a group's offset in a queue, and what is known of how it came there.
type Cursor struct {
	Offset    int64 `json:"offset"`
	NoOffset  bool  `json:"noOffset,omitempty"`
	MinOffset int64 `json:"minOffset"` // of the queue
	// Began is the position in the log from which on the group has been, or will be, given every message.
	Began int64            `json:"began"`
	Reset offsets.ResetSum `json:"reset,omitzero"`
}

func readers(j *Job, query ReadersQuery) (all Readers, _ error) {
	b, v, q := j.b, j.b.opts.viewerOf(j.who), schema.GroupQueue(query)
	groups := []string{q.Group}
	if q.Group == "" {
		groups = groupsOf(b, q.Topic)
	} else if err := v.may(acl.Group(q.Group)); err != nil {
		return all, err
	}
	all.DeletedAt, _ = strconv.ParseInt(b.store.QueueGeneration(q.Topic, q.ID), 10, 64) // or 0
	for _, q.Group = range groups {
		if v.may(acl.Group(q.Group)) != nil {
			all.Hidden++
			continue
		}
		r, err := reader(b, q)
		if err != nil {
			return all, err
		}
		all.Groups = append(all.Groups, r)
	}
	return all, nil
}

func reader(b *Broker, q schema.GroupQueue) (r QueueReader, err error) {
	r.Group, r.History = q.Group, b.offsets.History(q)
	obstacle := b.opts.permits(schema.PermRead)
	if t, err := b.topics.Get(q.Topic); err != nil {
		obstacle = err
	} else if checkReadable(t, q) != nil {
		obstacle = fmt.Errorf("queue %d of topic %s is not readable", q.ID, q.Topic)
	}
	for _, c := range b.members.Consumers(q.Group) {
		if f, subscribed := c.Filter(q.Group, q.Topic); subscribed {
			r.Consumers, r.Broadcast, obstacle = r.Consumers+1, r.Broadcast || c.Consumers()[q.Group].Broadcast, cmp.Or(f.Err, obstacle)
			if !slices.Contains(r.Filters, f.Spec) {
				r.Filters = append(r.Filters, f.Spec)
			}
		}
	}
	_, _, err = b.groups.MayConsume(q.Group, r.Broadcast)
	if obstacle = cmp.Or(err, obstacle); obstacle != nil {
		r.Obstacle = obstacle.Error()
	}
	r.Cursor, err = cursor(b.offsets, q)
	retry := schema.GroupQueue{Group: q.Group, Topic: schema.RetryTopic(q.Group)}
	for ; err == nil && retry.ID < b.topics.Queues(retry.Topic); retry.ID++ {
		var c Cursor
		c, err = cursor(b.offsets, retry)
		r.Retries = append(r.Retries, c)
	}
	return r, err
}

func cursor(t *offsets.Table, q schema.GroupQueue) (Cursor, error) {
	v, ok, err := t.Logged(q)
	c := Cursor{Offset: v.Offset, NoOffset: !ok, Began: v.Created, Reset: v.Moved}
	c.MinOffset, _ = t.Bounds(q.Topic, q.ID)
	switch {
	case t.Record(q.Group).ReadsFromFirst(q.Topic, q.ID), !ok && t.ReadsFromFirst(q):
		c.Began = 0
	case !ok:
		c.Began = math.MaxInt64
	}
	return c, err
}
