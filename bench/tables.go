package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// columns are the figures that a part's table shows, if it has them.
var columns = []string{offered, rate, throughput, waited, ackP50, ackP99, consumeP50, consumeP99, consumeP999, readRate, memory, serverCPU, generatorCPU, jitShare, elections}

// printTables writes Markdown: each part's runs, the settings, and the ratios.
func printTables(w io.Writer, entries []entry) {
	all := latest(entries)
	for _, part := range comparisonParts {
		printPart(w, part, ofPart(all, part))
	}
	fmt.Fprint(w, "\n### Settings\n\n")
	printHead(w, "system", "settings")
	for _, rs := range ofPart(all, "") {
		printRow(w, rs[0].System, strings.Join(rs[0].Settings, "; "))
	}
	judged := verdicts(entries)
	fmt.Fprint(w, "\n### Ratios\n\n")
	printHead(w, "measure", "unit", "dlnode", "against", "its figure", "ratio", "target", "")
	for _, v := range judged {
		target := "at least "
		if v.atMost {
			target = "at most "
		}
		printRow(w, v.label, v.figure, v.our.series(v.figure).brief(), v.their[0].System, v.their.series(v.figure).brief(),
			v.ratios.brief(), target+number(v.target), v.String())
	}
	if missing := len(goals) - len(judged); missing > 0 {
		fmt.Fprintf(w, "\n%d of the %d ratios have not been measured.\n", missing, len(goals))
	}
}

func printPart(w io.Writer, part string, all []runs) {
	if len(all) == 0 {
		return
	}
	shown := slices.DeleteFunc(slices.Clone(columns), func(figure string) bool { return len(slices.Concat(all...).series(figure)) == 0 })
	fmt.Fprintf(w, "\n### %s\n\n", part)
	printHead(w, slices.Concat([]string{"case", "system", "runs"}, shown)...)
	for _, rs := range byCase(all) {
		count := fmt.Sprint(len(rs))
		if slices.ContainsFunc(rs, func(e entry) bool { return e.Failure != "" }) {
			count += ", some failed"
		}
		if s := rs.series(seconds); len(s) > 0 {
			count += fmt.Sprintf(" of %.0f s", slices.Min(s))
		}
		cells := []string{rs[0].Case, rs[0].System, count}
		for _, figure := range shown {
			cells = append(cells, rs.series(figure).brief())
		}
		printRow(w, cells...)
	}
}

// byCase brings the systems of one case together.
func byCase(all []runs) []runs {
	first := func(a runs) int { return slices.IndexFunc(all, func(b runs) bool { return a[0].Case == b[0].Case }) }
	return slices.SortedStableFunc(slices.Values(all), func(a, b runs) int { return first(a) - first(b) })
}

func printHead(w io.Writer, names ...string) {
	printRow(w, names...)
	fmt.Fprintln(w, strings.Repeat("|---", len(names))+"|")
}

func printRow(w io.Writer, cells ...string) { fmt.Fprintln(w, "|", strings.Join(cells, " | "), "|") }
