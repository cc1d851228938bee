package timeline

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/testutil"
	"dlnode/test/jepsen-like/history"
)

func TestPageShowsARoundAndKeepsTextAsText(t *testing.T) {
	second := history.Span{Begin: time.Second, End: 2 * time.Second}
	var p Page
	p.Add("first", &history.History{
		Faults: []history.Fault{{Span: second, Kind: "kill", Detail: "n1", Healed: 1500 * time.Millisecond}},
		Reigns: []history.Reign{{Span: second, Node: "n2", Term: 7}},
		Sends:  []history.Send{{Span: second, Outcome: history.Acked}, {Span: second, Outcome: history.Unknown}},
	}, history.Verdict{Violations: []history.Violation{{Kind: history.Lost, Detail: "<script>"}}})
	path := filepath.Join(t.TempDir(), "timeline.html")
	testutil.Must(t, p.Write(path))
	page, err := os.ReadFile(path)
	testutil.Must(t, err)
	for _, want := range []string{
		"1 with violations", "&lt;script&gt;", "1.00 s, kill: n1", `class="fault " width="24"`, "n2, term 7",
		"8 sends/s", `class="acked" x="96" y="35"`, `class="median" d="M102 14h1"`,
	} {
		if !strings.Contains(string(page), want) {
			t.Errorf("the page lacks %s", want)
		}
	}
}
