package filter

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A twin is a random condition, as text and as a function that was built beside
// the text, with no parser. The function panics where evaluation is an error.
type twin struct {
	text string
	// binds is 0 for an OR, 1 for an AND, 2 for a comparison and 3 for what needs no parentheses.
	binds int
	eval  func(message map[string]string) logic
}

// In this order, AND is the minimum and OR the maximum.
type logic int

const (
	isFalse logic = iota
	isUnknown
	isTrue
)

func logicOf(b bool) logic { return map[bool]logic{true: isTrue}[b] }

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func (t twin) within(binds int) string {
	if t.binds < binds {
		return "(" + t.text + ")"
	}
	return t.text
}

func negation(t twin) twin {
	return twin{"not " + t.within(3), 3, func(m map[string]string) logic { return isTrue - t.eval(m) }}
}

func randomTwin(r *rand.Rand, depth int) twin {
	if depth == 0 || r.IntN(5) == 0 {
		return randomTest(r)
	}
	a, b := randomTwin(r, depth-1), randomTwin(r, depth-1)
	switch r.IntN(5) {
	case 0:
		return negation(a)
	case 1, 2:
		return twin{a.within(1) + " AND " + b.within(1), 1, func(m map[string]string) logic {
			if a.eval(m) == isFalse {
				return isFalse
			}
			return min(a.eval(m), b.eval(m))
		}}
	}
	return twin{a.text + " OR " + b.text, 0, func(m map[string]string) logic {
		if a.eval(m) == isTrue {
			return isTrue
		}
		return max(a.eval(m), b.eval(m))
	}}
}

var twinValues = []string{"", "", "0", "1", "2", "-1", "7", "1.5", "3000000000", "x", "xy", "true"}

// readLike reads a property as the kind of number that a literal is.
func readLike(property, literal string) (n float64) {
	n, err := strconv.ParseFloat(property, 64)
	if !strings.Contains(literal, ".") && (strings.Contains(property, ".") || len(literal) < 10 && len(property) >= 10) || err != nil {
		panic("not such a number")
	}
	return n
}

func randomTest(r *rand.Rand) twin {
	name, number, word := pick(r, "a", "b", "c"), pick(r, "0", "1", "2", "-1", "1.5", "2.0", "3000000000"), pick(r, twinValues[2:]...)
	n, _ := strconv.ParseFloat(number, 64)
	test := func(text string, absent logic, holds func(v string) bool) twin {
		return twin{text, 2, func(m map[string]string) logic {
			if m[name] == "" {
				return absent
			}
			return logicOf(holds(m[name]))
		}}
	}
	numeric := func(text string, holds func(v float64) bool) twin {
		return test(text, isUnknown, func(v string) bool { return holds(readLike(v, number)) })
	}
	return pick(r,
		numeric(name+" = "+number, func(v float64) bool { return v == n }),
		numeric(name+"<>"+number, func(v float64) bool { return v != n }),
		numeric(name+" < "+number, func(v float64) bool { return v < n }),
		numeric(name+"<="+number, func(v float64) bool { return v <= n }),
		numeric(number+" > "+name, func(v float64) bool { return v < n }),
		numeric(name+" >= "+number, func(v float64) bool { return v >= n }),
		test(name+" BETWEEN 1 AND 2", isUnknown, func(v string) bool { return readLike(v, "1") >= 1 && readLike(v, "1") <= 2 }),
		test(name+" NOT BETWEEN 0.5 AND 1.5", isUnknown, func(v string) bool { return readLike(v, ".") < 0.5 || readLike(v, ".") > 1.5 }),
		test(name+" = '"+word+"'", isUnknown, func(v string) bool { return v == word }),
		test(name+" = TRUE", isUnknown, func(v string) bool { return v == "true" }),
		test(name+" IN ('x', '"+word+"')", isUnknown, func(v string) bool { return slices.Contains([]string{"x", word}, v) }),
		test(name+" NOT IN ('"+word+"')", isUnknown, func(v string) bool { return v != word }),
		test(name+" IS NULL", isTrue, func(string) bool { return false }),
		test(name+" IS NOT NULL", isFalse, func(string) bool { return true }),
		test(name+" CONTAINS '"+word+"'", isFalse, func(v string) bool { return strings.Contains(v, word) }),
		test(name+" NOT STARTSWITH '"+word+"'", isFalse, func(v string) bool { return !strings.HasPrefix(v, word) }),
		test(name+" ENDSWITH '"+word+"'", isFalse, func(v string) bool { return strings.HasSuffix(v, word) }),
	)
}

func (t twin) verdict(message map[string]string) (v string) {
	defer func() {
		if recover() != nil {
			v = "error"
		}
	}()
	return []string{"false", "unknown", "true"}[t.eval(message)]
}

func TestSQLAgreesWithItsTwin(t *testing.T) {
	r, seen := rand.New(rand.NewPCG(1, 2)), map[string]int{}
	for range 2000 {
		tw := randomTwin(r, 3)
		m := map[string]string{"a": pick(r, twinValues...), "b": pick(r, twinValues...), "c": pick(r, twinValues...)}
		pairs := fmt.Sprintf("a=%s b=%s c=%s", m["a"], m["b"], m["c"])
		got, want := verdict(t, tw.text, pairs), tw.verdict(m)
		if seen[want]++; got != want {
			t.Fatalf("%s, of %s: got %s, want %s", tw.text, pairs, got, want)
		}
	}
	if len(seen) != 4 {
		t.Errorf("the cases had only these verdicts: %v", seen)
	}
}
