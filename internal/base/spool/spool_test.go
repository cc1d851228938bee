package spool

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func TestSpoolAgainstASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var s Spool
		var appends [][]byte
		var checks []func()
		for i, size := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, 20, 30000, chunkSize, chunkSize + 1}), 1, 12).Draw(t, "sizes") {
			if size == 0 && len(appends) > 0 {
				s, appends = s.After(int64(len(appends[0]))), appends[1:]
			} else if size > 0 {
				appends = append(appends, bytes.Repeat([]byte{byte(i)}, size))
				s.Append(appends[len(appends)-1])
			}
			copied, want := s, appends
			checks = append(checks, func() {
				var all []byte
				for _, piece := range copied.Pieces(0, copied.Len()) {
					all = append(all, piece...)
				}
				if !bytes.Equal(all, bytes.Join(want, nil)) {
					t.Fatalf("the copy after step %d has other bytes", i)
				}
				at := 0
				for _, b := range want {
					if !bytes.HasPrefix(copied.From(int64(at)), b) {
						t.Fatalf("the append at %d is not in one piece", at)
					}
					at += len(b)
				}
			})
		}
		for _, check := range checks {
			check()
		}
	})
}
