package history

import (
	"cmp"
	"slices"
	"time"
)

// Groups is what consumer groups did with the one topic that they all subscribe to.
type Groups struct {
	Orders     []Order
	Members    []Member
	Deliveries []Delivery
	Waivers    []Waiver
	// Disconnects are the faults in which a running node may lose its clients' connections.
	Disconnects []Span
}

// An Order is a message for the groups whose send was not refused. No Order is
// sent twice. Offset and Pos count only if it was acked.
type Order struct {
	Span
	Message
	Queue   Queue
	Tag     string
	Outcome Outcome
}

// A Member is one consumer of a group, from its start until its connections are
// closed. It has one filter: a group changes its filter by changing its members.
type Member struct {
	Span
	Group, ID string
	Tags      []string // none means all
	// Listed has the requests for the group's consumer list whose answer named
	// this member, and that it made while every node had its heartbeat.
	Listed []Span
	// Leaving is when it began to shut down, or Never.
	Leaving time.Duration
}

// Takes reports whether the member's filter takes a tag.
func (m Member) Takes(tag string) bool { return len(m.Tags) == 0 || slices.Contains(m.Tags, tag) }

// A Delivery is an answer to a pull that a member acted on.
type Delivery struct {
	Span
	Group, Member, Node string
	Queue               Queue
	From, Next          int64    // the offset asked for, and the one to ask for next
	Keys                []string // of the messages that passed the member's own filter
}

// A Waiver frees a group from the messages of a queue below an offset: they were
// allowed to expire, or an operator asked to skip them.
type Waiver struct {
	Begin time.Duration
	Group string // empty for every group
	Queue Queue
	Below int64
}

// checkGroups requires that each group was delivered every message that it is owed.
//
// A group passes a message when one of its members is first told to pull from
// beyond it, whether by a filter, by PULL_OFFSET_MOVED or by the offset that it
// was given to start from. The message waits from the start of its send until
// then, or to the end of the round. A group is owed an acked message that was
// sent after the group was first listed, if its subscription certainly took the
// message's tag for as long as the message waited.
//
// The subscription certainly takes a tag at a moment if a live member takes it,
// or if every member in force does:
//
//   - A member is live from when the consumer list names it until it begins to
//     leave. It stays live when nodes die, pause or lose their peers, so a new
//     leader must know its filter. Only a Disconnect or a Hazard interrupts that,
//     until the member is listed again: a node waits only so long for a member
//     whose connections have broken, and a lost tail may hold the subscription.
//   - A member is in force from its start until, after its end, another is
//     listed. So a stopped group keeps the filters of its last members.
//
// While filters differ, then, the group is owed what any live member takes. A
// message may be dropped only if a member that does not take it was in force
// while no member that does was live.
//
// An owed message need not be delivered in three cases:
//
//   - A Waiver covered it before the group passed it.
//   - A Hazard cost it.
//   - It took the offset of a message that a Hazard cost, which a member may have
//     read already.
func (c *checker) checkGroups() {
	c.Owed, c.Contested = 0, 0
	for _, g := range c.groups() {
		for _, o := range c.Orders {
			if o.Outcome != Acked || len(g.listed) == 0 || o.Begin < g.listed[0].End {
				continue
			}
			pass := g.pass(o)
			refusals := g.refusals(o.Tag, Span{o.Begin, pass.End})
			if slices.ContainsFunc(refusals, func(s Span) bool { return !g.hasLiveTaker(o.Tag, s) }) {
				continue
			}
			if len(refusals) > 0 {
				c.Contested++
			}
			if c.Owed++; g.delivered[o.Key] || c.waived(g.name, o, pass.End) || c.excused(o.Span, o.Pos, true) || c.replacesLost(o) {
				continue
			}
			if pass.End == Never {
				c.report(Skipped, "%s never came to %+v", g.name, o)
			} else {
				c.report(Skipped, "%s was not given %+v; it was passed by %+v", g.name, o, pass)
			}
		}
	}
}

func (c *checker) waived(group string, o Order, passed time.Duration) bool {
	return slices.ContainsFunc(c.Waivers, func(w Waiver) bool {
		return (w.Group == "" || w.Group == group) && w.Queue == o.Queue && o.Offset < w.Below && w.Begin <= passed
	})
}

// replacesLost reports whether o's queue may have reached past o before a Hazard cut it back.
func (c *checker) replacesLost(o Order) bool {
	return slices.ContainsFunc(c.Hazards, func(h Hazard) bool {
		var acked, inDoubt int64
		for _, earlier := range c.Orders {
			switch {
			case earlier.Queue != o.Queue || earlier.Begin > h.End:
			case earlier.Outcome == Acked:
				acked = max(acked, earlier.Offset+1)
			case h.exposes(earlier.Span):
				inDoubt++
			}
		}
		return o.End >= h.Begin && o.Offset < acked+inDoubt
	})
}

// A group is the part of a history that concerns one consumer group.
type group struct {
	name       string
	members    []tenure
	listed     []Span               // of all members, by End
	deliveries map[Queue][]Delivery // by End
	delivered  map[string]bool      // by key
}

// A tenure says when a member's filter counts.
type tenure struct {
	Member
	live    []Span
	inForce Span
}

func byEnd(a, b Span) int { return cmp.Compare(a.End, b.End) }

func (c *checker) groups() (groups []*group) {
	named := map[string]*group{}
	breaks := slices.Clone(c.Disconnects)
	for _, h := range c.Hazards {
		breaks = append(breaks, h.Span)
	}
	for _, m := range c.Members {
		g := named[m.Group]
		if g == nil {
			g = &group{name: m.Group, deliveries: map[Queue][]Delivery{}, delivered: map[string]bool{}}
			named[m.Group], groups = g, append(groups, g)
		}
		g.members = append(g.members, tenure{Member: m, live: m.liveSpans(breaks), inForce: Span{m.Begin, Never}})
		g.listed = append(g.listed, m.Listed...)
	}
	for _, d := range slices.SortedFunc(slices.Values(c.Deliveries), func(a, b Delivery) int { return byEnd(a.Span, b.Span) }) {
		g := named[d.Group]
		g.deliveries[d.Queue] = append(g.deliveries[d.Queue], d)
		for _, key := range d.Keys {
			g.delivered[key] = true
		}
	}
	for _, g := range groups {
		slices.SortFunc(g.listed, byEnd)
		for i, m := range g.members {
			if next := slices.IndexFunc(g.listed, func(s Span) bool { return s.Begin > m.End }); next >= 0 {
				g.members[i].inForce.End = g.listed[next].End
			}
		}
	}
	return groups
}

// liveSpans returns the time from each listing until the member leaves or the next break begins.
func (m Member) liveSpans(breaks []Span) (live []Span) {
	for _, listed := range m.Listed {
		s := Span{listed.End, m.Leaving}
		for _, b := range breaks {
			if b.End >= listed.Begin {
				s.End = min(s.End, b.Begin)
			}
		}
		if s.Begin < s.End && (live == nil || !live[len(live)-1].contains(s)) {
			live = append(live, s)
		}
	}
	return live
}

// pass returns the first delivery that left a member beyond o, or one that ends Never.
func (g *group) pass(o Order) Delivery {
	for _, d := range g.deliveries[o.Queue] {
		if d.Next > o.Offset && d.End >= o.Begin {
			return d
		}
	}
	return Delivery{Span: Span{Never, Never}}
}

// refusals returns the parts of s in which a member was in force that does not take a tag.
func (g *group) refusals(tag string, s Span) (parts []Span) {
	for _, m := range g.members {
		if !m.Takes(tag) && m.inForce.overlaps(s) {
			parts = append(parts, Span{max(s.Begin, m.inForce.Begin), min(s.End, m.inForce.End)})
		}
	}
	return parts
}

// hasLiveTaker reports whether at each moment of s some live member took a tag.
func (g *group) hasLiveTaker(tag string, s Span) bool {
	for {
		reached := s.Begin
		for _, m := range g.members {
			for _, live := range m.live {
				if live.Begin <= s.Begin && m.Takes(tag) {
					reached = max(reached, live.End)
				}
			}
		}
		if reached == s.Begin || reached >= s.End {
			return reached > s.Begin
		}
		s.Begin = reached
	}
}
