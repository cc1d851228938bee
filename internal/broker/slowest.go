package broker

import (
	"sync"
	"time"
)

// slowestReaders tells the store how far all the groups of a queue have read.
type slowestReaders struct {
	b *Broker

	mu      sync.Mutex
	lowest  map[queue]int64
	expires time.Time
}

func (s *slowestReaders) offset(topic string, id int32) (offset int64, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The store asks about many queues in a row. Reading the table takes at most a tenth of that time.
	if began := time.Now(); began.After(s.expires) {
		s.lowest = map[queue]int64{}
		for q, offset := range s.b.allOffsets() {
			if low, ok := s.lowest[queue{q.topic, q.id}]; !ok || offset < low {
				s.lowest[queue{q.topic, q.id}] = offset
			}
		}
		s.expires = began.Add(10 * time.Since(began))
	}
	offset, ok = s.lowest[queue{topic, id}]
	return offset, ok
}
