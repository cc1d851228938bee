package store

import (
	"errors"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
	"dlnode/internal/storage/move"
)

func TestWhatWaitedForADeletedTopicStaysGoneAfterARebuildAndAMove(t *testing.T) {
	t.Parallel()
	o := small(t.TempDir())
	o.DelayLevels = []time.Duration{time.Hour}
	s := mustOpen(t, o)
	tx := mustPut(t, s, half(0))
	mustPut(t, s, timed(1, 500*time.Millisecond))
	mustPut(t, s, delayed(2, 1))
	testutil.Must(t, s.DeleteTopic(ctx, "T"))
	if err := s.EndTransaction(ctx, tx, true); !errors.Is(err, ErrNoTransaction) {
		t.Errorf("the commit: %v", err)
	}
	mustPut(t, s, delayed(3, 1))
	testutil.Must(t, s.Close())

	ns, _ := moved(t, 0, move.Job{From: o.Dir})
	testutil.Wipe(t, o.Dir+"/consumequeue")
	for _, o := range []Options{o, ns.opts[0]} {
		o.DelayLevels = []time.Duration{time.Millisecond}
		s := mustOpen(t, o)
		awaitDelivery(t, s)
		testutil.Eventually(t, "no timer waits", func() bool { return s.RuntimeInfo()["pendingTimers"] == "0" })
		expectQueued(t, s, 3)
	}
}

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
