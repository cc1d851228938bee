package web

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"dlnode/internal/base/wait"
)

const (
	// surveyWait is how long a scrape waits for a new survey before it takes the last.
	surveyWait = 2 * time.Second
	// A survey is served again for restFactor times as long as it took, so that
	// scraping more often costs little more.
	restFactor = 9
	// maxRest bounds that after a survey that a hung disk held up.
	maxRest = 5 * time.Second
)

// surveyor makes surveys on demand, one at a time, in a goroutine that alone may get stuck.
type surveyor struct {
	take   func() *survey
	log    hclog.Logger
	wanted chan struct{} // capacity 1

	mu        sync.Mutex
	last      *survey // nil until there is one
	began     time.Time
	restUntil time.Time
	next      chan struct{} // closed once last is replaced; nil while no survey is asked for
	patience  time.Time     // until when that is waited for
}

func newSurveyor(take func() *survey, log hclog.Logger) *surveyor {
	return &surveyor{take: take, log: log, wanted: make(chan struct{}, 1), began: time.Now()}
}

func (s *surveyor) run(ctx context.Context) {
	complaint := ""
	for wait.For(ctx, s.wanted) {
		began := time.Now()
		result := s.take()
		if result.failure != nil && result.failure.Error() != complaint {
			complaint = result.failure.Error()
			s.log.Warn("some metrics cannot be read", "error", hclog.Quote(complaint))
		}
		s.mu.Lock()
		s.last, s.began, s.restUntil = result, began, time.Now().Add(min(restFactor*time.Since(began), maxRest))
		close(s.next)
		s.next = nil
		s.mu.Unlock()
	}
}

// latest returns the newest survey to be had, or nil, and its age.
func (s *surveyor) latest(ctx context.Context) (*survey, time.Duration) {
	s.mu.Lock()
	if s.next == nil && time.Now().After(s.restUntil) {
		s.next, s.patience = make(chan struct{}), time.Now().Add(surveyWait)
		wait.Wake(s.wanted)
	}
	next, patience := s.next, s.patience
	s.mu.Unlock()
	if next != nil {
		select {
		case <-next:
		case <-ctx.Done():
		case <-time.After(time.Until(patience)):
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last, time.Since(s.began)
}
