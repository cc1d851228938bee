package broker

import (
	"strings"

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

// addresses returns the group as clients see it, and a follower's address if
// one is up. Without a leader this node takes id 0: it can serve reads, and will
// forward writes once there is one. So does a slave without its master, since the
// Go client reads and commits offsets at id 0 only.
//
// Members that are down are left out, because the Go client abandons a round of
// heartbeats at the first address that fails.
func (b *Broker) addresses() (group brokerData, follower string) {
	if b.opts.Balancer != "" {
		return brokerData{map[int]string{0: b.opts.Balancer}, b.opts.BrokerName, b.opts.ClusterName}, ""
	}
	status := b.store.Status()
	master := status.ID
	group = brokerData{Addrs: map[int]string{0: b.opts.Advertise}, Name: b.opts.BrokerName, Cluster: b.opts.ClusterName}
	if m, self, ok := b.store.Leader(); ok && !self && m.ClientAddr != "" {
		master, group.Addrs[0] = m.ID, m.ClientAddr
	}
	if isClassic(status.Role) {
		b.addSlaves(group.Addrs, status)
		return group, "" // a slave takes over no sends, so it gets no alias
	}
	for i, m := range status.Members {
		if m.ID == status.ID {
			m = store.Member{ID: m.ID, ClientAddr: b.opts.Advertise, Reachable: true, Learner: m.Learner}
		}
		if m.ID == master || !m.Reachable || m.Learner || m.ClientAddr == "" {
			continue
		}
		group.Addrs[i+1] = m.ClientAddr
		if follower == "" {
			follower = m.ClientAddr
		}
	}
	return group, follower
}

// routeOf lists the group and, after it, a write-only alias that a follower
// serves. Stock producers refresh routes every 30 s but retry at once on another
// broker name, so the alias carries them past a dead leader.
func (b *Broker) routeOf(name string, t topic) *remoting.Command {
	t.Perm &= int32(b.opts.Permission) | permInherit
	group, follower := b.addresses()
	brokers := []brokerData{group}
	queues := []queueData{{group.Name, t.Perm, t.ReadQueues, t.SysFlag, t.WriteQueues}}
	if follower != "" && !b.opts.DisableFailoverRoutes && t.Perm&permWrite != 0 && !strings.HasPrefix(name, retryPrefix) {
		alias := group.Name + aliasSuffix
		brokers = append(brokers, brokerData{map[int]string{0: follower}, alias, group.Cluster})
		queues = append(queues, queueData{alias, permWrite, t.ReadQueues, t.SysFlag, t.WriteQueues})
	}
	return &remoting.Command{Body: toJSON(map[string]any{
		"brokerDatas": brokers, "filterServerTable": struct{}{}, "queueDatas": queues,
	})}
}

// route answers from this replica if it knows the topic and the leader. Clients
// keep a route for 30 s, so one asked for during an election waits for its end.
func (c *conn) route(req *remoting.Command) error {
	f := fields{req: req}
	name, to := f.topic("topic"), callerOf(req)
	if f.err != nil {
		return f.err
	}
	if t, err := c.b.topic(name); err == nil && c.b.leader().known() {
		c.reply(to, c.b.routeOf(name, t))
		return nil
	}
	name = strings.Clone(name)
	asker := req.Sender
	c.askLeader(name, 0, func(facts queueFacts, err error) {
		if t, localErr := c.b.topic(name); localErr == nil && hasCode(err, remoting.ServiceNotAvailable) {
			facts.Topic, err = t, nil
		}
		if t, ok := c.b.comingRetryTopic(name, asker); ok && hasCode(err, remoting.TopicNotExist) {
			facts.Topic, err = t, nil
		}
		if err != nil {
			c.reply(to, failure(err))
			return
		}
		c.reply(to, c.b.routeOf(name, facts.Topic))
	})
	return nil
}

func (b *Broker) clusterInfo() *remoting.Command {
	group, _ := b.addresses()
	return &remoting.Command{Body: toJSON(map[string]any{
		"brokerAddrTable":  map[string]brokerData{group.Name: group},
		"clusterAddrTable": map[string][]string{group.Cluster: {group.Name}},
	})}
}
