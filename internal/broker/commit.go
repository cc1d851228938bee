package broker

import (
	"slices"
	"strings"
	"sync"
	"time"

	"dlnode/internal/base/filter"
	"dlnode/internal/base/schema"
	"dlnode/internal/broker/members"
	"dlnode/internal/broker/offsets"
	"dlnode/internal/broker/refusal"
	"dlnode/store"
)

// commitMemory is how long a client counts as a group's consumer after it has committed an
// offset. Stock clients commit every 5 s, but after a restart take up to 30 s to send a heartbeat.
const commitMemory = 10 * time.Second

func startCommit(c *Client, who Caller, commit offsets.Commit, done func(None, error)) error {
	if c.commits.note(commit.Group); commit.Offset < 0 { // the Go client's way to say that it has none
		done(None{}, nil)
	} else {
		c.lane.add(newJob(c, &commitJob, who, commit, done))
	}
	return nil
}

// raiseOffset stores the offset that came with a pull.
func raiseOffset(c *Client, q schema.GroupQueue, offset int64) {
	if stored, ok, _ := c.b.offsets.Get(q); !ok || stored < offset {
		ask(c, &commitJob, offsets.Commit{GroupQueue: q.Clone(), Offset: offset, RaiseOnly: true}, ignore)
	}
}

var commitJob = jobKind{write: true, lead: func(j *Job) func() {
	b, commit := j.b, j.req.(offsets.Commit)
	submit := func() {
		by := offsets.Committer{ClientID: j.member.IDIn(commit.Group), Filter: filterOf(b, j.member, commit.GroupQueue)}
		commit.Reset, by.Outdated = knownReset(j.c, commit)
		b.writer.Commit(commit, by, func(err error) { j.settle(nil, err) })
	}
	if b.offsets.Check(commit.GroupQueue) == nil {
		submit()
		return nil
	}
	return func() {
		if b.store.ConfirmLeader(b.ctx) != nil {
			j.Retry(store.ErrNotLeader)
		} else if err := b.offsets.Check(commit.GroupQueue); err != nil {
			j.settle(nil, err)
		} else {
			submit()
		}
	}
}}

// filterOf returns the filter with which the messages that a client commits were pulled, or nil if that is not known.
func filterOf(b *Broker, m *members.Membership, q schema.GroupQueue) *filter.Spec {
	if m.IDIn(q.Group) == "" {
		// It may have reconnected, and not sent its heartbeat yet. The guard has held it to the members' filters.
		if running := b.offsets.Record(q.Group).Filters[q.Topic]; len(running) == 1 {
			return &running[0].Spec
		}
	} else if f, ok := m.Filter(q.Group, q.Topic); ok && !f.Placeholder {
		return &f.Spec
	}
	return nil
}

// An OffsetQuery asks where a group goes on in a queue. NotFound leaves that to the client.
type OffsetQuery struct {
	schema.GroupQueue
	// OnlyStored leaves out where a group without an offset would begin.
	OnlyStored bool
	// AboutReset asks for the pending reset, and does not count as having learnt of it.
	AboutReset bool
}

// An OffsetAnswer has an offset, and the reset that has led to it if that is pending.
type OffsetAnswer struct{ Offset, Reset int64 }

var queryOffsetJob = jobKind{lead: func(j *Job) func() {
	submit := func() {
		j.b.writer.Sync(func(err error) {
			if err != nil {
				j.Retry(err)
			} else {
				j.settle(answerOffsetQuery(j.c, j.req.(OffsetQuery)))
			}
		})
	}
	if heard := j.b.slaves.heard; heard.Err() == nil {
		return func() {
			<-heard.Done()
			submit()
		}
	}
	submit()
	return nil
}}

// answerOffsetQuery needs a replica that is known to be current.
func answerOffsetQuery(c *Client, query OffsetQuery) (OffsetAnswer, error) {
	b, q := c.b, query.GroupQueue
	offset, ok, err := b.offsets.Get(q)
	switch {
	case err != nil:
		b.log.Error("cannot answer an offset query", "error", err)
		return OffsetAnswer{}, err
	case !ok && (query.OnlyStored || !b.offsets.ReadsFromFirst(q)):
		return OffsetAnswer{}, refusal.New(refusal.NotFound, "group %s has no offset in queue %d of topic %s", q.Group, q.ID, q.Topic)
	case !ok:
		offset, _ = b.replicas.Bounds(q.Topic, q.ID)
	}
	if id := c.Membership().IDIn(q.Group); id != "" && b.topics.CheckQueue(q.Queue()) == nil {
		b.writer.Commits.Told(q.Key(), id, offset, time.Now())
	}
	reset := b.offsets.Pending(q).Reset
	if reset != 0 && !query.AboutReset {
		c.resets.learn(q.Key(), reset)
	}
	return OffsetAnswer{offset, reset}, nil
}

// recentCommits is when a client last committed an offset for each group.
type recentCommits struct {
	mu sync.Mutex
	at map[string]time.Time
}

func (r *recentCommits) note(group string) {
	const maxGroups = 1024
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.at == nil || len(r.at) >= maxGroups {
		r.at = map[string]time.Time{}
	}
	if now.Sub(r.at[group]) > time.Second {
		r.at[strings.Clone(group)] = now
	}
}

func (r *recentCommits) has(group string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.at[group]) < commitMemory
}

// othersCommit reports whether a client other than c has lately committed for a group, and is still connected.
func othersCommit(c *Client, group string) bool {
	return slices.ContainsFunc(c.b.allClients(), func(other *Client) bool {
		return other != c && other.ctx.Err() == nil && other.commits.has(group)
	})
}
