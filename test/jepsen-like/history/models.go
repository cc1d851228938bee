package history

import (
	"cmp"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// searchLimit bounds the search for one linearization. To run out counts as a violation.
const searchLimit = time.Minute

// A step is one operation on a register or a lock: it needs a state, and leaves one.
type step struct{ needs, leaves int64 }

// anything is a step's indifference, and the state that a Hazard leaves.
const anything = -2

var model = porcupine.Model{
	Init: func() any { return int64(Unset) },
	Step: func(state, input, _ any) (bool, any) {
		s, now := input.(step), state.(int64)
		return s.needs == anything || now == anything || now == s.needs, s.leaves
	},
}

func operation(s Span, needs, leaves int64) porcupine.Operation {
	return porcupine.Operation{Input: step{needs, leaves}, Call: int64(s.Begin), Return: int64(s.End)}
}

func linearizable(ops []porcupine.Operation) bool {
	return porcupine.CheckOperationsTimeout(model, ops, searchLimit) == porcupine.Ok
}

// checkRegisters requires that each offset, topic and group behaved as one
// variable, whose last value r holds.
func (c *checker) checkRegisters(r Replica) {
	registers := map[string][]Access{}
	for _, a := range c.Accesses {
		registers[a.Register] = append(registers[a.Register], a)
	}
	for name, accesses := range registers {
		accesses = append(accesses, Access{Span: Span{Never - 1, Never - 1}, Node: r.Node, Value: r.Registers[name]})
		seen := map[int64]bool{}
		for _, a := range accesses {
			seen[a.Value] = seen[a.Value] || a.Outcome == ""
		}
		var ops []porcupine.Operation
		for _, a := range accesses {
			switch {
			case a.Outcome == "":
				ops = append(ops, operation(a.Span, a.Value, a.Value))
			case a.Outcome == Acked:
				ops = append(ops, operation(a.Span, anything, a.Value))
			case a.Outcome == Unknown && seen[a.Value]: // one that nobody saw may as well come last
				ops = append(ops, operation(Span{a.Begin, Never}, anything, a.Value))
			}
		}
		for _, h := range c.Hazards {
			if slices.ContainsFunc(accesses, func(a Access) bool { return a.Outcome != "" && h.exposes(a.Span) }) {
				ops = append(ops, operation(Span{h.Begin, h.End + horizon}, anything, anything))
			}
		}
		if !linearizable(ops) {
			slices.SortFunc(accesses, func(a, b Access) int { return cmp.Compare(a.Begin, b.Begin) })
			c.report(WentBack, "%s: %+v", name, accesses)
		}
	}
}

// lockLife is how long a stock client trusts a lock.
const lockLife = 30 * time.Second

// checkLocks requires that each lock behaved as a mutex.
func (c *checker) checkLocks() {
	locks := map[string][]Hold{}
	for _, h := range c.Holds {
		if !c.exposed(h.Granted) {
			locks[h.Lock] = append(locks[h.Lock], h)
		}
	}
	for name, holds := range locks {
		var ops []porcupine.Operation
		for i, h := range holds {
			released := Span{max(min(h.Released.Begin, h.Granted.Begin+lockLife), h.Granted.End), h.Released.End}
			ops = append(ops, operation(h.Granted, Unset, int64(i)), operation(released, int64(i), Unset))
		}
		if !linearizable(ops) {
			c.report(TwoHolders, "%s: %+v", name, holds)
		}
	}
}
