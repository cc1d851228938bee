package clientport

import (
	"cmp"
	"strings"

	"dlnode/internal/base/record"
	"dlnode/internal/base/schema"
	"dlnode/internal/broker"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// aliasSuffix makes the second broker name in a route. It sorts after the first.
const aliasSuffix = "-failover"

// brokerData is RocketMQ's BrokerData. Id 0 takes the writes.
type brokerData struct {
	Addrs   map[int]string `json:"brokerAddrs"`
	Name    string         `json:"brokerName"`
	Cluster string         `json:"cluster"`
}

type queueData struct {
	Name        string `json:"brokerName"`
	Perm        int32  `json:"perm"`
	ReadQueues  int32  `json:"readQueueNums"`
	SysFlag     int32  `json:"topicSysFlag"`
	WriteQueues int32  `json:"writeQueueNums"`
}

// Only the Go client gets the route of a retry topic ahead of time: nothing else makes
// it ask again, and mqadmin tells by this route whether a group exists.
func decodeRouteQuery(x *exchange) broker.RouteQuery {
	return broker.RouteQuery{Topic: x.topic(), Early: x.req.Sender.IsStockGo()}
}

// encodeRoute lists the group and, after it, a write-only alias that a follower
// serves. Stock producers refresh routes every 30 s but retry at once on another
// broker name, so the alias carries them past a dead leader.
func encodeRoute(x *exchange, t schema.Topic) *remoting.Command {
	s := x.c.s
	addrs, name, cluster := s.broker.Addresses(), s.core.BrokerName, s.core.ClusterName
	brokers := []brokerData{{addrs.ByID, name, cluster}}
	queues := []queueData{{name, t.Perm, t.ReadQueues, t.SysFlag, t.WriteQueues}}
	if addrs.Follower != "" && !s.opts.DisableFailoverRoutes && t.Perm&schema.PermWrite != 0 && !strings.HasPrefix(x.topic(), record.RetryPrefix) {
		brokers = append(brokers, brokerData{map[int]string{0: addrs.Follower}, name + aliasSuffix, cluster})
		queues = append(queues, queueData{name + aliasSuffix, schema.PermWrite, t.ReadQueues, t.SysFlag, t.WriteQueues})
	}
	return jsonBody(map[string]any{"brokerDatas": brokers, "filterServerTable": struct{}{}, "queueDatas": queues})
}

func encodeCluster(x *exchange, addrs broker.Addresses) *remoting.Command {
	name, cluster := x.c.s.core.BrokerName, x.c.s.core.ClusterName
	return jsonBody(map[string]any{
		"brokerAddrTable":  map[string]brokerData{name: {addrs.ByID, name, cluster}},
		"clusterAddrTable": map[string][]string{cluster: {name}},
	})
}

// exceptViaAlias finds nothing under the alias, since Java asks every broker name in the route and joins the answers.
func exceptViaAlias(keyQuery entry) entry {
	return entry{keyQuery.audience, func(c *conn, req *remoting.Command, who broker.Caller) error {
		if req.Get("bname") != c.s.core.BrokerName+aliasSuffix {
			return keyQuery.serve(c, req, who)
		}
		x := &exchange{c: c, req: req}
		q := decodeKeyQuery(x)
		err := cmp.Or(broker.FindByKey.Authorize(c.client, who, q), x.err, q.Check())
		if err == nil {
			c.reply(replyTo(req), encodeKeyHits(x, store.QueryResult{}))
		}
		return err
	}}
}
