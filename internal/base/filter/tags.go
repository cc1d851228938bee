package filter

import (
	"fmt"
	"slices"
	"strings"
)

// maxExpression is in bytes. An expression comes with every pull, and every
// message scanned is compared with its tags.
const maxExpression = 32 << 10

// javaTrim leaves Unicode spaces alone.
func javaTrim(s string) string { return strings.TrimFunc(s, func(r rune) bool { return r <= ' ' }) }

// Tags returns the tags that an expression such as "paid || shipped" selects,
// sorted and without repeats, or nil if it selects every message. They are
// substrings of expr.
func Tags(expr string) ([]string, error) {
	if len(expr) > maxExpression {
		return nil, fmt.Errorf("tag expression of %d bytes: want at most %d", len(expr), maxExpression)
	}
	if expr == "" || expr == "*" {
		return nil, nil
	}
	var tags []string
	for tag := range strings.SplitSeq(expr, "||") {
		if tag = javaTrim(tag); tag != "" {
			tags = append(tags, tag)
		}
	}
	if tags == nil {
		return nil, fmt.Errorf("tag expression %.40q names no tag", expr)
	}
	slices.Sort(tags)
	return slices.Compact(tags), nil
}
