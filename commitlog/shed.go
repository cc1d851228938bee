package commitlog

import "time"

// shedEvery is the least time for which a part of the log stays mapped after it was used, and half the most.
const shedEvery = time.Second

// shedLoop keeps the mapped pages to those in use. The kernel unmaps all of a dead process's
// pages before it closes its sockets, and only then do the other members know to elect a
// leader. Unshed, that wait would grow with all that was ever served, up to the whole page cache.
func (l *Log) shedLoop() {
	for tick := time.Tick(shedEvery); ; {
		select {
		case <-l.stop:
			return
		case <-tick:
		}
		for _, s := range *l.segments.Load() {
			s.shed()
		}
	}
}
