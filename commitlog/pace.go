package commitlog

import "time"

// Pace says when background work on the newest bytes is done. Its zero value says never.
type Pace struct {
	// Interval is how often the backlog is looked at. With OnAppend it is also
	// looked at after each append.
	Interval time.Duration
	OnAppend bool
	// LeastBytes is the backlog that is worth the work. One that reaches into
	// another segment always is.
	LeastBytes int64
	// Thorough is how often any backlog is.
	Thorough time.Duration
}

// startPacers starts the flusher and, for a pool, the committer.
func (l *Log) startPacers() {
	l.startPacer(l.opts.Flush, l.dirty, l.Durable, l.Sync)
	if l.pool != nil {
		l.startPacer(l.opts.Commit, l.pool.filled, l.pool.written.Load, l.WriteOut)
	}
}

// startPacer has work bring done up to End, at that pace and whenever urgent says.
func (l *Log) startPacer(p Pace, urgent <-chan struct{}, done func() int64, work func(pos int64) error) {
	var appended chan struct{}
	if p.OnAppend {
		appended = make(chan struct{}, 1)
		l.appendWakeups = append(l.appendWakeups, appended)
	}
	l.wg.Go(func() {
		look, thorough := time.Tick(p.Interval), time.Tick(p.Thorough) // nil for zero
		for {
			least := p.LeastBytes
			select {
			case <-l.stop:
				return
			case <-look:
			case <-appended:
			case <-thorough:
				least = 0
			case <-urgent:
				least = 0
			}
			from, end := done(), l.End()
			if l.writable.Load() && end-from >= min(least, l.Room(from)) && work(end) != nil {
				return // Err has it
			}
		}
	})
}
