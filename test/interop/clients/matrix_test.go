package clients_test

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"dlnode/test/java"
)

var update = flag.Bool("update", false, "rewrite the matrix in test/interop/README.md")

func matrix() string {
	var page strings.Builder
	fmt.Fprintf(&page, "| scenario | shows | Java %s | Java %s | Java %s | Go | C++ | Java broker |\n|%s\n",
		java.V4.Client(), java.V5.Client(), java.V55.Client(), strings.Repeat("---|", 3+len(libraries)))
	for _, s := range scenarios {
		fmt.Fprintf(&page, "| `%s` | %s |", s.name, s.shows)
		passes, judge := "same", cmp.Or(s.judge.Server(), "the client's")
		if s.unjudged {
			passes, judge = "passes", "none"
		}
		for _, lib := range libraries {
			var notes []string
			for i, e := range exceptions {
				if e.covers(s, lib) {
					notes = append(notes, fmt.Sprintf("%s (%d)", e.verdict, i+1))
				}
			}
			fmt.Fprintf(&page, " %s |", cmp.Or(strings.Join(notes, ", "), passes))
		}
		fmt.Fprintf(&page, " %s |\n", judge)
	}
	page.WriteString("\n")
	for i, e := range exceptions {
		fmt.Fprintf(&page, "%d. %s\n", i+1, e.reason)
	}
	return page.String()
}

func TestMatrixIsDocumented(t *testing.T) {
	const path, begin, end = "../README.md", "<!-- matrix -->\n", "<!-- end of matrix -->"
	for _, e := range exceptions {
		for _, name := range e.scenarios {
			if !slices.ContainsFunc(scenarios, func(s scenario) bool { return s.name == name }) {
				t.Errorf("an exception names the scenario %s, and there is none", name)
			}
		}
	}
	page, err := os.ReadFile(path)
	check(t, err)
	before, rest, begins := strings.Cut(string(page), begin)
	documented, after, ends := strings.Cut(rest, end)
	switch {
	case !begins || !ends:
		t.Errorf("%s has no matrix", path)
	case *update:
		check(t, os.WriteFile(path, []byte(before+begin+matrix()+end+after), 0o644))
	case documented != matrix():
		t.Errorf("%s disagrees with the suite; run this test with -update to get:\n%s", path, matrix())
	}
}
