package clientport

import (
	"slices"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/record"
	"dlnode/internal/broker/catalog"
	"dlnode/internal/server/remoting"
	"dlnode/internal/storage/deferred"
	"dlnode/store"
)

// limited is an admin that is denied T.
const withLimitedAdmin = accountsFile +
	"- {accessKey: limited, secretKey: limitedlimited, admin: true, defaultTopicPerm: PUB|SUB, defaultGroupPerm: SUB, topicPerms: [T=DENY]}\n"

func quickRetries(s *store.Options, _ *options) { s.DelayLevels = []time.Duration{time.Millisecond} }

func byKey(topic, key string) *remoting.Command {
	return request(remoting.QueryMessage, "topic", topic, "key", key, "maxNum", 32)
}

func TestCopiesNeedTheRightToTheirOrigin(t *testing.T) {
	for topic, level := range map[string]int{"%RETRY%g": 1, "%DLQ%g": -1} {
		t.Run(topic, func(t *testing.T) {
			guarded(t, func(t *testing.T, n, writer *node) {
				root, other := dial(t, n).as("root"), dial(t, n).as("other")
				// The sender of the second claims that it comes from the topic which other may read.
				for i, to := range []string{"Own", "T", "Own"} {
					sent := root.ok(sendReq(to, to, "properties", propertiesOf("KEYS", "k", "RETRY_TOPIC", "Own", "REAL_TOPIC", "Own")))
					root.ok(request(remoting.SendBack, "group", "g", "offset", posOfSend(t, sent), "delayLevel", level))
					n.await(topic, i+1)
				}
				copies := messages(t, root.ok(pullReq(topic, 0)))
				if len(copies) != 3 {
					t.Fatalf("an admin got %d copies", len(copies))
				}

				if got := bodies(t, other.ok(pullReq(topic, 0), "nextBeginOffset", 1)); got != "Own" {
					t.Errorf("a pull gave %q", got)
				}
				other.denied(pullReq(topic, 1))
				other.denied(longPoll(topic, 1))
				other.want(remoting.PullRetryImmediately, pullReq(topic, 0, "subscription", "no-such-tag"), "nextBeginOffset", 1)
				other.denied(pullReq(topic, 1, "subscription", "no-such-tag"))
				other.ok(pullReq(topic, 2), "nextBeginOffset", 3)

				found := messages(t, other.ok(byKey(topic, "k")))
				if len(found) != 2 || slices.ContainsFunc(found, func(m store.Message) bool { return string(m.Body) == "T" }) {
					t.Errorf("a query gave %+v", found)
				}
				other.denied(request(remoting.SendBack, "group", "mine", "offset", copies[1].Pos))
				other.denied(request(remoting.FindCopies, "offset", copies[1].Pos))

				// That takes in the copies that waited for their delay.
				for pos, end := int64(0), writer.store.Status().CommittedPos; pos < end; pos++ {
					if _, err := writer.store.Lookup(pos); err != nil {
						continue
					}
					if resp := other.call(request(remoting.ViewMessageByID, "offset", pos)); !isDenied(resp) && bodies(t, resp) != "Own" {
						t.Errorf("it read a record of %s", messages(t, resp)[0].Topic)
					}
				}
			}, quickRetries)
		})
	}
}

func TestAParkedPullIsJudgedByTheRulesOfTheMoment(t *testing.T) {
	t.Parallel()
	p := newPolicy(t, strings.Replace(accountsFile, "T=DENY", "T=SUB", 1))
	n := startClassic(t, p.on)
	root, other := dial(t, n).as("root"), dial(t, n).as("other")
	giveUp := request(remoting.SendBack, "group", "g", "offset", posOfSend(t, root.ok(sendReq("T", "x"))), "delayLevel", -1)
	root.ok(giveUp)
	other.ok(pullReq("%DLQ%g", 0))
	parked := other.start(longPoll("%DLQ%g", 1))
	other.sync()
	p.set(t, accountsFile)
	root.ok(giveUp)
	if resp := receive(t, parked); !isDenied(resp) {
		t.Errorf("got code %d and %d bytes", resp.Code, len(resp.Body))
	}
}

func TestASenderCannotClaimAnOriginThatItIsDenied(t *testing.T) {
	t.Parallel()
	n := startClassic(t, newPolicy(t, accountsFile).on)
	other := dial(t, n).as("other")
	for _, topic := range []string{"%RETRY%g", "%DLQ%g"} {
		other.denied(sendReq(topic, "x", "properties", propertiesOf("RETRY_TOPIC", "T")))
		other.ok(sendReq(topic, "x", "properties", propertiesOf("RETRY_TOPIC", "Own")))
		other.denied(batchReq(topic, []remoting.BatchEntry{{Body: []byte("x")}, {Body: []byte("y"), Properties: string(propertiesOf("RETRY_TOPIC", "T"))}}))
		reply := sendReq(topic, "x", "properties", propertiesOf("RETRY_TOPIC", "T", "REPLY_TO_CLIENT", "c"))
		reply.Code = remoting.SendReply
		other.denied(reply)
	}
}

func TestAnAdminIsHeldToItsListsInTheBrokersTopics(t *testing.T) {
	t.Parallel()
	n := startClassic(t, newPolicy(t, withLimitedAdmin).on, checksEvery(10*time.Millisecond, 1))
	root, limited := dial(t, n).as("root"), dial(t, n).as("limited")
	root.ok(sendReq("T", "later", "properties", propertiesOf("KEYS", "k", "DELAY", 18)))
	root.ok(sendReq("T", "later", "properties", propertiesOf("KEYS", "k", "TIMER_DELAY_SEC", 9999)))
	root.ok(producerHeartbeat("root", "p"))
	root.begin("half", "KEYS", "k")
	n.await(catalog.UndecidedTopic, 1)
	for _, topic := range []string{store.ScheduleTopic, deferred.TimerTopic, deferred.HalfTopic, catalog.UndecidedTopic} {
		root.ok(byKey(topic, "k"))
		limited.want(remoting.QueryNotFound, byKey(topic, "k"))
	}
	root.ok(pullReq(catalog.UndecidedTopic, 0))
	limited.denied(pullReq(catalog.UndecidedTopic, 0))

	wholeLog := request(remoting.ReadLog, "pos", 0, "length", 100)
	root.ok(wholeLog)
	limited.denied(wholeLog)
}

func TestConsumingDirectlyNeedsTheRightAtBothEnds(t *testing.T) {
	everywhere(t, func(t *testing.T, n, writer *node) {
		root, consumer := dial(t, n).as("root"), dialCallee(t, n)
		consumer.as("other").ok(heartbeatReq("c", "Own", "TAG", "*"))
		dialCallee(t, n).as("user").ok(heartbeatReq("d", "T", "TAG", "*"))
		writer.awaitMembers(2)
		directly := func(client, topic string) *remoting.Command {
			return request(remoting.ConsumeDirectly, "consumerGroup", "g", "clientId", client, "msgId", root.ok(sendReq(topic, topic)).Get("msgId"))
		}
		root.denied(directly("c", "T"))
		dial(t, n).as("limited").denied(directly("d", "T"))

		answer := root.start(directly("c", "Own"))
		asked := receive(t, consumer.requests)
		if consumer.answer(asked, request(remoting.Success)); bodies(t, asked) != "Own" {
			t.Errorf("the consumer got %q", bodies(t, asked))
		}
		check(t, receive(t, answer), remoting.Success)
	}, newPolicy(t, withLimitedAdmin).on)
}

func TestADefaultReachesRepliesAndTracesOnlyIfNoTopicIsDenied(t *testing.T) {
	t.Parallel()
	n := startClassic(t, func(_ *store.Options, o *options) { o.Topics.HasTrace = true }, newPolicy(t, accountsFile+`
- {accessKey: every, secretKey: everyevery, defaultTopicPerm: SUB, defaultGroupPerm: SUB}
- {accessKey: named, secretKey: namednamed, topicPerms: [DefaultCluster_REPLY_TOPIC=SUB, RMQ_SYS_TRACE_TOPIC=SUB], defaultGroupPerm: SUB}
`).on)
	other := dial(t, n).as("other")
	for _, topic := range []string{"DefaultCluster_REPLY_TOPIC", "RMQ_SYS_TRACE_TOPIC"} {
		pos := posOfSend(t, dial(t, n).as("root").ok(sendReq(topic, "about T", "properties", propertiesOf("KEYS", "k"))))
		other.denied(pullReq(topic, 0))
		other.denied(request(remoting.ViewMessageByID, "offset", pos))
		other.want(remoting.QueryNotFound, byKey(topic, "k"))
		dial(t, n).as("every").ok(pullReq(topic, 0))
		dial(t, n).as("named").ok(pullReq(topic, 0))
	}
}

func TestAProducerThatMayNotReadIsAskedOnlyAboutItsOwnHalves(t *testing.T) {
	guarded(t, func(t *testing.T, n, writer *node) {
		sends := dialCallee(t, n)
		sends.as("sends").ok(producerHeartbeat("sends", "p"))
		writer.awaitProducers("p", 1)
		dial(t, n).as("user").begin("theirs")
		end := sends.begin("own")
		for range 5 {
			if got := bodies(t, receive(t, sends.requests)); got != "own" {
				t.Fatalf("it was asked about %q", got)
			}
		}
		sends.ok(end(record.Committed))
		n.await("T", 1)
		if m := messages(t, dial(t, n).as("user").ok(pullReq("T", 0)))[0]; m.Properties.Get(deferred.Sender) != "" {
			t.Errorf("a consumer sees %q", m.Properties)
		}
	}, checksEvery(10*time.Millisecond, 1000))
}

func TestAHalfWhoseAccountIsGoneIsStillChecked(t *testing.T) {
	t.Parallel()
	p := newPolicy(t, accountsFile)
	n := startClassic(t, p.on, checksEvery(10*time.Millisecond, 1000))
	sends := dialCallee(t, n)
	sends.as("sends").ok(producerHeartbeat("sends", "p"))
	dial(t, n).as("user").begin("orphan")
	p.set(t, strings.Replace(accountsFile, "accessKey: user", "accessKey: renamed", 1))
	check(t, receive(t, sends.requests), remoting.CheckTransaction)
}

func TestAnOriginGetsItsGroupsNamespace(t *testing.T) {
	t.Parallel()
	n := startClassic(t, newPolicy(t, accountsFile+
		"- {accessKey: spaced, secretKey: spacedspaced, topicPerms: [ns%U=PUB|SUB], groupPerms: [ns%g=SUB]}\n"+
		"- {accessKey: apart, secretKey: apartapart, defaultTopicPerm: SUB, defaultGroupPerm: SUB, topicPerms: [ns%U=DENY]}\n").on)
	spaced := dial(t, n).as("spaced")
	spaced.ok(sendReq("ns%U", "x"))
	pos := posOfSend(t, spaced.ok(sendReq("%RETRY%ns%g", "x", "properties", propertiesOf("RETRY_TOPIC", "U"))))
	spaced.ok(request(remoting.ViewMessageByID, "offset", pos))
	dial(t, n).as("apart").denied(request(remoting.ViewMessageByID, "offset", pos))
}
