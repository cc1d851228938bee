package history

import (
	"slices"
	"strings"
	"testing"
	"time"
)

var orders, added = Queue{"orders", 0}, Queue{"orders", 1}

// The members of soundGroups, and its deliveries, by their index.
const (
	narrow, wide, successor                  = 0, 1, 2
	beforeDeploy, inDeploy, afterStop, inNew = 0, 1, 2, 3
)

// soundGroups returns the history of a group whose filter is widened in a rolling
// deploy from 100 to 200. It is stopped from 300 to 400, and a queue is added meanwhile.
func soundGroups() *History {
	order := func(key, tag string, sent time.Duration, q Queue, offset int64) Order {
		return Order{Span{sent, sent + 2}, Message{Key: key, Offset: offset, Pos: int64(sent)}, q, tag, Acked}
	}
	both := []string{"paid", "refund"}
	return &History{Groups: Groups{
		Orders: []Order{
			order("early", "paid", 1, orders, 0), order("first", "paid", 20, orders, 1), order("unwanted", "refund", 30, orders, 2),
			order("refund", "refund", 120, orders, 3),
			order("waiting", "refund", 310, orders, 4), order("stranger", "other", 320, orders, 5),
			order("new", "paid", 330, added, 0),
			{Span: Span{340, 342}, Message: Message{Key: "in doubt"}, Queue: added, Tag: "paid", Outcome: Unknown},
		},
		Members: []Member{
			narrow:    {Span{10, 200}, "g", "narrow", []string{"paid"}, []Span{{11, 12}}, 199},
			wide:      {Span{100, 300}, "g", "wide", both, []Span{{101, 102}, {210, 211}}, 299},
			successor: {Span{400, Never}, "g", "successor", both, []Span{{401, 402}}, Never},
		},
		Deliveries: []Delivery{
			beforeDeploy: {Span{40, 41}, "g", "narrow", "n0", orders, 1, 3, []string{"first"}},
			inDeploy:     {Span{90, 150}, "g", "wide", "n0", orders, 3, 4, []string{"refund"}},
			afterStop:    {Span{410, 411}, "g", "successor", "n0", orders, 4, 6, []string{"waiting"}},
			inNew:        {Span{410, 411}, "g", "successor", "n0", added, 0, 1, []string{"new"}},
		},
	}}
}

func TestCheckGroups(t *testing.T) {
	type steps = []func(*History)
	withhold := func(delivery int) func(*History) {
		return func(h *History) { h.Deliveries[delivery].Keys = nil }
	}
	waive := func(w Waiver) func(*History) { return func(h *History) { h.Waivers = append(h.Waivers, w) } }
	disconnect := func(s Span) func(*History) { return func(h *History) { h.Disconnects = []Span{s} } }
	endanger := func(h Hazard) func(*History) { return func(in *History) { in.Hazards = []Hazard{h} } }
	narrowPasses := func(h *History) { h.Deliveries[inDeploy].Member, h.Deliveries[inDeploy].Keys = "narrow", nil }
	wideLeaves := func(h *History) { h.Members[wide].Leaving = 140 }
	deleted := func(h *History) {
		h.Deliveries[afterStop] = Delivery{Span{410, 411}, "g", "successor", "n0", orders, 4, 6, nil}
	}
	startsAtEnd := func(h *History) { h.Deliveries[inNew].From, h.Deliveries[inNew].Keys = 1, nil }
	neverPulled := func(h *History) { h.Deliveries = h.Deliveries[:inNew] }
	tests := []struct {
		name  string
		spoil steps
		want  []string // the keys that are reported
	}{
		{"sound", nil, nil},
		{"a lone member's message is withheld", steps{withhold(beforeDeploy)}, []string{"first"}},
		{"another group's delivery does not count", steps{func(h *History) {
			h.Members = append(h.Members, Member{Group: "other"})
			h.Deliveries[beforeDeploy].Group = "other"
		}}, []string{"first"}},
		{"a message is delivered on a second pass", steps{withhold(beforeDeploy), func(h *History) {
			h.Deliveries = append(h.Deliveries, Delivery{Span{500, 501}, "g", "successor", "n0", orders, 1, 2, []string{"first"}})
		}}, nil},

		{"unread messages are deleted", steps{deleted}, []string{"waiting"}},
		{"they had expired", steps{deleted, waive(Waiver{350, "", orders, 5})}, nil},
		{"they expire only later", steps{deleted, waive(Waiver{450, "", orders, 5})}, []string{"waiting"}},
		{"older ones had expired", steps{deleted, waive(Waiver{350, "", orders, 4})}, []string{"waiting"}},
		{"a reset skips them", steps{deleted, waive(Waiver{350, "g", orders, 6})}, nil},
		{"another group is reset", steps{deleted, waive(Waiver{350, "other", orders, 6})}, []string{"waiting"}},
		{"another queue is reset", steps{deleted, waive(Waiver{350, "g", added, 6})}, []string{"waiting"}},

		{"an added queue is read from its end", steps{startsAtEnd}, []string{"new"}},
		{"a queue is never read", steps{neverPulled}, []string{"new"}},
		{"it holds nothing that the group takes", steps{neverPulled, func(h *History) { h.Orders[6].Tag = "other" }}, nil},

		{"a narrow member passes a wider one's message", steps{narrowPasses}, []string{"refund"}},
		{"neither filter covers the other", steps{narrowPasses, func(h *History) { h.Members[wide].Tags = []string{"refund"} }}, []string{"refund"}},
		{"the wider one takes everything", steps{narrowPasses, func(h *History) { h.Members[wide].Tags = nil }}, []string{"refund"}},
		{"it was listed only after the send", steps{narrowPasses, func(h *History) { h.Members[wide].Listed[0].End = 125 }}, nil},
		{"it had begun to leave", steps{narrowPasses, wideLeaves}, nil},
		{"it had been relieved", steps{narrowPasses, wideLeaves, func(h *History) {
			h.Members = append(h.Members, Member{Span{130, 190}, "g", "relief", []string{"refund"}, []Span{{131, 132}}, 189})
		}}, []string{"refund"}},
		{"its relief came late", steps{narrowPasses, wideLeaves, func(h *History) {
			h.Members = append(h.Members, Member{Span{130, 190}, "g", "relief", []string{"refund"}, []Span{{131, 142}}, 189})
		}}, nil},
		{"its connections may have broken", steps{narrowPasses, disconnect(Span{105, 110})}, nil},
		{"it was listed while they were breaking", steps{narrowPasses, disconnect(Span{95, 105})}, nil},
		{"it was listed again since", steps{narrowPasses, disconnect(Span{105, 110}), func(h *History) {
			h.Members[wide].Listed[1] = Span{111, 112}
		}}, []string{"refund"}},
		{"they broke only after the pass", steps{narrowPasses, disconnect(Span{160, 170})}, []string{"refund"}},
		{"they broke, but all members take the message", steps{withhold(beforeDeploy), disconnect(Span{15, 50})}, []string{"first"}},
		{"its subscription may have been in a lost tail", steps{narrowPasses, endanger(Hazard{Span{105, 110}, true})}, nil},
		{"the group comes back with a narrower filter", steps{deleted, func(h *History) { h.Members[successor].Tags = []string{"paid"} }}, nil},
		{"it was stopped with a narrower filter", steps{deleted, func(h *History) { h.Members[wide].Tags = []string{"paid"} }}, nil},

		{"a hazard costs the message", steps{startsAtEnd, endanger(Hazard{Span{350, 360}, false})}, nil},
		{"a hazard that spares sends does not", steps{startsAtEnd, endanger(Hazard{Span{350, 360}, true})}, []string{"new"}},
		{"the message lies past all that a hazard cost", steps{startsAtEnd, endanger(Hazard{Span{322, 325}, true})}, []string{"new"}},
		{"it takes the offset of one that a hazard cost", steps{startsAtEnd, endanger(Hazard{Span{322, 325}, true}), func(h *History) {
			h.Orders[7].Span = Span{320, 323}
		}}, nil},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			h := soundGroups()
			for _, spoil := range tt.spoil {
				spoil(h)
			}
			found := Check(h, []Replica{{}}).Violations
			if !slices.EqualFunc(found, tt.want, func(v Violation, key string) bool {
				return v.Kind == Skipped && strings.Contains(v.Detail, "{Key:"+key+" ")
			}) {
				t.Errorf("found %v, want %q skipped", found, tt.want)
			}
		})
	}
}

func TestVerdictCountsWhatGroupsAreOwed(t *testing.T) {
	// Only "refund" is owed because of a live member, against the filter of another.
	if v := Check(soundGroups(), []Replica{{}}); v.Owed != 4 || v.Contested != 1 {
		t.Errorf("got %+v, want 4 owed and 1 contested", v)
	}
}
