package broker

import (
	"strconv"
	"time"

	"dlnode/store"
)

// A new leader does not know when a lock was last renewed, so on its own it would let
// none lapse while leaders keep changing. When another client asks for such a lock, the
// log gets a mark, which the next renewal must remove before it is answered. While a mark
// stands, the last renewal was before any replica first saw it, and each can count from then.

// contestedTable has the marks, by the keys of locksTable. A value only tells one mark from the next.
const contestedTable = "contestedLocks"

type sighting struct {
	mark  string
	since time.Time
}

// watchContests notes when this replica first saw each mark.
func (k *lockKeeper) watchContests() {
	seen := map[string]sighting{}
	for key, mark := range k.b.store.MetaTable(contestedTable) {
		if seen[key] = k.contests[key]; seen[key].mark != mark {
			seen[key] = sighting{mark, time.Now()}
		}
	}
	k.contests = seen
}

// inherit returns a lock of the log's as a new leader holds it.
func (k *lockKeeper) inherit(key, holder string) heldLock {
	if s, ok := k.contests[key]; ok {
		return heldLock{holder: holder, renewed: s.since, contested: true}
	}
	return heldLock{holder: holder, renewed: time.Now()}
}

// contest marks a lock, unless this leader has seen it renewed.
func (k *lockKeeper) contest(q queueOfGroup, l heldLock) {
	if l.via == nil && !l.contested {
		l.contested = true
		k.set(q, l)
		k.changes = append(k.changes, store.MetaChange{Table: contestedTable, Key: q.key(), Value: strconv.FormatInt(k.b.store.Status().MaxPos, 10)})
	}
}

// unmark must come before any other change to a lock, lest the mark outlast it.
func (k *lockKeeper) unmark(q queueOfGroup) {
	if k.held[q.group][queue{q.topic, q.id}].contested {
		k.changes = append(k.changes, store.MetaChange{Table: contestedTable, Key: q.key(), Delete: true})
	}
}
