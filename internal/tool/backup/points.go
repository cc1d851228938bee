package backup

import (
	"fmt"
	"slices"
	"time"

	"dlnode/internal/base/disk"
)

// A Point is the state that one run saved: the log from the backup's start to End. Points are
// only ever added, so each keeps its number. Scripts depend on the JSON.
type Point struct {
	Number int   `json:"point"` // from 1
	End    int64 `json:"maxOffset"`
	// Taken is when the run began, Node whom it asked, and Current as in Result.
	// They are unknown for some runs of format 1.
	Taken   *time.Time `json:"taken"`
	Node    string     `json:"node"`
	Current *bool      `json:"current"`
}

// Points returns those of the backup in dir, the oldest first. It reads only the manifest.
func Points(fsys disk.FS, dir string) ([]Point, error) {
	m, err := readManifest(fsys, dir)
	if err != nil {
		return nil, err
	}
	return m.Points, nil
}

func (m *manifest) addPoint(p Point) {
	p.Number = len(m.Points) + 1
	m.Points = append(slices.Clip(m.Points), p)
}

func (m *manifest) lastPoint() Point { return m.Points[len(m.Points)-1] }

// upgrade gives a manifest of format 1 its points. That format describes only the last run,
// but its files show where the others ended: a run fills every file except its last.
func (m *manifest) upgrade(lastRun Point) {
	m.Version, m.Points = version, nil
	pos := m.Start
	for _, p := range m.Pieces {
		if pos += p.Size; p.Size < maxPiece && pos < m.End {
			m.Points = append(m.Points, Point{Number: len(m.Points) + 1, End: pos})
		}
	}
	m.addPoint(Point{End: m.End, Taken: lastRun.Taken, Node: lastRun.Node})
}

func (m *manifest) checkPoints() error {
	pos := m.Start
	for i, p := range m.Points {
		if p.Number != i+1 || p.End < pos {
			return fmt.Errorf("its point %d, at pos %d, is out of order", p.Number, p.End)
		}
		pos = p.End
	}
	if len(m.Points) == 0 || pos != m.End {
		return fmt.Errorf("its points reach pos %d, not %d", pos, m.End)
	}
	return nil
}

// pointsUpTo returns how many points need nothing past pos.
func (m *manifest) pointsUpTo(pos int64) (n int) {
	for n < len(m.Points) && m.Points[n].End <= pos {
		n++
	}
	return n
}
