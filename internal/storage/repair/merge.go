package repair

import (
	"iter"
	"slices"
)

const (
	// Differences that lie closer than this count as one piece of damage.
	pieceGap = 16
	// maxMergeBytes bounds the work of trying one choice of pieces after another.
	maxMergeBytes = 64 << 20
	maxMerges     = 1024
)

// merges yields guesses at the original of versions that are all damaged, each
// valid until the next. They have one length.
func merges(versions [][]byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if len(versions) < 2 {
			return
		}
		merged, pieces := vote(versions)
		if !yield(merged) {
			return
		}
		choices := make([]int, len(pieces))
		for range min(maxMerges, maxMergeBytes/len(merged)) {
			for i, piece := range pieces {
				copy(merged[piece.from:piece.to], versions[choices[i]][piece.from:])
			}
			if !yield(merged) {
				return
			}
			i := 0
			for ; i < len(choices) && choices[i] == len(versions)-1; i++ {
				choices[i] = 0
			}
			if i == len(choices) {
				return
			}
			choices[i]++
		}
	}
}

type piece struct{ from, to int }

// vote takes each byte from most versions, and of equals one that is not zero,
// since lost bytes often are. It also returns the pieces in which they differ.
func vote(versions [][]byte) (merged []byte, pieces []piece) {
	merged = slices.Clone(versions[0])
	for at := range merged {
		if !slices.ContainsFunc(versions[1:], func(v []byte) bool { return v[at] != merged[at] }) {
			continue
		}
		best := 0
		for _, v := range versions {
			score := int(min(v[at], 1))
			for _, other := range versions {
				if other[at] == v[at] {
					score += 2
				}
			}
			if score > best {
				best, merged[at] = score, v[at]
			}
		}
		if n := len(pieces); n > 0 && at-pieces[n-1].to < pieceGap {
			pieces[n-1].to = at + 1
		} else {
			pieces = append(pieces, piece{at, at + 1})
		}
	}
	return merged, pieces
}
