package store

import (
	"errors"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
)

func TestADeliveryFitsWhereverItsMessageWaited(t *testing.T) {
	t.Parallel()
	o := small(t.TempDir())
	o.SegmentSize, o.DelayLevels = 64<<10, []time.Duration{time.Millisecond}
	s := mustOpen(t, o)
	topic, level := strings.Repeat("T", 127), Properties("").With("DELAY", "1")
	for i, sized := range []func(less int) *Message{
		func(less int) *Message {
			return &Message{Topic: topic, Properties: level, Body: make([]byte, int(o.SegmentSize)-less)}
		},
		func(less int) *Message {
			return &Message{Topic: topic, Properties: level.With("big", strings.Repeat("v", record.MaxProperties-less))}
		},
	} {
		for less := 0; ; less++ {
			if _, err := s.Put(ctx, sized(less)); !errors.Is(err, ErrInvalid) {
				testutil.Must(t, err)
				break
			}
		}
		testutil.Eventually(t, "it is delivered", func() bool {
			_, end := s.Offsets(topic, 0)
			return end == int64(i+1)
		})
	}
}
