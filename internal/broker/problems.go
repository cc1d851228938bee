package broker

import (
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"dlnode/internal/base/wait"
	"dlnode/internal/broker/consumers"
)

// GroupProblems returns what keeps each consumer group from sharing its queues as it should.
// Only the leader knows all members, so any other node returns none.
func (b *Broker) GroupProblems() map[string]consumers.Problems {
	all := map[string]consumers.Problems{}
	if !b.leader().local {
		return all
	}
	filled := b.filledQueues()
	for _, group := range b.groups.names() {
		if found := b.problemsOf(group, filled); found != nil {
			all[group] = found
		}
	}
	return all
}

// problemsOf adds to the conflicts among a group's members the faults that show in its queues.
// Clients divide the queues among themselves, in ways that the broker is not told of.
func (b *Broker) problemsOf(group string, filled map[string]int32) consumers.Problems {
	v, now := b.groups.view(group), time.Now()
	found := slices.Clone(v.conflicts)
	if _, _, err := b.mayConsume(group, len(consumers.Sharing(v.members)) < len(v.members)); err != nil && v.members != nil {
		found.Add(consumers.Refused, "%v", err)
	}
	// Push consumers commit all their queues every few seconds, once they have had the time to divide them.
	quietSince := now.Add(-b.opts.limits.unserved)
	settled := v.changed.Before(quietSince) && b.offsets.subscriptions.ledBefore(quietSince) &&
		!slices.ContainsFunc(v.members, func(m consumers.Member) bool { return !m.Push })
	for _, name := range slices.Sorted(maps.Keys(v.filters)) {
		t, _ := b.topic(name) // without one it has no queues
		for id := range max(t.queues(), filled[name]) {
			q := queueOfGroup{group, name, id}
			key := q.key()
			if one, other, contested := b.offsets.commits.Contested(key, now); contested {
				found.Add(consumers.ContestedQueue, "%q and %q both consume queue %d of topic %s: give all members one allocation strategy", one, other, id, name)
			}
			readable := t.Perm&permRead != 0 && id < t.ReadQueues
			if readable && (!settled || b.offsets.commits.Served(key, quietSince)) {
				continue
			}
			offset, _, _ := b.storedOffset(key)
			switch backlog := b.backlogFrom(q, offset); {
			case backlog.Lag() == 0:
			case !readable:
				found.Add(consumers.UnreadableQueue, "queue %d of topic %s has unread messages, and consumers may not read it: raise the topic's read queues, or its permission", id, name)
			case b.waitingSince(backlog, quietSince):
				found.Add(consumers.UnservedQueue, "queue %d of topic %s has unread messages, and no member has taken it: check that all have the same subscriptions and allocation strategy", id, name)
			}
		}
	}
	return found
}

// waitingSince reports whether a backlog's first message was stored before a time. A queue that has just been added is in no route yet.
func (b *Broker) waitingSince(l Backlog, since time.Time) bool {
	stored, err := b.storeTime(queue{l.Topic, l.Queue}, l.Next, since.UnixMilli())
	return err == nil && stored < since.UnixMilli()
}

// watchGroups logs each problem of a group as it begins and ends, and keeps the groups' records
// up to date with what no heartbeat announces: a new leader, and a member that stays away.
func (b *Broker) watchGroups() {
	const minPause, maxPause = 250 * time.Millisecond, 5 * time.Second
	var reported map[string]consumers.Problems
	for wait.Sleep(b.serving, minPause) {
		b.logged.forgetDeleted()
		b.offsets.commits.Expire(time.Now())
		leads := b.leader().local
		if b.offsets.subscriptions.noteLead(leads, b.store.LeadTerm()); leads {
			b.reviewRecords()
		}
		reported = b.reportProblems(reported)
		select {
		case <-b.groups.changed:
		case <-time.After(min(maxPause, b.opts.limits.rejoin/4)):
		case <-b.serving.Done():
		}
	}
}

func (b *Broker) reviewRecords() {
	w := &b.offsets.subscriptions
	for _, group := range slices.AppendSeq(b.groups.names(), maps.Keys(b.store.MetaTable(subscriptionsTable))) {
		if w.changes(group, time.Now()) != nil {
			w.review(group)
			b.offsets.signal()
		}
	}
	w.expire()
}

func (b *Broker) reportProblems(before map[string]consumers.Problems) map[string]consumers.Problems {
	now := b.GroupProblems()
	for group, problems := range now {
		for _, p := range problems {
			if old := before[group]; !old.Has(p.Cause) {
				b.log.Warn("a consumer group cannot share its queues as it should", "group", group, "cause", string(p.Cause), "detail", hclog.Quote(p.Detail))
			}
		}
	}
	for group := range before {
		if now[group] == nil && b.leader().local {
			b.log.Info("a consumer group has no problem any more", "group", group)
		}
	}
	return now
}
