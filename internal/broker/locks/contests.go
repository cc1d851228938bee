package locks

import (
	"strconv"
	"time"

	"dlnode/internal/base/schema"
	"dlnode/store"
)

// A new leader does not know when a lock was last renewed, so on its own it would let none lapse
// while leaders keep changing. When another client asks for such a lock, the log therefore lists
// it as contested, and the next renewal must take it off that list before it is answered. While it
// is listed, the last renewal was before any replica first saw it there, and each can count from then.

// contestedTable is that list, by the keys of locksTable. A value only tells one contest from the next.
const contestedTable = "contestedLocks"

type sighting struct {
	contest string
	since   time.Time
}

// watchContests notes when this replica first saw each contest.
func (k *Keeper) watchContests() {
	seen := map[string]sighting{}
	for key, contest := range k.opts.Store.MetaTable(contestedTable) {
		if seen[key] = k.contests[key]; seen[key].contest != contest {
			seen[key] = sighting{contest, time.Now()}
		}
	}
	k.contests = seen
}

// inherit returns a lock of the log's as a new leader holds it.
func (k *Keeper) inherit(key, holder string) lock {
	if s, ok := k.contests[key]; ok {
		return lock{holder: holder, renewed: s.since, contested: true}
	}
	return lock{holder: holder, renewed: time.Now()}
}

// contest lists a lock as contested, unless this leader has seen it renewed.
func (k *Keeper) contest(q schema.GroupQueue, l lock) {
	if l.via == nil && !l.contested {
		l.contested = true
		k.set(q, l)
		k.changes = append(k.changes, store.MetaChange{Table: contestedTable, Key: q.Key(), Value: strconv.FormatInt(k.opts.Store.Status().MaxPos, 10)})
	}
}

// endContest must come before any other change to a lock, or the contest would outlast the change.
func (k *Keeper) endContest(q schema.GroupQueue) {
	if k.locks[q.Group][q.Queue()].contested {
		k.changes = append(k.changes, store.MetaChange{Table: contestedTable, Key: q.Key(), Delete: true})
	}
}
