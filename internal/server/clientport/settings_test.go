package clientport

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// briefDelays gives level 1 a millisecond, level 2 a second, and the rest an hour.
func briefDelays(s *store.Options, _ *options) {
	s.DelayLevels = []time.Duration{time.Millisecond, time.Second, time.Hour}
}

func sendBackReq(group string, pos int64, pairs ...any) *remoting.Command {
	return request(remoting.SendBack, append([]any{"group", group, "offset", pos, "delayLevel", 1}, pairs...)...)
}

// readable waits until the queues that a topic's route offers to consumers hold count messages, and returns them.
func (c *client) readable(topic string, count int) (all []store.Message) {
	c.t.Helper()
	testutil.Eventually(c.t, fmt.Sprint(topic, " has ", count, " readable messages"), func() bool {
		all = nil
		route := decode[struct{ QueueDatas []queueData }](c.t, c.ok(request(remoting.GetRoute, "topic", topic)))
		for id := range route.QueueDatas[0].ReadQueues {
			all = append(all, messages(c.t, c.call(pullReq(topic, 0, "consumerGroup", "reader", "queueId", id)))...)
		}
		return len(all) >= count
	})
	return all
}

func TestFoundSettingsNeitherCrashNorStrandAMessage(t *testing.T) {
	t.Parallel()
	counts := [][2]int{{1, 0}, {0, 1}, {0, 0}, {1, 4}}
	settings := func(i int) string {
		return fmt.Sprintf(`{"readQueueNums":%d,"writeQueueNums":%d,"perm":6}`, counts[i][0], counts[i][1])
	}
	topicsOf := func(i int) []string {
		return []string{fmt.Sprint("T", i), fmt.Sprint(record.RetryPrefix, "g", i), fmt.Sprint(record.DeadLetterPrefix, "g", i)}
	}
	use := func(t *testing.T, n *node) {
		c := dial(t, n)
		for i := range counts {
			topics, group := topicsOf(i), fmt.Sprint("g", i)
			pos := posOfSend(t, c.ok(sendReq(topics[0], "x", "queueId", max(counts[i][1]-1, 0))))
			c.ok(sendBackReq(group, pos))
			c.ok(sendBackReq(group, pos, "delayLevel", -1))
			for _, topic := range topics {
				c.readable(topic, 1)
			}
		}
	}
	t.Run("in a Java broker's files", func(t *testing.T) {
		use(t, startClassic(t, briefDelays, func(s *store.Options, _ *options) {
			table := ""
			for i := range counts {
				for _, topic := range topicsOf(i) {
					table += fmt.Sprintf(",%q:%s", topic, settings(i))
				}
			}
			dir := filepath.Join(s.Dir, "config")
			if err := os.Mkdir(dir, 0o700); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(filepath.Join(dir, "topics.json"), []byte(`{"topicConfigTable":{`+table[1:]+"}}"), 0o600); err != nil {
				t.Fatal(err)
			}
		}))
	})
	t.Run("in the store", func(t *testing.T) {
		n := startClassic(t, briefDelays)
		for i := range counts {
			for _, topic := range topicsOf(i) {
				if err := n.store.UpdateMeta(t.Context(), store.MetaChange{Table: topicsTable, Key: topic, Value: settings(i)}); err != nil {
					t.Fatal(err)
				}
			}
		}
		use(t, n)
	})
}

func TestNoRequestMakesAQueueThatNobodyReads(t *testing.T) {
	t.Parallel()
	c := dial(t, startClassic(t, func(_ *store.Options, o *options) { o.Topics.NoClusterTopic = true }))
	c.want(remoting.SystemError, topicReq("T", 2, "writeQueueNums", 4))
	c.want(remoting.TopicNotExist, sendReq("T", "x", "defaultTopic", "DefaultCluster"))
}
