// Package timeline draws the rounds of a run as one HTML page that needs no other file.
package timeline

import (
	"bytes"
	_ "embed"
	"fmt"
	"html/template"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"dlnode/test/jepsen-like/history"
)

//go:embed page.html
var source string

var layout = template.Must(template.New("").Parse(source))

// The drawing, in pixels. The template has the same heights.
const (
	perSecond   = 48
	laneHeight  = 18
	chartHeight = 70
	letterWidth = 6

	bucket = 250 * time.Millisecond
)

// A Page collects rounds. It keeps their drawings, and not their histories.
type Page struct {
	Seed           uint64
	Faults, Failed int
	Rounds         []drawing
}

type drawing struct {
	Title, Summary        string
	Violations            []string
	Width, LanesHeight    int
	Ticks                 []tick
	Faults, Reigns, Sends []box
	Peak                  int // sends a second
	Median, Worst         string
}

type tick struct{ X, Second int }

type box struct {
	X, Y, Width, Height float64
	Tail                float64 // of a fault: how long recovery took
	Class, Label, Hint  string
}

func x(t time.Duration) float64 { return math.Round(t.Seconds()*perSecond*10) / 10 }

// Add draws a round.
func (p *Page) Add(title string, h *history.History, v history.Verdict) {
	var end time.Duration
	for _, s := range h.Sends {
		end = max(end, s.End)
	}
	d := drawing{Title: title, Width: int(x(end))}
	for second := 0; second <= int(end.Seconds()); second += 2 {
		d.Ticks = append(d.Ticks, tick{second * perSecond, second})
	}
	for _, violation := range v.Violations[:min(len(v.Violations), 10)] {
		d.Violations = append(d.Violations, fmt.Sprintf("%.400s", violation))
	}
	d.drawFaults(h.Faults, end)
	for _, r := range h.Reigns {
		b := box{X: x(r.Begin), Width: max(x(r.End-r.Begin), 2), Class: r.Node, Hint: fmt.Sprintf("%s, term %d", r.Node, r.Term)}
		if b.Width > 3*letterWidth {
			b.Label = r.Node
		}
		d.Reigns = append(d.Reigns, b)
	}
	acked := d.drawSends(h.Sends, end)
	d.Summary = fmt.Sprintf("%d faults, %d acked sends", len(h.Faults), acked)
	if len(h.Hazards) > 0 {
		d.Summary += fmt.Sprintf("; %d messages lost where the mode allows it", v.Forgotten)
	}
	if p.Faults += len(h.Faults); len(v.Violations) > 0 {
		p.Failed++
	}
	p.Rounds = append(p.Rounds, d)
}

// drawFaults puts each fault in the first lane that has room for it and its label.
func (d *drawing) drawFaults(faults []history.Fault, end time.Duration) {
	var lanes []float64 // where each is free from
	for _, f := range faults {
		b := box{X: x(f.Begin), Label: f.Kind, Hint: fmt.Sprintf("%.2f s, %s: %s", f.Begin.Seconds(), f.Kind, f.Detail)}
		if f.End == history.Never {
			b.Class, b.Width = "stuck", max(x(end-f.Begin), 2)
		} else {
			b.Width, b.Tail = max(x(f.Healed-f.Begin), 2), x(f.End-f.Begin)
		}
		lane := slices.IndexFunc(lanes, func(free float64) bool { return free <= b.X })
		if lane < 0 {
			lane, lanes = len(lanes), append(lanes, 0)
		}
		lanes[lane] = b.X + max(b.Width, b.Tail, float64(letterWidth*len(b.Label))) + letterWidth
		b.Y = float64(lane * laneHeight)
		d.Faults, d.Width = append(d.Faults, b), max(d.Width, int(lanes[lane]))
	}
	d.LanesHeight = len(lanes)*laneHeight + 6
}

// drawSends stacks the outcomes of each bucket, and traces the latency of the acked.
func (d *drawing) drawSends(sends []history.Send, end time.Duration) (acked int) {
	outcomes := []history.Outcome{history.Acked, history.Unknown, history.Refused}
	counts, took := make([][3]int, end/bucket+1), make([][]time.Duration, end/bucket+1)
	most := 1
	for _, s := range sends {
		at := s.End / bucket
		counts[at][slices.Index(outcomes, s.Outcome)]++
		most = max(most, counts[at][0]+counts[at][1]+counts[at][2])
		if s.Outcome == history.Acked {
			took[at] = append(took[at], s.End-s.Begin)
			acked++
		}
	}
	d.Peak = most * int(time.Second/bucket)
	var median, worst strings.Builder
	for at, count := range counts {
		left, top := x(time.Duration(at)*bucket), float64(chartHeight)
		for i, n := range count {
			if height := math.Round(float64(10*chartHeight*n)/float64(most)) / 10; n > 0 {
				top -= height
				d.Sends = append(d.Sends, box{X: left, Y: math.Round(10*top) / 10, Width: x(bucket) - 1, Height: height, Class: string(outcomes[i])})
			}
		}
		if times := slices.Sorted(slices.Values(took[at])); len(times) > 0 {
			pen := "L"
			if at == 0 || took[at-1] == nil {
				pen = "M"
			}
			fmt.Fprintf(&median, "%s%.0f %.0fh1", pen, left+x(bucket)/2, latencyY(times[len(times)/2]))
			fmt.Fprintf(&worst, "%s%.0f %.0fh1", pen, left+x(bucket)/2, latencyY(times[len(times)-1]))
		}
	}
	d.Median, d.Worst = median.String(), worst.String()
	return acked
}

// latencyY is logarithmic, from 0.1 ms at the bottom to 10 s at the top.
func latencyY(took time.Duration) float64 {
	return chartHeight * min(max(1-math.Log10(took.Seconds()), 0)/5, 1)
}

// Write saves the page.
func (p *Page) Write(path string) error {
	var page bytes.Buffer
	if err := layout.Execute(&page, p); err != nil {
		return err
	}
	return os.WriteFile(path, page.Bytes(), 0o644)
}
