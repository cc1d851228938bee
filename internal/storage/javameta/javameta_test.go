package javameta

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
)

var samples = []struct {
	file     *File
	document string
	want     Table
	unusable []string
}{
	{
		Topics, `{"dataVersion":{"counter":3,"timestamp":1},"topicConfigTable":{
			"TBW102":{"perm":7}, "host.example":{"perm":7}, "Bare":{},
			"Orders":{"attributes":{"message.type":"FIFO"},"order":true,"perm":14,"readQueueNums":4,"topicName":"Orders","topicSysFlag":0,"writeQueueNums":2}}}`,
		Table{
			"Bare":   `{"readQueueNums":16,"writeQueueNums":16,"perm":6}`,
			"Orders": `{"readQueueNums":4,"writeQueueNums":2,"perm":6,"order":true,"messageType":"FIFO"}`,
		},
		[]string{"host.example"},
	},
	{
		Groups, `{"subscriptionGroupTable":{"a/b":{},"g":{"consumeEnable":false,"groupName":"g","groupRetryPolicy":{"type":"CUSTOMIZED"},"retryMaxTimes":3}}}`,
		Table{"g": `{"consumeEnable":false,"consumeFromMinEnable":true,"consumeBroadcastEnable":true,"notifyConsumerIdsChangedEnable":true,` +
			`"retryQueueNums":1,"retryMaxTimes":3,"brokerId":0,"whichBrokerWhenConsumeSlowly":1}`},
		[]string{"a/b"},
	},
	{
		Offsets, "\uFEFF{\r\n\t\"note\":\"1: \\\" 2:\",\"offsetTable\":{\"%RETRY%g@g\":{0:0\r\n},\"T@g\":{0 :12,\"1\":7,2:-1},\"RMQ_SYS_TRANS_HALF_TOPIC@CID_RMQ_SYS_TRANS\":{0:4}}}",
		Table{"g/%RETRY%g/0": `{"offset":0}`, "g/T/0": `{"offset":12}`, "g/T/1": `{"offset":7}`},
		nil,
	},
	{Delays, `{"offsetTable":{1:5,18:9007199254740993}}`, Table{"0": "5", "17": "9007199254740993"}, nil},
}

func TestDocumentsComeBackFromTheirTables(t *testing.T) {
	for _, s := range samples {
		got, unusable, err := s.file.Parse([]byte(s.document))
		if err != nil || !maps.Equal(got, s.want) || !slices.Equal(unusable, s.unusable) || IsOwn([]byte(s.document)) {
			t.Errorf("%s: %v without %v, %v", s.file.Name, got, unusable, err)
		}
		own := s.file.Render(s.want)
		if got, _, err = s.file.Parse(own); err != nil || !maps.Equal(got, s.want) || !IsOwn(own) {
			t.Errorf("%s comes back as %v, %v", own, got, err)
		}
		for size := range len(s.document) {
			if _, _, err := s.file.Parse([]byte(s.document[:size] + "\x00\x00")); !errors.Is(err, ErrCutShort) && size > 2 {
				t.Fatalf("the first %d bytes of %s: %v", size, s.file.Name, err)
			}
		}
	}
}

func TestBadDocumentsSayWhy(t *testing.T) {
	for _, c := range []struct {
		file           *File
		document, want string
	}{
		{Topics, "{\n\"topicConfigTable\":{\n\"T\":{},\n}}", "line 4"},
		{Topics, `{"topics":{}}`, `"topicConfigTable"`},
		{Topics, `{"topicConfigTable":{"T":{"readQueueNums":"4"}}}`, "readQueueNums"},
		{Topics, `{"topicConfigTable":{"T":{"writeQueueNums":1025}}}`, "want 0 to 1024"},
		{Topics, `{"topicConfigTable":{"T":{"attributes":{"queue.type":"BatchCQ"}}}}`, "batch queues"},
		{Topics, `{"topicConfigTable":{"T":{"attributes":{"cleanup.policy":"COMPACTION"}}}}`, "compacted"},
		{Offsets, `{"offsetTable":{"T":{0:1}}}`, "topic@group"},
		{Offsets, `{"offsetTable":{"T@g":{-1:1}}}`, `queue "-1"`},
		{Offsets, `{"offsetTable":{}}{"offsetTable":{}}`, "after top-level value"},
		{Offsets, `{"offsetTable":{"T@g":{3:null}}}`, "queue 3 is null"},
		{Delays, `{"offsetTable":{0:1}}`, `level "0"`},
		{Delays, `{"offsetTable":{1:1.5}}`, `offset "1.5"`},
	} {
		if _, _, err := c.file.Parse([]byte(c.document)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %s", c.document, err, c.want)
		}
	}
}
