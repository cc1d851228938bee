// Package consumers has the rules by which the members of a consumer group share
// its queues without losing a message.
//
// A group has one offset in each queue, but each member brings its own filters,
// and during a deploy those differ. A member that passed over a message which only
// another member takes would lose it for the whole group. Two rules prevent that:
//
//   - If some members take all that any member takes, only they get queues: see Owners.
//   - No pull passes a message that it rejects and another member takes: see Guard.
//
// A Record keeps the members in the log, so that every replica and every later
// leader can apply the second rule. The package knows no protocol and no store.
package consumers

import (
	"fmt"
	"maps"
	"slices"

	"dlnode/internal/base/filter"
)

// A Start is where a member wants a new group to begin.
type Start int

// The starts, from the one that reads most to the one that reads least.
const (
	FromFirst Start = iota
	// FromTime has its time in the client, which looks the offset up itself.
	FromTime
	// FromUnknown is the start of a pull consumer, which says "last" whatever its setting.
	FromUnknown
	FromLast
)

// A Member is one running consumer of a group.
type Member struct {
	// ID is the client id. Two processes may wrongly have the same.
	ID        string
	Broadcast bool // it reads every queue, and keeps its own offsets
	Push      bool // it commits each of its queues every few seconds
	Start     Start
	// Filters has the subscriptions that the broker can serve, by topic.
	Filters map[string]filter.Filter
	// Refused is why it cannot serve another of them, or nil.
	Refused error
}

// covers reports whether m takes every message that other takes.
func (m Member) covers(other Member) bool {
	for topic, theirs := range other.Filters {
		if own, ok := m.Filters[topic]; !ok || !own.Covers(theirs) {
			return false
		}
	}
	return true
}

// Sharing returns the members that share the group's queues and offsets.
func Sharing(members []Member) []Member {
	return slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return m.Broadcast })
}

// widest returns the members that cover all others. There may be none.
func widest(members []Member) []Member {
	if len(members) == 0 {
		return nil
	}
	// If any member covers all, it becomes the candidate when its turn comes, and only an equal replaces it.
	candidate := members[0]
	for _, m := range members {
		if m.covers(candidate) {
			candidate = m
		}
	}
	if slices.ContainsFunc(members, func(m Member) bool { return !candidate.covers(m) }) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return !m.covers(candidate) })
}

// Owners returns the sorted ids of the members among which clients are to divide
// the queues. A client that is not listed gives its queues up, and idles.
func Owners(members []Member) []string {
	sharing := Sharing(members)
	if len(sharing) == 0 {
		return IDs(members)
	}
	if owners := widest(sharing); owners != nil {
		return IDs(owners)
	}
	return IDs(sharing)
}

// IDs returns the members' ids, sorted and each once.
func IDs(members []Member) (ids []string) {
	for _, m := range members {
		ids = append(ids, m.ID)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// FiltersByTopic returns the different filters that the sharing members have for each topic.
func FiltersByTopic(members []Member) map[string][]filter.Filter {
	all := map[string][]filter.Filter{}
	for _, m := range Sharing(members) {
		for topic, f := range m.Filters {
			if !slices.ContainsFunc(all[topic], f.Same) {
				all[topic] = append(all[topic], f)
			}
		}
	}
	return all
}

// A Cause is a kind of Problem. Scripts and alerts depend on the words.
type Cause string

// The causes.
const (
	DifferentFilters Cause = "different-filters"
	DifferentTopics  Cause = "different-topics"
	MixedModels      Cause = "mixed-models"
	SharedClientID   Cause = "shared-client-id"
	Refused          Cause = "refused"
	UnservedQueue    Cause = "unserved-queue"
	ContestedQueue   Cause = "contested-queue"
	UnreadableQueue  Cause = "unreadable-queue"
)

// Causes lists them all.
var Causes = []Cause{DifferentFilters, DifferentTopics, MixedModels, SharedClientID, Refused, UnservedQueue, ContestedQueue, UnreadableQueue}

// A Problem keeps a group from sharing or reading its queues as it should.
type Problem struct {
	Cause Cause `json:"cause"`
	// Detail is for people, and holds users' text.
	Detail string `json:"detail"`
}

// Problems gathers one example of each cause.
type Problems []Problem

// Add does nothing if the cause is there already.
func (p *Problems) Add(cause Cause, format string, args ...any) {
	if !p.Has(cause) {
		*p = append(*p, Problem{cause, fmt.Sprintf(format, args...)})
	}
}

// Has reports whether a cause is among the problems.
func (p *Problems) Has(cause Cause) bool {
	return slices.ContainsFunc(*p, func(known Problem) bool { return known.Cause == cause })
}

// Conflicts returns the problems that show in what the members say of themselves.
func Conflicts(members []Member) (found Problems) {
	sharing, seen := Sharing(members), map[string]bool{}
	for _, m := range members {
		if m.Refused != nil {
			found.Add(Refused, "%q gets no messages: %v", m.ID, m.Refused)
		}
		if m.Broadcast && len(sharing) > 0 {
			found.Add(MixedModels, "%q broadcasts and %q does not, so messages are consumed twice: give them one message model, or a group each", m.ID, sharing[0].ID)
		}
		if !m.Broadcast && seen[m.ID] {
			found.Add(SharedClientID, "two processes have the client id %q, so both read the same queues: give each its own instance name", m.ID)
		}
		seen[m.ID] = true
	}
	// A refused subscription would look like a missing one.
	sharing = slices.DeleteFunc(sharing, func(m Member) bool { return m.Refused != nil })
	if len(sharing) < 2 {
		return found
	}
	effect := "No member takes all that the others take, so queues wait until the members agree"
	if owners := widest(sharing); owners != nil {
		effect = fmt.Sprintf("Until the members agree, only the %d of %d that take everything get queues", len(owners), len(sharing))
	}
	for _, m := range sharing[1:] {
		found.compare(sharing[0], m, effect)
		found.compare(m, sharing[0], effect)
	}
	return found
}

func (p *Problems) compare(a, b Member, effect string) {
	for _, topic := range slices.Sorted(maps.Keys(a.Filters)) {
		if theirs, ok := b.Filters[topic]; !ok {
			p.Add(DifferentTopics, "%q subscribes to topic %.127q and %q does not. %s", a.ID, topic, b.ID, effect)
		} else if own := a.Filters[topic]; !own.Same(theirs) {
			p.Add(DifferentFilters, "of topic %.127q, %q takes %.200q and %q takes %.200q. %s", topic, a.ID, own, b.ID, theirs, effect)
		}
	}
}
