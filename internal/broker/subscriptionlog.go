package broker

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"dlnode/internal/base/fault"
	"dlnode/internal/base/filter"
	"dlnode/internal/broker/consumers"
	"dlnode/store"
)

// subscriptionsTable is the metadata table that maps a consumer group's name to its consumers.Record.
const subscriptionsTable = "subscriptions"

// A loggedGroup is a group's record, parsed. It never changes.
type loggedGroup struct {
	consumers.Record
	text    string
	members []consumers.Member
	filters map[string][]filter.Filter // of those, by topic
}

var unloggedGroup = new(loggedGroup)

// loggedGroups reads the groups' records from this replica.
type loggedGroups struct {
	meta   func(table, key string) (string, bool)
	parsed sync.Map // by group, the *loggedGroup that was read last
}

// get takes a record that cannot be read for an empty one, which the next heartbeat replaces.
func (l *loggedGroups) get(group string) *loggedGroup {
	text, ok := l.meta(subscriptionsTable, group)
	if !ok {
		return unloggedGroup
	}
	if g, ok := l.parsed.Load(group); ok && g.(*loggedGroup).text == text {
		return g.(*loggedGroup)
	}
	g := &loggedGroup{text: text}
	g.Record, _ = consumers.ParseRecord(text)
	g.members = g.Members()
	g.filters = consumers.FiltersByTopic(g.members)
	l.parsed.Store(strings.Clone(group), g) // group may point into a request
	return g
}

// forgetDeleted frees what was read of groups that have gone.
func (l *loggedGroups) forgetDeleted() {
	for group := range l.parsed.Range {
		if _, ok := l.meta(subscriptionsTable, group.(string)); !ok {
			l.parsed.Delete(group)
		}
	}
}

// subscriptionWriter keeps the groups' records in step with their members. It works on the
// leader, at the start of each of the offsetWriter's rounds. So a member's subscription is in
// the log before the member is told an offset, and before any offset of its own.
//
// A member that the log lists and the leader does not know may still be running: the leader
// is new, or the node that it came through has gone. Its filters stay in the record until it
// has had the time for a heartbeat. Only a member that was seen to leave is dropped at once.
type subscriptionWriter struct {
	logged *loggedGroups
	// members returns a group's members that belong in its record.
	members func(group string) []consumers.Member
	// begin decides where a group begins in a topic that is new to it.
	begin  func(group, topic string, from consumers.Start) (late []int32, offsets []store.MetaChange)
	logEnd func() int64
	grace  time.Duration

	mu       sync.Mutex
	stale    map[string]bool           // the groups whose records may be out of date
	absent   map[groupMember]time.Time // since when; the zero time for one that has left
	term     uint64
	ledSince time.Time // zero while it does not lead
}

type groupMember struct{ group, id string }

// review makes the next round look at a group.
func (w *subscriptionWriter) review(group string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stale == nil {
		w.stale = map[string]bool{}
	}
	w.stale[group] = true
}

// left notes that a member has left a group of its own accord.
func (w *subscriptionWriter) left(group, id string) {
	w.mu.Lock()
	w.markAbsent(groupMember{group, id}, time.Time{})
	w.mu.Unlock()
	w.review(group)
}

func (w *subscriptionWriter) markAbsent(m groupMember, since time.Time) {
	if w.absent == nil {
		w.absent = map[groupMember]time.Time{}
	}
	w.absent[m] = since
}

// noteLead takes note of this node's role. The absences that it has seen count only within one term.
func (w *subscriptionWriter) noteLead(leads bool, term uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !leads || !w.ledSince.IsZero() && term != w.term {
		w.absent, w.ledSince = nil, time.Time{}
	}
	if leads && w.ledSince.IsZero() {
		w.term, w.ledSince = term, time.Now()
	}
}

// ledBefore reports whether this node has been leading since before a time.
func (w *subscriptionWriter) ledBefore(t time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.ledSince.IsZero() && w.ledSince.Before(t)
}

// takeStale returns the groups to look at in this round.
func (w *subscriptionWriter) takeStale() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	groups := slices.Collect(maps.Keys(w.stale))
	w.stale = nil
	return groups
}

// changes brings a group's record up to date, and has none if it is. They must be stored together.
func (w *subscriptionWriter) changes(group string, now time.Time) (changes []store.MetaChange) {
	old := w.logged.get(group)
	members := w.running(group, old, now)
	if len(members) == 0 && len(old.Running) == 0 {
		return nil
	}
	text := old.WithMembers(members, w.logEnd(), fault.Now(), func(topic string, from consumers.Start) []int32 {
		late, offsets := w.begin(group, topic, from)
		changes = append(changes, offsets...)
		return late
	}).Encode()
	if text == old.text {
		return nil
	}
	return append(changes, store.MetaChange{Table: subscriptionsTable, Key: group, Value: text})
}

// running returns the members that are known, and those in the record that may still be running.
func (w *subscriptionWriter) running(group string, old *loggedGroup, now time.Time) []consumers.Member {
	w.mu.Lock()
	defer w.mu.Unlock()
	members := w.members(group) // under the lock, or it could undo a later call of left
	known := consumers.IDs(members)
	for _, id := range known {
		delete(w.absent, groupMember{group, id})
	}
	for _, m := range old.members {
		if _, isKnown := slices.BinarySearch(known, m.ID); isKnown {
			continue
		}
		since, noticed := w.absent[groupMember{group, m.ID}]
		if !noticed {
			since = now
			w.markAbsent(groupMember{group, m.ID}, now)
		}
		if now.Sub(since) < w.grace {
			members = append(members, m)
		}
	}
	return members
}

// expire forgets the absences that the records no longer wait for.
func (w *subscriptionWriter) expire() {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.absent, func(m groupMember, _ time.Time) bool {
		return !w.stale[m.group] && !slices.ContainsFunc(w.logged.get(m.group).members, func(l consumers.Member) bool { return l.ID == m.id })
	})
}
