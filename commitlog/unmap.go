package commitlog

import "time"

// unmapEvery is the least time for which a part of the log stays mapped after it was used, and half the most.
const unmapEvery = time.Second

// unmapLoop keeps the mapped pages to those in use. The kernel unmaps all of a dead process's
// pages before it closes its sockets, and only then do the other members know to elect a
// leader. Without this loop that wait would grow with all that was ever served, up to the whole page cache.
func (l *Log) unmapLoop() {
	for tick := time.Tick(unmapEvery); ; {
		select {
		case <-l.stop:
			return
		case <-tick:
		}
		for _, s := range l.segments.all() {
			s.unmapIdle()
		}
	}
}
