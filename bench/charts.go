package main

import (
	"errors"
	"fmt"
	"html"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	chartWidth = 860.0
	ourColour  = "#1f6fb2"
	peerColour = "#9aa3ab"
	missColour = "#c8553d"
)

// A chart is an SVG picture that grows downwards.
type chart struct {
	body   strings.Builder
	height float64
}

func (c *chart) text(x, y float64, anchor, text string) {
	fmt.Fprintf(&c.body, `<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(text))
}

func (c *chart) line(x1, y1, x2, y2 float64, colour string) {
	fmt.Fprintf(&c.body, `<path d="M%.1f %.1fL%.1f %.1f" stroke="%s" stroke-width="1.5"/>`+"\n", x1, y1, x2, y2, colour)
}

func (c *chart) heading(title string) {
	c.height += 30
	fmt.Fprintf(&c.body, `<text x="12" y="%.1f" font-weight="bold">%s</text>`+"\n", c.height-6, html.EscapeString(title))
}

// save writes the chart, unless it is empty.
func (c *chart) save(path string) error {
	if c.height == 0 {
		return nil
	}
	const frame = `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`
	return os.WriteFile(path, fmt.Appendf(nil, frame, chartWidth, c.height+12, &c.body), 0o644)
}

// A bar shows a median, with a whisker over the range.
type bar struct {
	label, colour, note string
	values              series
}

const barsLeft, barsWidth = 330.0, 400.0

// bars draws a panel whose scale runs from zero to top. Longer bars are cut there.
func (c *chart) bars(title string, top float64, bars []bar) {
	c.heading(title)
	at := func(value float64) float64 { return barsLeft + barsWidth*min(value/top, 1) }
	for _, b := range bars {
		y := c.height + 10
		c.text(barsLeft-8, y+4, "end", b.label)
		fmt.Fprintf(&c.body, `<rect x="%.1f" y="%.1f" width="%.1f" height="14" fill="%s"/>`+"\n", barsLeft, y-7, at(b.values.median())-barsLeft, b.colour)
		c.line(at(slices.Min(b.values)), y, at(slices.Max(b.values)), y, "black")
		c.text(at(slices.Max(b.values))+6, y+4, "start", b.note)
		c.height += 20
	}
}

// compare draws one figure of some runs.
func (c *chart) compare(title, figure string, all []runs) {
	var bars []bar
	var top float64
	for _, rs := range all {
		if s := rs.series(figure); len(s) > 0 {
			bars, top = append(bars, bar{rs[0].System + ", " + rs[0].Case, colourOf(rs[0].System), number(s.median()), s}), max(top, slices.Max(s))
		}
	}
	if top > 0 {
		c.bars(title+": "+figure, top, bars)
	}
}

func colourOf(system string) string {
	if strings.HasPrefix(system, "dlnode") {
		return ourColour
	}
	return peerColour
}

func (c *chart) ratios(all []verdict) {
	const top = 4
	var bars []bar
	for _, v := range all {
		if v.atMost {
			continue
		}
		b := bar{label: v.label + " / " + v.their[0].System, colour: ourColour, note: fmt.Sprintf("%sx; target %sx", number(v.ratios.median()), number(v.target))}
		for _, ratio := range v.ratios {
			b.values = append(b.values, ratio/v.target)
		}
		if !v.met() {
			b.colour = missColour
		}
		bars = append(bars, b)
	}
	if len(bars) > 0 {
		c.bars("Each ratio over its target. The line is the target; bars are cut at four times that", top, bars)
		c.line(barsLeft+barsWidth/top, 30, barsLeft+barsWidth/top, c.height, peerColour)
	}
}

// curve draws one system's rate, CPU time and memory over points that are each ten times the last.
func (c *chart) curve(unit string, points []runs) {
	const height, width = 110.0, chartWidth / 3
	c.heading(points[0][0].System + " by " + unit)
	for panel, figure := range []string{rate, serverCPU, memory} {
		all := slices.Concat(points...).series(figure)
		if len(all) == 0 {
			continue
		}
		left, base := float64(panel)*width+40, c.height+height+36
		c.text(left-20, c.height+12, "start", figure)
		c.line(left-20, base, left+width-60, base, peerColour)
		at := func(value float64) float64 { return base - height*value/slices.Max(all) }
		var lastX, lastY float64
		for i, rs := range points {
			s := rs.series(figure)
			if len(s) == 0 {
				continue
			}
			x, y := left+(width-80)*float64(i)/float64(max(len(points)-1, 1)), at(s.median())
			if lastX > 0 {
				c.line(lastX, lastY, x, y, ourColour)
			}
			c.line(x, at(slices.Min(s))+1, x, at(slices.Max(s))-1, "black")
			c.text(x, at(slices.Max(s))-6, "middle", number(s.median()))
			c.text(x, base+14, "middle", rs[0].Case)
			lastX, lastY = x, y
		}
	}
	c.height += height + 56
}

// drawCharts writes the charts that entries have figures for.
func drawCharts(dir string, entries []entry) error {
	all := latest(entries)
	var ratios, rates, latencies, matrix, growth chart
	ratios.ratios(verdicts(entries))
	rates.compare("Three nodes", rate, ofPart(all, "send", "alias"))
	rates.compare("Stock clients", rate, byCase(ofPart(all, "stock")))
	rates.compare("A pair, and one node", rate, ofPart(all, "classic"))
	rates.compare("Draining a backlog", rate, byCase(ofPart(all, "drain")))
	latencies.compare("From due to consumed", consumeP99, ofPart(all, "latency"))
	latencies.compare("Writers, and a cold reader", ackP99, ofPart(all, "reader"))
	for _, cell := range chunks(ofPart(all, "matrix"), func(e entry) string { return e.Case }) {
		matrix.compare("Bytes x batch x in flight, "+cell[0][0].Case, rate, cell)
	}
	for _, curve := range curves {
		for _, points := range chunks(ofPart(all, curve.part), func(e entry) string { return e.System }) {
			slices.SortStableFunc(points, func(a, b runs) int { return len(a[0].Case) - len(b[0].Case) })
			growth.curve(curve.unit, points)
		}
	}
	err := os.MkdirAll(dir, 0o755)
	for name, c := range map[string]*chart{"ratios": &ratios, "rates": &rates, "latency": &latencies, "matrix": &matrix, "curves": &growth} {
		err = errors.Join(err, c.save(filepath.Join(dir, name+".svg")))
	}
	return err
}

// chunks groups runs by a name.
func chunks(all []runs, name func(entry) string) (groups [][]runs) {
	for _, rs := range all {
		i := slices.IndexFunc(groups, func(g []runs) bool { return name(g[0][0]) == name(rs[0]) })
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], rs)
	}
	return groups
}
