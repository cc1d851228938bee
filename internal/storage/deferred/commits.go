package deferred

import (
	"slices"

	"dlnode/internal/base/wire"
)

// javaCommits are the transactions that the Java broker has delivered, and may yet check.
//
// Its checker goes by op records alone, which 5.x writes seconds after the commit, and
// never if it stops first. The checker also acts on what it read a second before. Either
// way it stores the half again, after the commit, and that copy must not count as open.
type javaCommits struct {
	// The lists are apart so that a busy broker's later commits do not push out those that a stop has left without an op.
	withoutOp, withOp []commit
	limit             int // of each
}

type commit struct {
	offset   int64 // of the half's latest copy, or -1 if the log lacks it
	identity uint64
}

func (cs *javaCommits) push(list []commit, c commit) []commit {
	return append(list[max(0, len(list)+1-cs.limit):], c)
}

func (cs *javaCommits) add(c commit) {
	if c.offset < 0 {
		cs.withOp = cs.push(cs.withOp, c) // its op could not be told from another's
	} else {
		cs.withoutOp = cs.push(cs.withoutOp, c)
	}
}

// noteOp takes an offset that an op record lists.
func (cs *javaCommits) noteOp(offset int64) {
	if i := slices.IndexFunc(cs.withoutOp, func(c commit) bool { return c.offset == offset }); i >= 0 {
		cs.withOp = cs.push(cs.withOp, cs.withoutOp[i])
		cs.withoutOp = slices.Delete(cs.withoutOp, i, i+1)
	}
}

// follow reports whether a copy is of a half that was committed. Java then wants an op for the copy.
func (cs *javaCommits) follow(copied commit) bool {
	for _, list := range []*[]commit{&cs.withoutOp, &cs.withOp} {
		if i := slices.IndexFunc(*list, func(c commit) bool { return c.identity == copied.identity }); i >= 0 {
			*list = slices.Delete(*list, i, i+1)
			cs.add(copied)
			return true
		}
	}
	return false
}

func (cs *javaCommits) encode(b []byte) []byte {
	for _, list := range [][]commit{cs.withoutOp, cs.withOp} {
		b = wire.AppendInt(b, int64(len(list)))
		for _, c := range list {
			b = wire.AppendUint(wire.AppendInt(b, c.offset+1), c.identity)
		}
	}
	return b
}

func (cs *javaCommits) decode(r *wire.Reader) {
	for _, list := range []*[]commit{&cs.withoutOp, &cs.withOp} {
		for range r.Count() {
			*list = append(*list, commit{offset: r.Int() - 1, identity: r.Uint()})
		}
	}
}
