package broker

import (
	"testing"
	"time"

	"dlnode/store"
)

func TestBornTimesTellACopysAgeWhenStoreTimesAreAhead(t *testing.T) {
	t.Parallel()
	now, unset := time.Now(), time.UnixMilli(0)
	b := &Broker{opts: Options{DuplicateWindow: time.Minute}}
	for name, c := range map[string]struct {
		stored, firstBorn, born time.Time
		want                    bool
	}{
		"a retry":                  {now.Add(time.Hour), now.Add(-3 * time.Second), now, true},
		"a much later send":        {now.Add(time.Hour), now.Add(-time.Hour), now, false},
		"no born times":            {now.Add(time.Hour), unset, unset, false},
		"a copy that is known old": {now.Add(-time.Hour), now, now, false},
	} {
		if got := b.recent(&store.Message{StoreTime: c.stored, BornTime: c.firstBorn}, c.born); got != c.want {
			t.Errorf("%s: recent is %t", name, got)
		}
	}
}
