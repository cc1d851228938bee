package remoting

import (
	"slices"
	"testing"
)

func TestOffsetTable(t *testing.T) {
	entries := []QueueEntry[int64]{{Queue{`b}:,{"`, 0, "T"}, 7}, {Queue{"b", 1, "T"}, -1}}
	const want = `"offsetTable":{{"brokerName":"b}:,{\"","queueId":0,"topic":"T"}:7,{"brokerName":"b","queueId":1,"topic":"T"}:-1}`
	body, err := AppendOffsetTable(nil, entries)
	if err != nil || string(body) != want {
		t.Fatalf("wrote %s, %v; want %s", body, err, want)
	}
	if got, err := ParseOffsetTable[int64](body); err != nil || !slices.Equal(got, entries) {
		t.Errorf("read %v, %v; want %v", got, err, entries)
	}
	for size := range len(body) {
		if got, err := ParseOffsetTable[int64](body[:size]); err == nil {
			t.Errorf("read %v from %s", got, body[:size])
		}
	}
	if got, err := ParseOffsetTable[int64]([]byte(`{"offsetTable":{}}`)); err != nil || got != nil {
		t.Errorf("read %v, %v from an empty table", got, err)
	}
}
