package main

import (
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

// A bar shows how far long work has come. It is safe for concurrent use.
type bar struct {
	label string
	total int64

	mu    sync.Mutex
	shown bool // until end
	drawn *progressbar.ProgressBar
}

// progress returns a bar on standard error, if that is a terminal and the output
// is for people. Give its set to the work, and call its end before printing
// anything. The total is in bytes, and may be 0 if set will tell it.
func progress(c *cli.Context, label string, total int64) *bar {
	return &bar{label: label, total: total, shown: !c.Bool("json") && os.Getenv("TERM") != "dumb" && isTerminal(os.Stderr)}
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// set says how many bytes are done. A total of 0 leaves it as it was.
func (b *bar) set(done, total int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if total > 0 {
		b.total = total
	}
	if !b.shown || b.total <= 0 {
		return
	}
	if b.drawn == nil {
		b.drawn = progressbar.NewOptions64(b.total,
			progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(b.label), progressbar.OptionSetWidth(20),
			progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetRenderBlankState(true))
	} else if b.drawn.GetMax64() != b.total {
		b.drawn.ChangeMax64(b.total)
	}
	// A bar that is full stops for good, and the total may yet grow. Nothing depends on the drawing.
	_ = b.drawn.Set64(max(min(done, b.total-1), 0))
}

// end takes the bar off the screen. It may be called again.
func (b *bar) end() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.shown && b.drawn != nil {
		_ = b.drawn.Clear()
	}
	b.shown = false
}
