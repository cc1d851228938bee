package schema

import "testing"

func TestMendKeepsWhatTheSettingsMeant(t *testing.T) {
	for found, want := range map[Topic]Topic{
		{ReadQueues: 8, WriteQueues: 4, Perm: 6}:  {ReadQueues: 8, WriteQueues: 4, Perm: 6},
		{ReadQueues: 2, WriteQueues: 4, Perm: 6}:  {ReadQueues: 4, WriteQueues: 4, Perm: 6},
		{ReadQueues: 4, WriteQueues: 0, Perm: 6}:  {ReadQueues: 4, WriteQueues: 1, Perm: PermRead},
		{ReadQueues: 0, WriteQueues: 1, Perm: 14}: {ReadQueues: 1, WriteQueues: 1, Perm: 6},
	} {
		if got := found.Mend(); got != want {
			t.Errorf("%+v is mended to %+v, want %+v", found, got, want)
		}
		if valid := found.Check() == nil; valid != (found == want) {
			t.Errorf("%+v passes the check: %t", found, valid)
		}
	}
}

func FuzzStoredSettingsPassTheCheck(f *testing.F) {
	for _, text := range []string{
		`{}`, `null`, `[`, `{"readQueueNums":-1,"writeQueueNums":2147483647,"perm":-1}`,
		`{"retryQueueNums":-1,"retryMaxTimes":-1,"brokerId":-1}`, `{"retryQueueNums":5000,"whichBrokerWhenConsumeSlowly":-1}`,
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var p Parser
		if topic, err := p.Topic(text); err == nil && (topic.Check() != nil || topic.Readable(MaxQueues) >= topic.ReadQueues) {
			t.Errorf("topic %+v: %v", topic, topic.Check())
		}
		if group, _ := p.Group(text); group.Check() != nil {
			t.Errorf("group %+v: %v", group, group.Check())
		}
	})
}
