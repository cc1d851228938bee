package consumers

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"dlnode/internal/base/filter"
	"dlnode/internal/base/record"
)

var (
	someTags   = []string{"a", "b", "c", "unnamed"}
	someTopics = []string{"T", "U"}
)

func drawFilter(t *rapid.T) filter.Filter {
	tags := rapid.SliceOfN(rapid.SampledFrom(someTags[:3]), 0, 3).Draw(t, "tags")
	f, err := filter.Compile(filter.Spec{Expression: strings.Join(tags, " || ")})
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func drawMembers(t *rapid.T) (members []Member) {
	for i := range rapid.IntRange(1, 5).Draw(t, "members") {
		m := Member{ID: fmt.Sprint("m", i), Filters: map[string]filter.Filter{}}
		for _, topic := range someTopics[:rapid.IntRange(1, 2).Draw(t, "topics")] {
			m.Filters[topic] = drawFilter(t)
		}
		members = append(members, m)
	}
	return members
}

func tagged(tag string) string { return "TAGS" + record.NameEnd + tag }

func takes(m Member, topic, tag string) bool {
	f, ok := m.Filters[topic]
	return ok && f.Matcher()(tagged(tag))
}

func TestOwnersAreThoseThatTakeAllThatAnyoneTakes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := drawMembers(t)
		complete := slices.DeleteFunc(slices.Clone(members), func(m Member) bool {
			for _, topic := range someTopics {
				for _, tag := range someTags {
					if !takes(m, topic, tag) && slices.ContainsFunc(members, func(o Member) bool { return takes(o, topic, tag) }) {
						return true
					}
				}
			}
			return false
		})
		if agree := len(complete) == len(members); agree != (Conflicts(members) == nil) {
			t.Fatalf("the members agree: %v; conflicts: %v", agree, Conflicts(members))
		}
		if len(complete) == 0 {
			complete = members
		}
		if got, want := Owners(members), IDs(complete); !slices.Equal(got, want) {
			t.Fatalf("owners are %v, want %v", got, want)
		}
	})
}

func TestGuardStopsAtExactlyTheMessagesOfOthers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := drawMembers(t)
		stored, err := ParseRecord(Record{}.WithMembers(members, 0, time.Time{}, func(string, Start) []int32 { return nil }).Encode())
		if err != nil {
			t.Fatal(err)
		}
		own := members[0].Filters["T"]
		guard := Guard(nil).Add(FiltersByTopic(stored.Members())["T"], own, own)
		for _, tag := range someTags {
			wanted := slices.ContainsFunc(members, func(m Member) bool { return takes(m, "T", tag) })
			if got := own.Matcher()(tagged(tag)) || guard.Matcher()(tagged(tag)); got != wanted {
				t.Fatalf("tag %s is taken or guarded: %v, want %v", tag, got, wanted)
			}
			if limit := guard.Tags(own); wanted && limit != nil && !slices.Contains(limit, tag) {
				t.Fatalf("tag %s is outside %v", tag, limit)
			}
		}
	})
}

func TestHistoryKnowsTheFilterOfEachOffsetOrSaysThatItDoesNot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var h History
		var want [40]*filter.Spec
		changes := rapid.IntRange(1, 2*maxSpans).Draw(t, "changes")
		for range changes {
			s := Span{From: rapid.Int64Range(0, int64(len(want))-1).Draw(t, "from")}
			if e := rapid.SampledFrom([]string{"", "a", "b", "c"}).Draw(t, "filter"); e != "" {
				s.Filter = &filter.Spec{Expression: e}
			}
			if next, changed := h.Then(s); changed {
				h = ParseHistory(next.Encode())
			}
			for i := range want[s.From:] {
				want[int(s.From)+i] = s.Filter
			}
		}
		for offset, w := range want {
			got := h.At(int64(offset), 1)
			if got == nil && w != nil && changes <= maxSpans || got != nil && (w == nil || !slices.Equal(got, []filter.Spec{*w})) {
				t.Fatalf("offset %d has %v, want %v", offset, got, w)
			}
		}
	})
}

func TestHistoryIsBounded(t *testing.T) {
	var h History
	for i := range 1000 {
		h, _ = h.Then(Span{From: int64(i), Filter: &filter.Spec{Expression: fmt.Sprint(i, strings.Repeat("x", i*10))}})
		if size := len(h.Encode()); size > maxHistoryBytes+100*maxSpans {
			t.Fatalf("it has %d bytes after %d changes", size, i)
		}
	}
}

func TestOnlyTakingTurnsIsAContest(t *testing.T) {
	for clients, want := range map[string]bool{"aaaaaa": false, "abcdef": false, "abaaaa": false, "ababab": true} {
		var c Commits
		now := time.Unix(1e9, 0)
		for _, client := range strings.Split(clients, "") {
			now = now.Add(3 * time.Second)
			c.Note("q", client, 0, now)
		}
		if _, _, got := c.Contested("q", now); got != want {
			t.Errorf("commits by %s: contested is %v", clients, got)
		}
		if _, _, got := c.Contested("q", now.Add(time.Minute)); got {
			t.Errorf("commits by %s: still contested after a minute", clients)
		}
	}
}

func FuzzStoredForms(f *testing.F) {
	f.Add(`{"topics":{"T":{"late":[1]}},"running":[{"clientIds":["a"],"filters":{"T":{"expression":"a||b"}}}]}`)
	f.Add(`[{"from":0,"filter":{"sql":true,"expression":"a=1"}},{"from":5,"resubscribed":9}]`)
	f.Fuzz(func(t *testing.T, text string) {
		r, _ := ParseRecord(text)
		once := r.WithMembers(r.Members(), 1, time.Time{}, func(string, Start) []int32 { return nil }).Encode()
		if again, err := ParseRecord(once); err != nil || again.Encode() != once {
			t.Fatalf("%s reads back as %s: %v", once, again.Encode(), err)
		}
		spec := filter.Spec{Expression: "new"}
		if h, _ := ParseHistory(text).Then(Span{From: 3, Filter: &spec}); !slices.Contains(h.At(3, 1<<62), spec) && h[len(h)-1].Resubscribed <= 1<<62 {
			t.Fatalf("history %s lacks its last span", h.Encode())
		}
	})
}
