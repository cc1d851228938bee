package filter

import (
	"strings"
	"testing"
)

// properties turns "a=1 b=2" into a record's form.
func properties(pairs string) string {
	return strings.NewReplacer("=", "\x01", " ", "\x02", "~", " ").Replace(pairs)
}

// verdict tells apart the three ways in which an expression can fail to be true.
func verdict(t *testing.T, expr, pairs string) string {
	t.Helper()
	for _, probe := range []struct{ form, means string }{{"(#)", "true"}, {"NOT (#)", "false"}, {"(#) OR TRUE", "unknown"}} {
		s, err := CompileSQL(strings.Replace(probe.form, "#", expr, 1))
		if err != nil {
			t.Fatalf("%s: %v", expr, err)
		}
		if s.Matcher()(properties(pairs)) {
			return probe.means
		}
	}
	return "error"
}

func TestSQLVerdicts(t *testing.T) {
	const message = "a=3 b=10 f=2.5 s=it's yes=TRUE big=3000000000 padded=~4d~ nan=NaN empty= twice=1 twice=2"
	for want, expressions := range map[string][]string{
		"true": {
			"a = 3", "3 = a", "a = 3.0", "a <> 4", "a < b", "a > -1", "+a >= 3", "f > 2.", "f < .3e1", "big > 2999999999L", "padded = 4.0",
			"s = 'it''s'", "yes = true", "s = FALSE", "a between 1 And 3", "a NOT BETWEEN 4 AND 9", "a IN ('1', '3')", "s NOT IN ('x')",
			"none IS NULL", "empty IS NULL", "a IS NOT NULL", "none = other", "twice = 2", "nan > 1e300", "-0.0 < 0.0",
			"s CONTAINS 't'", "s STARTSWITH 'it'", "s ENDSWITH '''s'", "s NOT CONTAINS 'z'",
			"a = 3 OR s > 1", "none > 1 OR a = 3", "a = 3 OR a = 4 AND a = 5", "a > 1 = TRUE", "NOT a = TRUE",
			"a /* note */ = -- note\n 3", "--3 = a",
		},
		"false": {
			"a = '3.0'", "A IS NOT NULL", "a = none", "yes", "a = 4 AND s > 1", "none > 1 AND a = 4", "1 = TRUE",
			"none CONTAINS 'x'", "none NOT CONTAINS 'x'", "s CONTAINS ''", "s NOT ENDSWITH ''", "12 STARTSWITH '1'",
		},
		"unknown": {"none = 1", "none <> 1", "none > a", "none", "none IN ('x')", "none NOT IN ('x')", "none NOT BETWEEN 1 AND 2", "-a < 0", "NULL", "none > 1 AND a = 3"},
		"error":   {"s > 1", "f > 2", "big > 1", "padded = 4", "s < a", "TRUE = yes", "s > 1 OR a = 3", "none > 1 AND s > 1"},
	} {
		for _, expr := range expressions {
			if got := verdict(t, expr, message); got != want {
				t.Errorf("%s is %s, want %s", expr, got, want)
			}
		}
	}
}

func TestSQLRefusals(t *testing.T) {
	for expr, want := range map[string]string{
		"":                        "want a property",
		"a != 1":                  `byte 2: cannot read "!= 1"`,
		"a LIKE 'x%'":             `byte 2, at "LIKE 'x%'": want AND, OR or the end`,
		"a + 1 > 2":               "want AND, OR or the end",
		"a = 'open":               "cannot read",
		"a = 1 /* open":           "cannot read",
		"(a = 1":                  "want )",
		"a = 007":                 "want AND, OR or the end",
		"a = NULL":                "use IS NULL",
		"a > 'x'":                 "have an order",
		"a > TRUE":                "have an order",
		"a > 1 > 2":               "have an order",
		"TRUE = 1":                "cannot be compared",
		"a BETWEEN 2 AND 1":       "lower bound first",
		"1 IN ('1')":              "wants a property",
		"a IN (1)":                "single quotes",
		"a NOT NULL":              "want BETWEEN",
		"1 AND a = 1":             "want a condition",
		"'a'":                     "want a condition",
		"a > 9223372036854775808": "too large",
		"a > 1e999":               "too large",

		strings.Repeat("(", maxExpression):                 "nested too deeply",
		strings.Repeat("NOT ", maxNesting+1) + "a":         "nested too deeply",
		"a" + strings.Repeat(" IS NULL", maxNesting+1):     "nested too deeply",
		"a = '" + strings.Repeat("x", maxExpression) + "'": "want at most 32768",
	} {
		if _, err := CompileSQL(expr); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", expr, err, want)
		}
	}
}

func TestSQLAtItsLimits(t *testing.T) {
	// If BETWEEN evaluated its subject for each bound, the last would never end.
	for _, expr := range []string{
		strings.Repeat("a = 0 OR ", maxExpression/9-1) + "a = 1",
		strings.Repeat("(", maxNesting) + "a" + strings.Repeat(")", maxNesting) + " = 1",
		strings.Repeat("-(", 45) + "a" + strings.Repeat(") BETWEEN 1 AND 2", 45) + " OR a = 1",
	} {
		if s, err := CompileSQL(expr); err != nil || !s.Matcher()(properties("a=1")) {
			t.Errorf("%.40q does not match: %v", expr, err)
		}
	}
}

func TestMatcherForgetsEachMessage(t *testing.T) {
	s, _ := CompileSQL("a = 1")
	if matches := s.Matcher(); !matches(properties("a=1")) || matches(properties("b=1")) {
		t.Error("want the first message only")
	}
}

func BenchmarkCompileLongestSQL(b *testing.B) {
	expr := strings.Repeat("--1=a OR ", maxExpression/9-1) + "a = 1"
	for b.Loop() {
		if _, err := CompileSQL(expr); err != nil {
			b.Fatal(err)
		}
	}
}

func FuzzSQL(f *testing.F) {
	f.Add("a BETWEEN 1 AND 2.5e3 OR NOT (b IN ('x', 'it''s')) AND c IS NOT NULL", "a\x012\x02c\x01x")
	f.Add("-a <> +3L /* */ AND s NOT STARTSWITH 'x' -- \n", "a\x010x1p3d")
	f.Fuzz(func(t *testing.T, expr, message string) {
		s, err := CompileSQL(expr)
		if err != nil {
			return
		}
		matched := s.Matcher()(message)
		if opposite, err := CompileSQL("NOT (" + expr + ")"); err == nil && matched && opposite.Matcher()(message) {
			t.Errorf("%q and its opposite both match %q", expr, message)
		}
	})
}
