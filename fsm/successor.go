package fsm

import (
	"cmp"
	"maps"
	"slices"

	"dlnode/cq"
	"dlnode/internal/base/record"
)

// QueuesAt returns the next offset of each queue at a segment boundary. It may be called before Start.
func (f *FSM) QueuesAt(pos int64) (map[cq.ID]int64, error) {
	base, err := f.readBase(pos)
	if err != nil {
		return nil, err
	}
	next := map[cq.ID]int64{}
	for _, end := range base.ends {
		next[end.id] = end.offset
	}
	return next, nil
}

// Successor returns a base state for another log, which starts at pos with these
// next offsets and the current metadata. It may be called before Start.
func (f *FSM) Successor(pos int64, mark []byte, next map[cq.ID]int64) []byte {
	f.applyMu.Lock()
	defer f.applyMu.Unlock()
	s := f.capture(pos)
	s.storeTime, s.mark, s.ends = 0, mark, sortedEnds(next)
	return s.encode()
}

// OverlayDelivery lays the progress that a delayed message's copy stands for over the metadata. It ignores other records.
func (f *FSM) OverlayDelivery(r record.Record) { f.noteDelivery(r) }

func sortedEnds(next map[cq.ID]int64) (ends []queueEnd) {
	for _, id := range slices.SortedFunc(maps.Keys(next), func(a, b cq.ID) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Queue, b.Queue))
	}) {
		ends = append(ends, queueEnd{id, next[id]})
	}
	return ends
}
