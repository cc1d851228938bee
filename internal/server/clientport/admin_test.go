package clientport

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/schema"
	"dlnode/internal/base/testutil"
	"dlnode/internal/broker/catalog"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

func groupReq(name, members string) *remoting.Command {
	return withBody(request(remoting.CreateGroup), fmt.Sprintf(`{"groupName":%q%s}`, name, members))
}

func resetReq(pairs ...any) *remoting.Command {
	return request(remoting.ResetOffsets, append([]any{"topic", "T", "group", "g", "timestamp", 0, "isForce", true}, pairs...)...)
}

func (c *client) groupTable() map[string]schema.Group {
	return decode[struct{ SubscriptionGroupTable map[string]schema.Group }](c.t, c.ok(request(remoting.GetGroupConfigs))).SubscriptionGroupTable
}

func (c *client) wantBody(req *remoting.Command, want string) {
	c.t.Helper()
	if got := string(c.ok(req).Body); got != want {
		c.t.Fatalf("request %d got\n%s, want\n%s", req.Code, got, want)
	}
}

func (c *client) refused(code int32, req *remoting.Command, remark string) {
	c.t.Helper()
	if resp := c.want(code, req); !strings.Contains(resp.Remark, remark) {
		c.t.Fatalf("remark %q lacks %q", resp.Remark, remark)
	}
}

// sendApart sends messages to queue 0, no two in one millisecond, and returns their store times.
func (c *client) sendApart(n *node, topic string, count int) (times []int64) {
	for i := range count {
		c.ok(sendReq(topic, fmt.Sprint("m", i)))
		n.await(topic, i+1)
		stored := must(n.store.Locate(topic, 0, int64(i)))(c.t).StoreTime
		testutil.Eventually(c.t, "the clock moves on", func() bool { return time.Since(stored) > 3*time.Millisecond })
		times = append(times, stored.UnixMilli())
	}
	return times
}

func TestInspection(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		c := dial(t, n)
		c.ok(topicReq("T", 2))
		at := c.sendApart(n, "T", 3)
		for _, s := range []struct {
			timestamp    int64
			lower, upper int
		}{{0, 0, 0}, {at[1] - 1, 1, 0}, {at[1], 1, 1}, {at[1] + 1, 2, 1}, {at[2] + 1, 3, 2}, {1<<63 - 1, 3, 2}} {
			c.ok(offsetReq(remoting.SearchOffset, "T", "timestamp", s.timestamp), "offset", s.lower)
			c.ok(offsetReq(remoting.SearchOffset, "T", "timestamp", s.timestamp, "boundaryType", "UPPER"), "offset", s.upper)
		}
		c.ok(offsetReq(remoting.GetEarliestTime, "T"), "timestamp", at[0])
		c.ok(offsetReq(remoting.GetEarliestTime, "T", "queueId", 1), "timestamp", -1)

		const q0, q1 = `{"brokerName":"broker-a","queueId":0,"topic":"T"}`, `{"brokerName":"broker-a","queueId":1,"topic":"T"}`
		c.wantBody(request(remoting.GetTopicStats, "topic", "T"), fmt.Sprintf(
			`{"offsetTable":{%s:{"lastUpdateTimestamp":%d,"maxOffset":3,"minOffset":0},%s:{"lastUpdateTimestamp":0,"maxOffset":0,"minOffset":0}}}`, q0, at[2], q1))
		c.wantBody(request(remoting.GetConsumeStats, "consumerGroup", "g"), `{"consumeTps":0.00,"offsetTable":{}}`)
		c.wantBody(request(remoting.GetTopicConsumers, "topic", "T"), `{"groupList":[]}`)
		c.ok(offsetReq(setOffset, "T", "commitOffset", 2))
		c.wantBody(request(remoting.GetConsumeStats, "consumerGroup", "g"), fmt.Sprintf(`{"consumeTps":0.00,"offsetTable":{`+
			`%s:{"brokerOffset":3,"consumerOffset":2,"lastTimestamp":%d,"minOffset":0,"lag":1,"pullOffset":2},`+
			`%s:{"brokerOffset":0,"consumerOffset":0,"lastTimestamp":0,"minOffset":0,"lag":0,"noOffset":true,"pullOffset":0}}}`, q0, at[1], q1))
		c.wantBody(request(remoting.GetTopicConsumers, "topic", "T"), `{"groupList":["g"]}`)

		dial(t, writer).ok(pullReq("T", 0))
		if stats := string(c.ok(request(remoting.GetConsumeStats, "consumerGroup", "g")).Body); strings.HasPrefix(stats, `{"consumeTps":0.00,`) {
			t.Errorf("the pull is not counted: %s", stats)
		}

		const config = `{"topicName":"T","readQueueNums":2,"writeQueueNums":2,"perm":6,"topicFilterType":"SINGLE_TAG"}`
		c.wantBody(request(remoting.GetTopicConfig, "topic", "T"), config)
		if all := string(c.ok(request(remoting.GetTopicConfigs)).Body); !strings.Contains(all, `,"T":`+config+`,"TBW102":`) {
			t.Errorf("all topics: %s", all)
		}
		c.ok(heartbeatReq("a", "Other", "TAG", "*"))
		c.wantBody(request(remoting.GetTopicConsumers, "topic", "Other"), `{"groupList":["g"]}`)

		info := decode[struct{ Table map[string]string }](t, c.ok(request(remoting.GetRuntimeInfo))).Table
		for _, key := range strings.Fields(`brokerVersionDesc putTps getTransferedTps getTransferredTps sendThreadPoolQueueSize
			pullThreadPoolQueueHeadWaitTimeMills pageCacheLockTimeMills commitLogDiskRatio commitLogMaxOffset dispatchBehindBytes
			msgPutTotalYesterdayMorning msgPutTotalTodayMorning msgGetTotalTodayNow earliestMessageTimeStamp`) {
			if info[key] == "" {
				t.Errorf("runtime info lacks %s", key)
			}
		}
		if info["brokerActive"] != fmt.Sprint(n == writer) || n == writer && info["msgPutTotalTodayNow"] != "3" {
			t.Errorf("runtime info: %v", info)
		}
	})
}

func TestDeletedTopicStartsAgain(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		c := dial(t, n)
		c.ok(sendReq("Kept", "kept"))
		c.ok(offsetReq(setOffset, "Kept", "commitOffset", 1))
		c.ok(topicReq("T", 1))
		for code, create := range map[int32]*remoting.Command{remoting.DeleteTopic: topicReq("T", 1), remoting.DeleteTopicRoute: request(remoting.GetStatus)} {
			c.ok(sendReq("T", "old", "properties", "KEYS\x01k"))
			c.ok(offsetReq(setOffset, "T", "commitOffset", 1))
			c.ok(request(code, "topic", "T", "clusterName", "Another"))
			c.ok(request(remoting.GetTopicConfig, "topic", "T"))
			c.ok(request(code, "topic", "T"))
			c.ok(request(code, "topic", "T"))
			c.want(remoting.TopicNotExist, request(remoting.GetTopicStats, "topic", "T"))
			c.wantBody(request(remoting.GetTopicConsumers, "topic", "T"), `{"groupList":[]}`)
			if _, high := writer.store.Offsets("T", 0); high != 0 {
				t.Fatalf("the queue still ends at %d", high)
			}

			// As a send that was under way during the deletion would be.
			must(writer.store.Put(t.Context(), &store.Message{Topic: "T", Body: []byte("late")}))(t)
			c.ok(create)
			c.ok(sendReq("T", "new"), "queueOffset", 0)
			c.want(remoting.QueryNotFound, offsetReq(getOffset, "T", "setZeroIfNotFound", false))
			w := dial(t, writer)
			wantBodies(t, w.call(pullReq("T", 0)), "new")
			w.want(remoting.QueryNotFound, request(remoting.QueryMessage, "topic", "T", "key", "k", "maxNum", 1))
		}
		wantBodies(t, c.call(longPoll("Kept", 0)), "kept")
		c.ok(offsetReq(getOffset, "Kept"), "offset", 1)
	})
}

func TestCleaning(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		c := dial(t, n)
		for _, name := range []string{"Stray", "Adopted"} {
			must(writer.store.Put(t.Context(), &store.Message{Topic: name, Body: []byte("x")}))(t)
		}
		c.ok(sendReq("Adopted", "x"), "queueOffset", 1)
		c.ok(request(remoting.CleanUnusedTopics), "count", 1)
		c.ok(sendReq("Stray", "x"), "queueOffset", 0)

		c.ok(offsetReq(setOffset, "Adopted", "commitOffset", 2))
		for range 10 {
			c.ok(sendReq("Busy", strings.Repeat("x", 30_000)))
		}
		c.ok(offsetReq(setOffset, "Busy", "commitOffset", 10))
		c.ok(request(remoting.CleanExpiredQueues), "count", 0)
		w := dial(t, writer)
		replicas := []*client{w}
		for _, m := range writer.store.Status().Members {
			if m.ClientAddr != "" && m.ClientAddr != writer.addr {
				replicas = append(replicas, dial(t, &node{addr: m.ClientAddr}))
			}
		}
		testutil.Eventually(t, "every replica has deleted the old segments", func() bool {
			deleted := true
			for _, r := range replicas {
				r.ok(request(remoting.DeleteExpiredLog))
				deleted = deleted && decode[struct{ Table map[string]string }](t, r.ok(request(remoting.GetRuntimeInfo))).Table["commitLogMinOffset"] != "0"
			}
			return deleted && w.ok(offsetReq(remoting.GetMinOffset, "Adopted")).Get("offset") == "2"
		})
		c.ok(request(remoting.CleanExpiredQueues), "count", 2)
		c.ok(sendReq("Adopted", "x"), "queueOffset", 0)
		c.ok(offsetReq(getOffset, "Adopted"), "offset", 0)
		c.ok(sendReq("Busy", "x"), "queueOffset", 10)
		c.ok(offsetReq(getOffset, "Busy"), "offset", 10)
	}, func(s *store.Options, _ *options) {
		s.SegmentSize, s.Retention = 128<<10, store.RetentionOptions{MaxAge: time.Nanosecond, Interval: time.Hour, SegmentPause: -1}
	})
}

func TestReset(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		c := dial(t, n)
		c.ok(topicReq("T", 2))
		at := c.sendApart(n, "T", 3)
		c.refused(remoting.GroupNotExist, resetReq(), "group g")
		c.ok(offsetReq(setOffset, "T", "commitOffset", 2))
		for _, step := range []struct {
			req  *remoting.Command
			want int
		}{
			{resetReq("timestamp", -1, "isForce", false), 2}, {resetReq("timestamp", -1), 3}, {resetReq("timestamp", at[1]), 1},
			{resetReq(), 0}, {resetReq("queueId", 0, "offset", 2), 2},
		} {
			table := must(remoting.ParseOffsetTable[int](c.ok(step.req).Body))(t)
			if c.ok(offsetReq(getOffset, "T"), "offset", step.want); table[0].Value != step.want {
				t.Errorf("the reset answered %v, want %d", table, step.want)
			}
		}
		c.refused(remoting.SystemError, resetReq("offset", 1), "queue 1 of topic T takes 0 to 0")
		preview := resetReq()
		preview.Code = remoting.PreviewReset
		c.ok(preview)
		c.ok(offsetReq(getOffset, "T"), "offset", 2)

		// A consumer is online if it has sent a heartbeat, or only a commit.
		for _, sign := range []*remoting.Command{heartbeatReq("a", "T", "TAG", "*"), offsetReq(setOffset, "T", "commitOffset", 2)} {
			before := len(writer.clientConnections())
			consumer := dial(t, n)
			consumer.ok(sign)
			consumer.ok(offsetReq(getOffset, "T"), "offset", 2)
			c.refused(remoting.SystemError, request(remoting.DeleteGroup, "groupName", "g", "removeOffset", true), "consumers online")
			consumer.Close()
			testutil.Eventually(t, "the consumer has left", func() bool {
				return len(writer.clientIDs()) == 0 && len(writer.clientConnections()) <= before
			})
		}

		// An offset that came in a pull, and is still to be stored, does not undo a later reset.
		n.await("T", 3)
		c.ok(pullReq("T", 0, "sysFlag", remoting.PullSubscription|remoting.PullCommitOffset, "commitOffset", 3))
		c.ok(resetReq())
		c.ok(offsetReq(getOffset, "T"), "offset", 0)
	})
}

func TestGroupsAreCreatedByUse(t *testing.T) {
	everywhere(t, func(t *testing.T, n, _ *node) {
		c := dial(t, n)
		c.ok(sendReq("T", "x"))
		n.await("T", 1)
		c.ok(groupReq("strict", `,"retryMaxTimes":2`))
		for _, name := range []string{"puller", "strict", "TOOLS_CONSUMER"} {
			testutil.Eventually(t, "the topic is known", func() bool { return n.hasTopic("T") })
			c.ok(pullReq("T", 0, "consumerGroup", name))
		}
		c.ok(heartbeatReq("a", "T", "TAG", "*"))
		want := schema.NewGroup("")
		want.Name = "puller"
		if got := c.groupTable(); len(got) != 3 || got["puller"] != want || !got["g"].Consume || got["strict"].RetryMaxTimes != 2 {
			t.Errorf("groups: %+v", got)
		}
	})
}

func TestGroupSettings(t *testing.T) {
	everywhere(t, func(t *testing.T, n, _ *node) {
		c := dial(t, n)
		becomes := func(code int32, req *remoting.Command) {
			t.Helper()
			testutil.Eventually(t, fmt.Sprint("the answer is ", code), func() bool { return c.call(req).Code == code })
		}
		c.ok(sendReq("T", "x"))
		c.ok(longPoll("T", 0, "consumerGroup", "TOOLS_CONSUMER"))
		c.refused(remoting.GroupNotExist, pullReq("T", 0), "autoCreateSubscriptionGroup")
		c.ok(heartbeatReq("a", "T", "TAG", "*"))
		c.awaitMembers("a")
		c.want(remoting.TopicNotExist, request(remoting.GetTopicConfig, "topic", "%RETRY%g"))

		c.ok(groupReq("g", `,"consumeBroadcastEnable":false,"notifyConsumerIdsChangedEnable":false`))
		c.ok(pullReq("T", 0)) // at once, also on a follower
		testutil.Eventually(t, "the node has the settings", func() bool { g, _, _ := catalog.NewGroups(n.store, false, 1).Get("g"); return !g.Notify })
		broadcaster, beat := dial(t, n), heartbeatReq("b", "T", "TAG", "*")
		broadcaster.ok(withBody(beat, strings.Replace(string(beat.Body), "CLUSTERING", "BROADCASTING", 1)))
		broadcaster.refused(remoting.NoPermission, pullReq("T", 0), "consumeBroadcastEnable")
		if len(broadcaster.notices) > 0 {
			t.Error("a member was told of a change")
		}
		c.ok(groupReq("g", `,"consumeEnable":false`))
		becomes(remoting.NoPermission, pullReq("T", 0))

		c.ok(offsetReq(setOffset, "T", "commitOffset", 1))
		c.ok(request(remoting.DeleteGroup, "groupName", "g"))
		becomes(remoting.GroupNotExist, pullReq("T", 0))
		c.ok(offsetReq(getOffset, "T"), "offset", 1)
		broadcaster.Close()
		c.ok(request(remoting.UnregisterClient, "clientID", "a", "consumerGroup", "g"))
		becomes(remoting.Success, request(remoting.DeleteGroup, "groupName", "g", "cleanOffset", true))
		c.want(remoting.QueryNotFound, offsetReq(getOffset, "T", "setZeroIfNotFound", false))
	}, func(_ *store.Options, o *options) { o.DisableAutoCreateGroup = true })
}

func TestSendBack(t *testing.T) {
	const retry, dead = "%RETRY%g", "%DLQ%g"
	everywhere(t, func(t *testing.T, n, _ *node) {
		c := dial(t, n)
		next := func(topic string, offset int) store.Message { return messages(t, c.ok(longPoll(topic, offset)))[0] }
		back := func(m store.Message, pairs ...any) {
			c.ok(request(remoting.SendBack, append([]any{"group", "g", "offset", m.Pos, "delayLevel", 0}, pairs...)...))
		}
		c.ok(groupReq("g", `,"retryMaxTimes":2`))
		c.ok(sendReq("T", "x", "properties", "TAGS\x01t\x02UNIQ_KEY\x01U"))
		first := next("T", 0)
		wantCopy := func(m store.Message, times int32) {
			t.Helper()
			if p := m.Properties; string(m.Body) != "x" || m.ReconsumeTimes != times || p.Get("RETRY_TOPIC") != "T" ||
				p.Get("ORIGIN_MESSAGE_ID") != first.ID() || p.Get("TAGS") != "t" || p.Get("UNIQ_KEY") != "U" {
				t.Fatalf("copy %d is %+v", times, m)
			}
		}
		m := first
		for i, delay := range []time.Duration{100 * time.Millisecond, 200 * time.Millisecond} {
			back(m)
			before := m.StoreTime
			if m = next(retry, i); m.StoreTime.Sub(before) < delay {
				t.Errorf("retry %d came after %v, want %v", i+1, m.StoreTime.Sub(before), delay)
			}
			wantCopy(m, int32(i+1))
		}
		back(m)
		wantCopy(next(dead, 0), 3)
		back(first, "delayLevel", -1)
		wantCopy(next(dead, 1), 1)
		back(m, "maxReconsumeTimes", 5, "delayLevel", 1)
		wantCopy(next(retry, 2), 3)

		c.ok(sendReq(retry, "again", "reconsumeTimes", 1, "maxReconsumeTimes", 4, "properties", "DELAY\x011"))
		c.ok(sendReq(retry, "dead", "reconsumeTimes", 4, "maxReconsumeTimes", 4, "properties", "DELAY\x015"))
		if a, b := next(retry, 3), next(dead, 2); string(a.Body) != "again" || string(b.Body) != "dead" {
			t.Errorf("the retry topic got %q and the dead-letter topic %q", a.Body, b.Body)
		}
	}, func(s *store.Options, _ *options) {
		s.DelayLevels = []time.Duration{time.Millisecond, time.Millisecond, 100 * time.Millisecond, 200 * time.Millisecond, time.Hour}
	})
}

func TestSendBackSucceedsWhileTheSlaveIsAway(t *testing.T) {
	t.Parallel()
	n := startClassic(t, func(s *store.Options, _ *options) {
		s.Classic = store.ClassicOptions{Role: store.SyncMaster, Listen: reserve(t)}
	})
	c := dial(t, n)
	c.ok(topicReq("T", 1))
	c.want(remoting.SlaveNotAvailable, sendReq("T", "x"))
	c.ok(request(remoting.SendBack, "group", "g", "offset", messages(t, c.ok(pullReq("T", 0)))[0].Pos, "delayLevel", -1))
	wantBodies(t, c.call(pullReq("%DLQ%g", 0)), "x")
	c.ok(request(remoting.DeleteTopic, "topic", "T"))
}
