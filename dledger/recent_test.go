package dledger

import "testing"

func TestRecentKnowsAnEntryByItsWholeHeader(t *testing.T) {
	var r recent
	cut, successor := header{index: 5, term: 1}, header{index: 5, term: 2}
	encoded := appendEntry(nil, &cut, []byte("old"))
	appendEntry(nil, &successor, []byte("new"))
	want := string(encoded)
	r.keep(cut, encoded)
	if _, found := r.appendTo(nil, successor); found {
		t.Error("an entry that was cut is sent in its successor's place")
	}
	if got, _ := r.appendTo([]byte("frame"), cut); string(got) != "frame"+want {
		t.Errorf("sent %q", got)
	}
}
