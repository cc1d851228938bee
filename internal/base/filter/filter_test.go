package filter

import (
	"slices"
	"strings"
	"testing"
)

func TestTags(t *testing.T) {
	for expr, want := range map[string][]string{
		"":               nil,
		"*":              nil,
		"a":              {"a"},
		" b ||a||\tb|| ": {"a", "b"},
		"a|b":            {"a|b"},
		"two words || *": {"*", "two words"},
		"标签\u3000 || 🚀":  {"标签\u3000", "🚀"},
	} {
		if got, err := Tags(expr); err != nil || !slices.Equal(got, want) {
			t.Errorf("Tags(%q) = %q, %v; want %q", expr, got, err, want)
		}
	}
	for _, expr := range []string{"||", " ", strings.Repeat("a", maxExpression+1)} {
		if got, err := Tags(expr); err == nil {
			t.Errorf("Tags(%.20q) = %.20q, want an error", expr, got)
		}
	}
}

func FuzzTags(f *testing.F) {
	f.Add("a || b|||c")
	f.Fuzz(func(t *testing.T, expr string) {
		tags, err := Tags(expr)
		if err == nil && tags == nil && expr != "" && expr != "*" {
			t.Fatal("selects every message")
		}
		for _, tag := range tags {
			if tag == "" || tag[0] == ' ' || strings.Contains(tag, "||") || !strings.Contains(expr, tag) {
				t.Fatalf("yields the tag %q", tag)
			}
		}
	})
}
