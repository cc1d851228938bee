package offsets

import "testing"

func FuzzMergingTwiceIsMergingOnce(f *testing.F) {
	f.Add(int64(5), int64(2), int64(2), int64(1), true)
	f.Add(int64(0), int64(-1), int64(0), int64(0), false)
	f.Fuzz(func(t *testing.T, kept, base, offset, resets int64, logged bool) {
		k := Kept{Offset: kept}
		if base >= 0 {
			k.Base = &Stored{Offset: base, Resets: 1}
		}
		v, counts := k.merge(Stored{Offset: offset, Resets: resets}, logged)
		if _, again := k.merge(v, true); counts && again {
			t.Fatalf("%+v was merged twice", k)
		}
	})
}
