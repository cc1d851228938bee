package broker

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"dlnode/internal/base/acl"
	"dlnode/internal/server/remoting"
)

func parseReaders(f *fields) queueOfGroup {
	q := queueOfGroup{topic: f.topic("topic"), id: f.queueID()}
	if f.req.Get("consumerGroup") != "" {
		q.group = f.group()
	}
	return q
}

// readers describes the groups of a queue, or the one that q names.
func (b *Broker) readers(v view, q queueOfGroup) (any, error) {
	groups := []string{q.group}
	if q.group == "" {
		groups = b.groupsOf(q.topic)
	} else if err := v.may(acl.Group(q.group)); err != nil {
		return nil, denied(err)
	}
	var all remoting.Readers
	all.DeletedAt, _ = strconv.ParseInt(b.store.QueueGeneration(q.topic, q.id), 10, 64) // or 0
	for _, q.group = range groups {
		if v.may(acl.Group(q.group)) != nil {
			all.Hidden++
			continue
		}
		r, err := b.reader(q)
		if err != nil {
			return nil, err
		}
		all.Groups = append(all.Groups, r)
	}
	return all, nil
}

func (b *Broker) reader(q queueOfGroup) (r remoting.QueueReader, err error) {
	r.Group = q.group
	obstacle := b.permits(permRead)
	if t, err := b.topic(q.topic); err != nil {
		obstacle = err
	} else if t.Perm&permRead == 0 || q.id >= t.ReadQueues {
		obstacle = fmt.Errorf("queue %d of topic %s is not readable", q.id, q.topic)
	}
	for _, o := range b.groups.clients(&b.groups.members, q.group) {
		member := o.groups[q.group]
		f, subscribed := member.filters[q.topic]
		if !subscribed {
			continue
		}
		r.Consumers, r.Broadcast = r.Consumers+1, r.Broadcast || member.broadcasts()
		if !slices.Contains(r.Filters, f.Spec) {
			r.Filters = append(r.Filters, f.Spec)
		}
		if err := b.usable(f); err != nil {
			obstacle = err
		}
	}
	r.History = b.history(q.key())
	if _, _, err := b.mayConsume(q.group, r.Broadcast); err != nil {
		obstacle = err
	}
	if obstacle != nil {
		r.Obstacle = obstacle.Error()
	}
	if r.Cursor, err = b.cursor(q); err != nil {
		return r, err
	}
	retry, _ := b.topic(retryPrefix + q.group) // without one it has no queues
	for id := range retry.queues() {
		c, err := b.cursor(queueOfGroup{q.group, retryPrefix + q.group, id})
		if err != nil {
			return r, err
		}
		r.Retries = append(r.Retries, c)
	}
	return r, nil
}

func (b *Broker) cursor(q queueOfGroup) (remoting.Cursor, error) {
	v, ok, err := b.loggedOffset(q.key())
	if err != nil {
		return remoting.Cursor{}, err
	}
	c := remoting.Cursor{Offset: v.Offset, NoOffset: !ok, Began: v.Created, Reset: v.Moved}
	c.MinOffset, _ = b.replicas.Bounds(q.topic, q.id)
	switch {
	case b.logged.get(q.group).ReadsFromFirst(q.topic, q.id), !ok && b.readsFromFirst(q):
		c.Began = 0
	case !ok:
		c.Began = math.MaxInt64
	}
	return c, nil
}
