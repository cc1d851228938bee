package web

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"
)

// stalledReader is a browser that takes nothing of its answer until it is released.
type stalledReader struct {
	http.ResponseWriter
	stalled, released chan struct{}
}

func (w stalledReader) Write(data []byte) (int, error) {
	w.stalled <- struct{}{}
	<-w.released
	return len(data), nil
}

func TestSlowReadersOfTheConsoleHoldFewAnswers(t *testing.T) {
	t.Parallel()
	const url, turns = "http://127.0.0.1/api/session", 8
	console := newNode(t).start().ready().port.parts.Load().console
	stalled, released := make(chan struct{}), make(chan struct{})
	var readers sync.WaitGroup
	for range turns {
		readers.Go(func() {
			console.ServeHTTP(stalledReader{httptest.NewRecorder(), stalled, released}, httptest.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))
		})
		<-stalled
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	answer := httptest.NewRecorder()
	if console.ServeHTTP(answer, httptest.NewRequestWithContext(ctx, http.MethodGet, url, nil)); answer.Code != http.StatusServiceUnavailable {
		t.Errorf("one more request got %d %s, want no turn", answer.Code, answer.Body)
	}
	close(released)
	readers.Wait()
}
