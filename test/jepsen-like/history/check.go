package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// A Kind is a way of breaking the group's promises.
type Kind string

// The kinds of violation.
const (
	Lost        Kind = "acked message lost"
	Moved       Kind = "acked message moved"
	Unread      Kind = "what was read did not stay"
	Invented    Kind = "message invented"
	Altered     Kind = "message altered"
	Resurrected Kind = "refused message stored"
	Duplicated  Kind = "message stored twice"
	Gap         Kind = "offsets not consecutive"
	Reordered   Kind = "order broken"
	TornBatch   Kind = "batch torn"
	Diverged    Kind = "replicas differ"
	NoMajority  Kind = "progress without a majority"
	WrongOffset Kind = "consumer offset wrong"
	WrongTopic  Kind = "topic wrong"
)

// A Violation is one broken promise.
type Violation struct {
	Kind   Kind
	Detail string
}

func (v Violation) String() string { return string(v.Kind) + ": " + v.Detail }

// Check returns every violation that h and the healed replicas show.
func Check(h *History, replicas []Replica) []Violation {
	c := checker{History: h, sent: map[string]origin{}}
	for i := range h.Sends {
		for _, m := range h.Sends[i].Messages {
			c.sent[m.Key] = origin{&h.Sends[i], m.Digest}
		}
	}
	c.checkOutages()
	c.checkOffsetReads()
	for _, r := range replicas {
		places := c.checkContents(r)
		c.checkSends(r, places)
		c.checkOrder(r)
		c.checkReads(r)
		c.checkOffsets(r)
		c.checkTopics(r)
		c.checkAgreement(replicas[0], r)
	}
	return c.found
}

type checker struct {
	*History
	sent  map[string]origin // by key
	found []Violation
}

// An origin is where a message came from.
type origin struct {
	*Send
	digest uint32
}

func (c *checker) report(kind Kind, format string, args ...any) {
	c.found = append(c.found, Violation{kind, fmt.Sprintf(format, args...)})
}

// checkContents accounts for each message on r, and returns them by key.
func (c *checker) checkContents(r Replica) map[string]Message {
	places := map[string]Message{}
	for q, messages := range r.Queues {
		next := int64(0)
		for _, m := range messages {
			if m.Offset != next {
				c.report(Gap, "%s, %s: offset %d where %d is due", r.Node, q, m.Offset, next)
			}
			next = m.Offset + 1
			if first, ok := places[m.Key]; ok {
				c.report(Duplicated, "%s, %s: %+v, and before as %+v", r.Node, q, m, first)
				continue
			}
			places[m.Key] = m
			switch from, ok := c.sent[m.Key]; {
			case !ok:
				c.report(Invented, "%s, %s: nobody sent %+v", r.Node, q, m)
			case from.Outcome == Refused:
				c.report(Resurrected, "%s, %s: %+v, which %s refused at %v: %s", r.Node, q, m, from.Node, from.End, from.Error)
			case from.digest != m.Digest || from.Queue != q:
				c.report(Altered, "%s, %s: %+v was sent to %s with digest %d", r.Node, q, m, from.Queue, from.digest)
			}
		}
	}
	return places
}

// checkSends finds each acked message at its place, and each batch whole or absent.
func (c *checker) checkSends(r Replica, places map[string]Message) {
	for _, s := range c.Sends {
		var stored []Message
		for _, want := range s.Messages {
			got, ok := places[want.Key]
			if ok {
				stored = append(stored, got)
			}
			switch {
			case s.Outcome != Acked:
			case !ok:
				c.report(Lost, "%s, %s: %+v, which %s acked at %v", r.Node, s.Queue, want, s.Node, s.End)
			case got.Offset != want.Offset || got.Pos != want.Pos:
				c.report(Moved, "%s, %s: %+v was acked by %s at %v as %+v", r.Node, s.Queue, got, s.Node, s.End, want)
			}
		}
		for i, m := range stored {
			if len(stored) != len(s.Messages) || m.Offset != stored[0].Offset+int64(i) {
				c.report(TornBatch, "%s, %s: a batch of %d is stored as %+v", r.Node, s.Queue, len(s.Messages), stored)
				break
			}
		}
	}
}

// checkOrder requires that a message sent after another was acked lies behind
// it in their queue. That covers each producer's own order.
func (c *checker) checkOrder(r Replica) {
	for q, messages := range r.Queues {
		var latest origin // of the messages so far, the one whose send began last
		var latestKey string
		for _, m := range messages {
			from, ok := c.sent[m.Key]
			if !ok {
				continue
			}
			if latest.Send != nil && from.Outcome == Acked && from.End < latest.Begin {
				c.report(Reordered, "%s, %s: %s, acked at %v, lies behind %s, sent at %v", r.Node, q, m.Key, from.End, latestKey, latest.Begin)
			}
			if latest.Send == nil || from.Begin > latest.Begin {
				latest, latestKey = from, m.Key
			}
		}
	}
}

// checkReads requires that whatever any node ever served is what r holds now.
func (c *checker) checkReads(r Replica) {
	for _, read := range c.Reads {
		held := r.Queues[read.Queue]
		for i, m := range read.Messages {
			if want := read.From + int64(i); m.Offset != want {
				c.report(Gap, "%s, %s: served offset %d at %v where %d was due", read.Node, read.Queue, m.Offset, read.End, want)
				break
			}
			at, ok := slices.BinarySearchFunc(held, m.Offset, func(h Message, offset int64) int { return cmp.Compare(h.Offset, offset) })
			if !ok || held[at] != m {
				c.report(Unread, "%s, %s: lacks %+v, which %s served at %v", r.Node, read.Queue, m, read.Node, read.End)
			}
		}
	}
}

// checkOutages requires that a write begun without a majority is neither acked
// nor served until a majority is back.
func (c *checker) checkOutages() {
	for _, outage := range c.Outages {
		acked := func(what, node string, s Span, o Outcome) {
			if o == Acked && outage.contains(s) {
				c.report(NoMajority, "%s acked %s in %v, within the outage %v", node, what, s, outage)
			}
		}
		for _, s := range c.Sends {
			acked(s.Messages[0].Key, s.Node, s.Span, s.Outcome)
		}
		for _, commit := range c.Commits {
			acked(commit.Group, commit.Node, commit.Span, commit.Outcome)
		}
		for _, creation := range c.Creations {
			acked(creation.Topic, creation.Node, creation.Span, creation.Outcome)
		}
		for _, read := range c.Reads {
			for _, m := range read.Messages {
				if from, ok := c.sent[m.Key]; ok && outage.contains(Span{from.Begin, read.End}) {
					c.report(NoMajority, "%s served %s at %v, sent at %v, within the outage %v", read.Node, m.Key, read.End, from.Begin, outage)
				}
			}
		}
	}
}

// allowedOffsets returns what a group's offset may be after the given commits:
// the last that was acked, or a later one in doubt.
func allowedOffsets(commits []Commit) []int64 {
	allowed := []int64{NoOffset}
	for _, commit := range commits {
		switch commit.Outcome {
		case Acked:
			allowed = append(allowed[:0], commit.Offset)
		case Unknown:
			allowed = append(allowed, commit.Offset)
		case Refused:
		}
	}
	return allowed
}

func (c *checker) commitsByGroup() map[string][]Commit {
	groups := map[string][]Commit{}
	for _, commit := range c.Commits {
		groups[commit.Group] = append(groups[commit.Group], commit)
	}
	return groups
}

func (c *checker) checkOffsetReads() {
	groups := c.commitsByGroup()
	for _, read := range c.OffsetReads {
		commits := groups[read.Group]
		before, _ := slices.BinarySearchFunc(commits, read, func(commit Commit, read OffsetRead) int { return cmp.Compare(commit.Begin, read.End) })
		if allowed := allowedOffsets(commits[:before]); !slices.Contains(allowed, read.Offset) {
			c.report(WrongOffset, "%s, group %s: answered %d at %v, want one of %v", read.Node, read.Group, read.Offset, read.End, allowed)
		}
	}
}

func (c *checker) checkOffsets(r Replica) {
	for group, commits := range c.commitsByGroup() {
		got, ok := r.Offsets[group]
		if !ok {
			got = NoOffset
		}
		if allowed := allowedOffsets(commits); !slices.Contains(allowed, got) {
			c.report(WrongOffset, "%s, group %s: holds %d, want one of %v", r.Node, group, got, allowed)
		}
	}
}

func (c *checker) checkTopics(r Replica) {
	for _, t := range c.Creations {
		queues, exists := r.Topics[t.Topic]
		if exists && (queues != t.Queues || t.Outcome == Refused) || !exists && t.Outcome == Acked {
			c.report(WrongTopic, "%s, %s: has %d queues, after a request for %d that was %s", r.Node, t.Topic, queues, t.Queues, t.Outcome)
		}
	}
}

// checkAgreement catches writes in doubt that replicas settled differently.
func (c *checker) checkAgreement(a, b Replica) {
	if !maps.EqualFunc(a.Queues, b.Queues, slices.Equal) {
		c.report(Diverged, "%s and %s hold different messages", a.Node, b.Node)
	}
	if !maps.Equal(a.Offsets, b.Offsets) {
		c.report(Diverged, "%s and %s hold different consumer offsets", a.Node, b.Node)
	}
	if !maps.Equal(a.Topics, b.Topics) {
		c.report(Diverged, "%s and %s hold different topics", a.Node, b.Node)
	}
}
