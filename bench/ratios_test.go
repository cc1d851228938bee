package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRatiosComeFromOneInvocationAndTheBestPeer(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "results.jsonl")
	r, err := openResults(path)
	if err != nil {
		t.Fatal(err)
	}
	add := func(k key, each ...figures) {
		for i, f := range each {
			if err := r.add(entry{key: k, Round: i + 1, Figures: f}); err != nil {
				t.Fatal(err)
			}
		}
	}
	add(key{"send", "leader", "java4"}, figures{rate: 10}, figures{rate: 10}, figures{rate: 10})
	add(key{"send", "leader", "java5"}, figures{rate: 20}, figures{rate: 25}, figures{rate: 50})
	add(key{"send", "leader", "dlnode"}, figures{rate: 100}, figures{rate: 50}, figures{rate: 125})
	add(key{"latency", "leader", "java4"}, figures{offered: 5, consumeP99: 3})
	add(key{"latency", "leader", "java5"}, figures{offered: 10, consumeP99: 8})
	add(key{"latency", "leader", "dlnode"}, figures{offered: 10, consumeP99: 2, seconds: 1})
	add(key{"reader", "without", "dlnode"}, figures{ackP99: 4})
	add(key{"reader", "with", "dlnode"}, figures{ackP99: 6, elections: 1})
	r.invocation = "later"
	add(key{"send", "leader", "dlnode"}, figures{rate: 1000})
	entries, err := readResults(path)
	if closeErr := r.file.Close(); err != nil || closeErr != nil {
		t.Fatal(err, closeErr)
	}

	var out strings.Builder
	printTables(&out, entries)
	for _, want := range []string{
		"| 100 (50 to 125) | java5 | 25 (20 to 50) | 2.5 (2 to 5) | at least 3 | **missed** |",
		"| 2 | java5 | 8 | 4 | at least 3 | met; only 1 of 3 rounds; a run of only 1.0 s |",
		"| 1.5 | at most 2 | **missed**; only 1 of 3 rounds; 1 elections |",
		"| leader | dlnode | 1 | 1000 |",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in\n%s", want, &out)
		}
	}

	if err := drawCharts(dir, entries); err != nil {
		t.Fatal(err)
	}
	svg, err := os.ReadFile(filepath.Join(dir, "ratios.svg"))
	if err != nil {
		t.Fatal(err)
	}
	var picture struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal(svg, &picture); err != nil || !strings.Contains(strings.Join(picture.Texts, "|"), "java5|2.5x; target 3x") {
		t.Errorf("the chart says %q; %v", picture.Texts, err)
	}
}
