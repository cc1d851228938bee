// Package filter parses the expressions that consumers subscribe with, and compares them.
package filter

import (
	"cmp"
	"slices"

	"dlnode/internal/base/record"
)

// A Spec is a filter as a consumer wrote it. It is a stored format.
type Spec struct {
	SQL        bool   `json:"sql,omitempty"` // or else a list of tags
	Expression string `json:"expression"`
}

func (s Spec) String() string { return cmp.Or(s.Expression, "*") }

// A Filter is a compiled Spec. The zero value takes every message.
type Filter struct {
	Spec
	// Tags are those that it takes, sorted. They are nil for SQL, and if it takes all.
	Tags []string
	sql  *SQL
}

// Compile parses an expression of either kind.
func Compile(s Spec) (f Filter, err error) {
	if f.Spec = s; s.SQL {
		f.sql, err = CompileSQL(s.Expression)
	} else {
		f.Tags, err = Tags(s.Expression)
	}
	return f, err
}

// TakesAll reports whether f is "*".
func (f Filter) TakesAll() bool { return f.sql == nil && f.Tags == nil }

// Covers reports whether f is known to take every message that g takes. An SQL
// condition is known to cover only itself.
func (f Filter) Covers(g Filter) bool {
	switch {
	case f.TakesAll():
		return true
	case f.SQL || g.SQL:
		return f.Spec == g.Spec
	}
	return g.Tags != nil && !slices.ContainsFunc(g.Tags, func(tag string) bool { return !f.hasTag(tag) })
}

// Same reports whether f and g are known to take the same messages.
func (f Filter) Same(g Filter) bool { return f.Spec == g.Spec || f.Covers(g) && g.Covers(f) }

func (f Filter) hasTag(tag string) bool {
	_, found := slices.BinarySearch(f.Tags, tag)
	return found
}

// Matcher returns a function that judges a message by its properties. One goroutine at a time may call it.
func (f Filter) Matcher() func(properties string) bool {
	if f.sql != nil {
		return f.sql.Matcher()
	}
	return func(properties string) bool { return f.Tags == nil || f.hasTag(record.Property(properties, "TAGS")) }
}
