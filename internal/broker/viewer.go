package broker

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"dlnode/internal/base/acl"
	"dlnode/internal/base/record"
	"dlnode/internal/base/schema"
	"dlnode/internal/broker/catalog"
	"dlnode/internal/broker/members"
	"dlnode/internal/broker/refusal"
	"dlnode/internal/storage/deferred"
	"dlnode/store"
)

// The right to a message follows it wherever the broker copies it. To read a record, an account
// needs SUB on the topic that the record is bound for, and SUB on its origin.
//
// A sender can set any property, so one is believed only where the broker writes or checks it:
// REAL_TOPIC in the broker's own topics, and RETRY_TOPIC in retry and dead-letter topics.

// boundFor returns a record's topic or, if it waits in one of the broker's own, the topic that it is meant for.
func boundFor(m *store.Message) string {
	if catalog.IsReserved(m.Topic) {
		return cmp.Or(m.Properties.Get(deferred.RealTopic), m.Topic)
	}
	return m.Topic
}

// Origin returns the topic that a record's message was first sent to.
func Origin(m *store.Message) string {
	bound := boundFor(m)
	if schema.GroupOfTopic(bound) != "" {
		return cmp.Or(m.Properties.Get(record.RetryTopic), bound)
	}
	return bound
}

// completeRetryTopic adds the namespace to a retry's RETRY_TOPIC. An orderly Java consumer that gives up on a message leaves it out.
func completeRetryTopic(b *Broker, m *store.Message) {
	if group, isRetry := strings.CutPrefix(m.Topic, record.RetryPrefix); isRetry {
		namespace, _, has := strings.Cut(group, "%")
		if full := namespace + "%" + m.Properties.Get(record.RetryTopic); has && b.topics.IsStored(full) {
			m.Properties = m.Properties.With(record.RetryTopic, full)
		}
	}
}

// A viewer is someone who is to be shown messages. It is judged by the rules of the
// moment, however long it is kept. The zero viewer may read everything.
type viewer struct {
	opts   *Options
	caller acl.Caller
}

// viewerOf returns the sender of a request.
func (o *Options) viewerOf(who Caller) viewer {
	if o.Rules == nil || who.Node {
		return viewer{}
	}
	return viewer{o, who.ID}
}

// memberViewer returns the sender of a heartbeat.
func (o *Options) memberViewer(m *members.Membership) viewer { return o.viewerOf(Caller{ID: m.Caller}) }

// has reports whether the viewer's account passes a test.
func (v viewer) has(test func(*acl.Account) bool) bool {
	if v.opts == nil {
		return true
	}
	account, err := v.opts.Rules().Account(v.caller)
	return err == nil && test(account)
}

// holds reports whether the viewer has a right.
func (v viewer) holds(right acl.Right) bool {
	return v.has(func(a *acl.Account) bool { return holds(a, right) == nil })
}

// mayRead reports whether the viewer may be given a record.
func (v viewer) mayRead(m *store.Message) bool {
	return v.holds(acl.Topic(boundFor(m), acl.Sub)) && v.mayReadOrigin(m)
}

// mayReadOrigin is the half of mayRead that does not depend on where the copy is.
func (v viewer) mayReadOrigin(m *store.Message) bool {
	origin := Origin(m)
	return v.holds(acl.Topic(origin, acl.Sub)) && v.has(func(a *acl.Account) bool {
		return !v.opts.mixesTopics(origin) || a.Lists(origin) || a.ReadsAll() == nil
	})
}

// mayCheck reports whether a producer may be asked about a transaction, and so be shown its message. Producer
// groups have no permissions, so any account can join any of them. An account without SUB is therefore asked only about
// its own messages, and about those whose sender is unknown or gone, which would otherwise stay open for ever.
func (v viewer) mayCheck(half *store.Message) bool {
	sender := half.Properties.Get(deferred.Sender)
	return v.holds(acl.Topic(half.Topic, acl.Pub)) && (v.mayRead(half) || v.caller.Tag() == sender || !v.opts.Rules().HasTag(sender))
}

// mixesTopics reports whether a topic has what belongs to other topics, without saying to which: replies,
// clients' traces with their messages' keys, and the broker's own records. A default of SUB
// reaches such a topic only for an account that is denied none.
func (o *Options) mixesTopics(name string) bool {
	return catalog.IsReserved(name) || name == o.replyTopic() || name == acl.TraceTopic || name == o.Topics.Trace
}

// holdsCopies reports whether SUB on a topic may fall short of the right to a message in it.
func (o *Options) holdsCopies(topic string) bool {
	return schema.GroupOfTopic(topic) != "" || o.mixesTopics(topic)
}

// errNotTheirs does not name the topic, which is not theirs to know either.
var errNotTheirs = errors.New("the message needs SUB permission on its topic, and a copy also on the topic that it was first sent to")

// readable returns the records that the viewer may read, and their count.
func (v viewer) readable(records store.Records) (kept store.Records, count int, err error) {
	found, err := records.Messages()
	if err != nil {
		return nil, 0, err
	}
	for i := range found {
		size := record.Size(records)
		if v.mayRead(&found[i]) {
			kept, count = append(kept, records[:size]...), count+1
		}
		records = records[size:]
	}
	return kept, count, nil
}

// may refuses a right that the viewer lacks. Any admin may see any group's progress.
func (v viewer) may(right acl.Right) error {
	if v.holds(right) || right.Group && v.has(func(a *acl.Account) bool { return a.Admin() == nil }) {
		return nil
	}
	return Deny(fmt.Errorf("the account has no %v permission on %.255q", right.Perm, right.Name))
}

// check refuses a request that names a record by its position, unless the viewer passes a test against the record.
func (v viewer) check(records store.Records, test func(viewer, *store.Message) bool, why error) error {
	if v == (viewer{}) {
		return nil
	}
	found, err := records.Messages()
	if err != nil {
		return refusal.Because(refusal.Failed, err)
	}
	if !test(v, &found[0]) {
		return Deny(why)
	}
	return nil
}

func (v viewer) checkRead(records store.Records) error {
	return v.check(records, viewer.mayRead, errNotTheirs)
}
