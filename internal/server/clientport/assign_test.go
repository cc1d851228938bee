package clientport

import (
	"fmt"
	"strings"
	"testing"

	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

func assignReq(id, strategy string) *remoting.Command {
	return withBody(request(remoting.QueryAssignment), fmt.Sprintf(
		`{"topic":"T","consumerGroup":"g","clientId":%q,"strategyName":%q,"messageModel":"CLUSTERING"}`, id, strategy))
}

func TestAssignment(t *testing.T) {
	everywhere(t, func(t *testing.T, n, _ *node) {
		c := dial(t, n)
		for _, id := range []string{"c", "a", "b"} {
			dial(t, n).ok(heartbeatReq(id, "T", "TAG", "*"))
		}
		for _, test := range []struct {
			queues         int
			strategy, want string
		}{
			{8, "AVG", "[0 1 2][3 4 5][6 7]"},
			{7, "AVG", "[0 1 2][3 4][5 6]"},
			{2, "AVG", "[0][1][]"},
			{7, "AVG_BY_CIRCLE", "[0 3 6][1 4][2 5]"},
		} {
			c.ok(topicReq("T", test.queues))
			testutil.Eventually(t, "the assignment "+test.want, func() bool {
				got := ""
				for _, id := range []string{"a", "b", "c"} {
					resp := c.call(assignReq(id, test.strategy))
					if resp.Code != remoting.Success {
						return false
					}
					var ids []int32
					for _, a := range decode[struct{ MessageQueueAssignments []assignment }](t, resp).MessageQueueAssignments {
						ids = append(ids, a.Queue.ID)
					}
					got += fmt.Sprint(ids)
				}
				return got == test.want
			})
		}
		wantRefusal(t, c, remoting.SystemError, assignReq("stranger", "AVG"), "no heartbeat")
		wantRefusal(t, c, remoting.SystemError, assignReq("a", "MACHINE_ROOM"), "want AVG or")
		wantRefusal(t, c, remoting.SystemError, assignReq(strings.Repeat("a", maxAssignmentRequest), "AVG"), "want at most")
	})
}

func TestNoAssignmentInALargerCluster(t *testing.T) {
	t.Parallel()
	nameServer := reserve(t)
	n := startClassic(t, func(_ *store.Options, o *options) { o.port.NameServers.Addrs = []string{nameServer} })
	wantRefusal(t, dial(t, n), remoting.NotSupported, assignReq("a", "AVG"), "clientRebalance")
}

func TestAPopRetrySubscriptionDoesNotWinAMemberEveryQueue(t *testing.T) {
	t.Parallel()
	n := startClassic(t)
	first, second := dial(t, n), dial(t, n)
	first.ok(topicReq("T", 2))
	second.ok(heartbeatReq("b", "T", "TAG", "*"))
	for _, topic := range []string{"%RETRY%g_T", "%RETRY%g+T"} {
		hb := heartbeatReq("a", "T", "TAG", "*")
		first.ok(withBody(hb, strings.Replace(string(hb.Body), `"subscriptionDataSet":[`, `"subscriptionDataSet":[{"topic":"`+topic+`"},`, 1)))
		wantBody(t, second.ok(request(remoting.GetConsumerList, "consumerGroup", "g")), `["a","b"]`)
	}
}
