package dedup

import (
	"testing"
	"time"

	"dlnode/store"
)

func TestBornTimesTellACopysAgeWhenStoreTimesAreAhead(t *testing.T) {
	t.Parallel()
	now, unset := time.Now(), time.UnixMilli(0)
	s := &Suppressor{Options: Options{Window: time.Minute, Clock: time.Now}}
	for name, c := range map[string]struct {
		stored, firstBorn, born time.Time
		want                    bool
	}{
		"a retry":                  {now.Add(time.Hour), now.Add(-3 * time.Second), now, true},
		"a much later send":        {now.Add(time.Hour), now.Add(-time.Hour), now, false},
		"no born times":            {now.Add(time.Hour), unset, unset, false},
		"a copy that is known old": {now.Add(-time.Hour), now, now, false},
	} {
		if got := s.recent(&store.Message{StoreTime: c.stored, BornTime: c.firstBorn}, c.born); got != c.want {
			t.Errorf("%s: recent is %t", name, got)
		}
	}
}

func TestTheWindowHoldsAfterAClockWasAhead(t *testing.T) {
	t.Parallel()
	now := time.Now()
	s := &Suppressor{Options: Options{Window: time.Minute, Clock: time.Now}}
	for ahead, want := range map[time.Duration]bool{-time.Hour: false, 0: true, time.Hour: false} {
		if got := s.inWindow(now.Add(ahead)); got != want {
			t.Errorf("a store time %v ahead: in the window is %t", ahead, got)
		}
	}
}
