package history

import (
	"maps"
	"slices"
	"testing"
)

var queue = Queue{"T", 0}

// A world is a history and its replicas, for a test to spoil.
type world struct {
	*History
	replicas []Replica
}

// sound returns a world without violations that has every sort of record. The
// queue holds a, b, the batch c and d, and e: the last three were in doubt.
func sound() *world {
	held := []Message{{"a", 1, 0, 100}, {"b", 2, 1, 200}, {"c", 3, 2, 300}, {"d", 4, 3, 400}, {"e", 5, 4, 500}}
	w := &world{History: &History{
		Outages: []Span{{100, 200}},
		Sends: []Send{
			{Span: Span{1, 2}, Queue: queue, Messages: []Message{held[0]}, Outcome: Acked},
			{Span: Span{3, 4}, Queue: queue, Messages: []Message{held[1]}, Outcome: Acked},
			{Span: Span{110, 120}, Queue: queue, Messages: []Message{{Key: "c", Digest: 3}, {Key: "d", Digest: 4}}, Outcome: Unknown},
			{Span: Span{5, 6}, Queue: queue, Messages: []Message{{Key: "e", Digest: 5}}, Outcome: Unknown},
			{Span: Span{7, 8}, Queue: queue, Messages: []Message{{Key: "dropped", Digest: 6}}, Outcome: Unknown},
			{Span: Span{9, 10}, Queue: queue, Messages: []Message{{Key: "refused", Digest: 7}}, Outcome: Refused},
		},
		Reads: []Read{
			{Span: Span{130, 140}, Queue: queue, From: 0, Messages: slices.Clone(held[:1])},
			{Span: Span{130, 210}, Queue: queue, From: 2, Messages: slices.Clone(held[2:3])},
		},
		Commits: []Commit{
			{Span: Span{1, 2}, Group: "g", Offset: 10, Outcome: Acked},
			{Span: Span{3, 4}, Group: "g", Offset: 20, Outcome: Acked},
			{Span: Span{7, 8}, Group: "g", Offset: 30, Outcome: Unknown},
			{Span: Span{9, 10}, Group: "h", Offset: 40, Outcome: Refused},
		},
		OffsetReads: []OffsetRead{{Span: Span{5, 6}, Group: "g", Offset: 20}},
		Creations: []Creation{
			{Span: Span{1, 2}, Topic: "made", Queues: 3, Outcome: Acked},
			{Span: Span{3, 4}, Topic: "maybe", Queues: 2, Outcome: Unknown},
			{Span: Span{5, 6}, Topic: "never", Queues: 1, Outcome: Refused},
		},
	}}
	for _, node := range []string{"n0", "n1", "n2"} {
		w.replicas = append(w.replicas, Replica{
			Node:    node,
			Queues:  map[Queue][]Message{queue: slices.Clone(held)},
			Offsets: map[string]int64{"g": 20},
			Topics:  map[string]int{"made": 3},
		})
	}
	return w
}

// everywhere spoils all replicas alike, so that they still agree.
func everywhere(spoil func(Replica)) func(*world) {
	return func(w *world) {
		for _, r := range w.replicas {
			spoil(r)
		}
	}
}

func appended(m Message) func(*world) {
	return everywhere(func(r Replica) { r.Queues[queue] = append(r.Queues[queue], m) })
}

func TestCheck(t *testing.T) {
	tests := []struct {
		name  string
		spoil func(*world)
		want  []Kind
	}{
		{"sound", func(*world) {}, nil},
		{"a send in doubt is stored late", appended(Message{"dropped", 6, 5, 600}), nil},
		{"a commit in doubt is stored", everywhere(func(r Replica) { r.Offsets["g"] = 30 }), nil},
		{"a topic in doubt exists", everywhere(func(r Replica) { r.Topics["maybe"] = 2 }), nil},

		{"an acked message is missing", func(w *world) { w.Sends[4].Outcome = Acked }, []Kind{Lost}},
		{"the last replica alone lacks it", func(w *world) {
			w.Sends[3] = Send{Span: Span{5, 150}, Queue: queue, Messages: []Message{{"e", 5, 4, 500}}, Outcome: Acked}
			w.replicas[2].Queues[queue] = w.replicas[2].Queues[queue][:4]
		}, []Kind{Lost, Diverged}},
		{"acked at another offset", func(w *world) { w.Sends[1].Messages[0].Offset = 4 }, []Kind{Moved}},
		{"acked at another position", func(w *world) { w.Sends[1].Messages[0].Pos++ }, []Kind{Moved}},
		{"a read message was replaced", func(w *world) { w.Reads[0].Messages[0].Key = "dropped" }, []Kind{Unread}},
		{"a read message was cut off", func(w *world) {
			w.Reads = append(w.Reads, Read{Queue: queue, From: 5, Messages: []Message{{"dropped", 6, 5, 600}}})
		}, []Kind{Unread}},
		{"a read was damaged", func(w *world) { w.Reads[0].Messages[0].Digest++ }, []Kind{Unread}},
		{"a stranger", appended(Message{"x", 9, 5, 600}), []Kind{Invented}},
		{"another body", everywhere(func(r Replica) { r.Queues[queue][1].Digest++ }), []Kind{Altered}},
		{"another queue", func(w *world) { w.Sends[1].Queue.ID++ }, []Kind{Altered}},
		{"a refused send appears", appended(Message{"refused", 7, 5, 600}), []Kind{Resurrected}},
		{"twice", appended(Message{"e", 5, 5, 600}), []Kind{Duplicated}},
		{"an offset is skipped", appended(Message{"dropped", 6, 6, 600}), []Kind{Gap}},
		{"an offset is shared", appended(Message{"dropped", 6, 4, 600}), []Kind{Gap}},
		{"a pull skips", func(w *world) { w.Reads[1].From = 1 }, []Kind{Gap}},
		{"a later send overtakes", func(w *world) { w.Sends[0].Span = Span{5, 6} }, []Kind{Reordered}},
		{"half a batch", func(w *world) {
			w.Sends[2].Messages = append(w.Sends[2].Messages, Message{Key: "f"})
		}, []Kind{TornBatch}},
		{"a batch is split", everywhere(func(r Replica) {
			r.Queues[queue][3], r.Queues[queue][4] = Message{"e", 5, 3, 400}, Message{"d", 4, 4, 500}
		}), []Kind{TornBatch}},
		{"one replica dropped a send in doubt", func(w *world) {
			w.replicas[1].Queues[queue] = w.replicas[1].Queues[queue][:4]
		}, []Kind{Diverged}},
		{"one replica kept a commit in doubt", func(w *world) { w.replicas[1].Offsets["g"] = 30 }, []Kind{Diverged}},
		{"one replica kept a topic in doubt", func(w *world) { w.replicas[1].Topics["maybe"] = 2 }, []Kind{Diverged}},
		{"a send acked in an outage", func(w *world) { w.Sends[1].Span = Span{101, 102} }, []Kind{NoMajority}},
		{"a commit acked in an outage", func(w *world) { w.Commits[1].Span, w.OffsetReads = Span{101, 102}, nil }, []Kind{NoMajority}},
		{"a topic acked in an outage", func(w *world) { w.Creations[0].Span = Span{101, 102} }, []Kind{NoMajority}},
		{"read before it could be committed", func(w *world) { w.Reads[1].End = 150 }, []Kind{NoMajority}},
		{"an offset went back", everywhere(func(r Replica) { r.Offsets["g"] = 10 }), []Kind{WrongOffset}},
		{"an offset vanished", everywhere(func(r Replica) { delete(r.Offsets, "g") }), []Kind{WrongOffset}},
		{"a refused offset appears", everywhere(func(r Replica) { r.Offsets["h"] = 40 }), []Kind{WrongOffset}},
		{"a stale offset was served", func(w *world) { w.OffsetReads[0].Offset = 10 }, []Kind{WrongOffset}},
		{"an offset was served before its commit", func(w *world) { w.OffsetReads[0].Offset = 30 }, []Kind{WrongOffset}},
		{"a topic vanished", everywhere(func(r Replica) { delete(r.Topics, "made") }), []Kind{WrongTopic}},
		{"a topic shrank", everywhere(func(r Replica) { r.Topics["made"] = 1 }), []Kind{WrongTopic}},
		{"a refused topic appears", everywhere(func(r Replica) { r.Topics["never"] = 1 }), []Kind{WrongTopic}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			w := sound()
			tt.spoil(w)
			found := Check(w.History, w.replicas)
			kinds := map[Kind]bool{}
			for _, v := range found {
				kinds[v.Kind] = true
			}
			if !slices.Equal(slices.Sorted(maps.Keys(kinds)), slices.Sorted(slices.Values(tt.want))) {
				t.Errorf("found %v, want the kinds %q", found, tt.want)
			}
		})
	}
}
