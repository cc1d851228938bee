package consumers

import (
	"encoding/json"
	"slices"

	"dlnode/internal/base/filter"
)

// These bound a History. Its oldest spans give way to new ones.
const (
	maxSpans        = 32
	maxHistoryBytes = 8 << 10
)

// A History says with which filter a group passed each part of one queue. Its spans
// are in order, and each lasts until the next. It is a stored format.
type History []Span

// A Span is a part of a queue that members with one filter have committed.
type Span struct {
	From int64 `json:"from"`
	// Filter is nil if it is not known.
	Filter *filter.Spec `json:"filter,omitempty"`
	// Resubscribed is the Topic's. A member that changes its filter while it runs has fetched
	// ahead with the old one, which therefore may have judged messages before this position.
	Resubscribed int64 `json:"resubscribed,omitempty"`
}

// ParseHistory reads what Encode wrote. Text that it cannot read is an empty history, of which nothing is known.
func ParseHistory(text string) (h History) {
	if json.Unmarshal([]byte(text), &h) != nil {
		return nil
	}
	return h
}

// Encode returns the stored form.
func (h History) Encode() string {
	text, _ := json.Marshal(h) // this type cannot fail
	return string(text)
}

func (s Span) sameFilter(other Span) bool {
	return s.Filter == other.Filter || s.Filter != nil && other.Filter != nil && *s.Filter == *other.Filter
}

// Then returns the history in which s replaces all from its offset on, and whether that is a change.
func (h History) Then(s Span) (next History, changed bool) {
	if s.Filter != nil && len(s.Filter.Expression) > maxHistoryBytes {
		s.Filter = nil
	}
	kept := len(h)
	for kept > 0 && h[kept-1].From > s.From {
		kept--
	}
	last := Span{} // before the first span nothing is known
	if kept > 0 {
		last = h[kept-1]
	}
	if last.sameFilter(s) {
		return h[:kept], kept < len(h)
	}
	// A span that s leaves empty stays, since At may need it as the one before.
	next = append(slices.Clone(h[:kept]), s)
	for size, i := 0, len(next)-1; i >= 0; i-- {
		if next[i].Filter != nil {
			size += len(next[i].Filter.Expression)
		}
		if size > maxHistoryBytes || len(next)-i > maxSpans {
			return next[i+1:], true
		}
	}
	return next, true
}

// At returns the filters that may have judged the message at an offset, which lies at pos
// in the log. They are nil if the filter is not known.
func (h History) At(offset, pos int64) (filters []filter.Spec) {
	for _, s := range slices.Backward(h) {
		switch {
		case s.From > offset:
		case s.Filter == nil:
			return nil
		case pos >= s.Resubscribed:
			return append(filters, *s.Filter)
		default:
			filters = append(filters, *s.Filter)
		}
	}
	return nil
}
