package clientport

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"dlnode/internal/base/acl"
	"dlnode/internal/broker/members"
	"dlnode/internal/server/remoting"
)

func heartbeatWith(consumer string) []byte {
	return []byte(`{"clientID":"app@1","consumerDataSet":[{"groupName":"g",` + consumer + `}]}`)
}

// passedOn returns what a follower sends its leader for a client's heartbeat.
func passedOn(h heartbeatBody) *remoting.Command {
	return heartbeatOf(members.NewMembership(h.typed(remoting.Sender{}, 0), acl.Caller{}, true))
}

func TestEverySpellingOfAHeartbeatGivesJavasNames(t *testing.T) {
	push := consumerData{
		Group: "g", Type: "CONSUME_PASSIVELY", Model: "CLUSTERING", From: "CONSUME_FROM_FIRST_OFFSET",
		Subscriptions: []subscription{{Topic: "T", Expression: "a", Version: 1700000000000}},
	}
	for sent, want := range map[string]consumerData{
		`"consumeType":"CONSUME_PASSIVELY","messageModel":"CLUSTERING","consumeFromWhere":"CONSUME_FROM_FIRST_OFFSET",
			"subscriptionDataSet":[{"topic":"T","subString":"a","subVersion":1700000000000}]`: push,
		`"consumeType":1,"messageModel":1,"consumeFromWhere":4,
			"subscriptionDataSet":[{"topic":"T","subString":"a","subVersion":"1700000000000","codeSet":[0],"tagsSet":["a"]}]`: push,
		`"consumeType":0,"messageModel":0,"consumeFromWhere":5`: {
			Group: "g", Type: "CONSUME_ACTIVELY", Model: "BROADCASTING", From: "CONSUME_FROM_TIMESTAMP",
		},
		`"consumeType":null,"messageModel":"BroadCasting","consumeFromWhere":"UNKNOWN"`: {Group: "g", Model: "BROADCASTING"},
	} {
		sentBody := must(parseHeartbeat(&remoting.Command{Body: heartbeatWith(sent)}))(t)
		for _, got := range []heartbeatBody{sentBody, must(parseHeartbeat(passedOn(sentBody)))(t)} {
			if diff := cmp.Diff(want, got.Consumers[0]); diff != "" {
				t.Errorf("%s (-want +got):\n%s", sent, diff)
			}
		}
	}
}

func TestABadValueInAHeartbeatIsNamed(t *testing.T) {
	for sent, want := range map[string]string{
		`"consumeType":3`:                              "consumeType is 3",
		`"messageModel":-1`:                            "messageModel is -1",
		`"messageModel":0.5`:                           "messageModel is 0.5",
		`"consumeFromWhere":[]`:                        "consumeFromWhere is neither",
		`"subscriptionDataSet":[{"subVersion":"1.5"}]`: "subVersion is 1.5",
		`"subscriptionDataSet":[{"subVersion":"now"}]`: "now",
	} {
		if _, err := parseHeartbeat(&remoting.Command{Body: heartbeatWith(sent)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", sent, err, want)
		}
	}
}

func TestAnAbridgedHeartbeatIsAskedForItsSubscriptions(t *testing.T) {
	t.Parallel()
	c := dial(t, startClassic(t))
	c.ok(sendReq("T", "m"))
	c.ok(heartbeatReq("app@1", "T", "TAG", "*"))
	abridged := `{"clientID":"app@1","heartbeatFingerprint":7,"withoutSub":true,"consumerDataSet":[{"groupName":"g"}]}`
	check(t, c.ok(withBody(request(remoting.Heartbeat), abridged)), remoting.Success, "IS_SUB_CHANGE", "true")
	c.ok(pullReq("T", 0, "sysFlag", 0)) // by the subscription that it had
}
