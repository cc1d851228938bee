package broker

import (
	"encoding/json"
	"fmt"

	"dlnode/internal/base/acl"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// audience is who may make a request at all.
type audience int

const (
	nobody    audience = iota
	anyone             // signed or not
	accounts           // any account that has the rule's rights
	operators          // the same, or any admin
	admins
	fullAdmins // those admins that have SUB on every topic
	nodes
)

// A rule says what a request needs while access control is on. A signature covers
// neither the code nor the fields' names, so needs must read exactly what the
// handler acts on. What a stored record needs, its handler checks: see viewer.
type rule struct {
	who   audience
	needs needs
	// lasting marks a request that goes on having effect, and so must be revocable.
	lasting bool
}

// needs appends to rights those that req needs.
type needs func(b *Broker, req *remoting.Command, rights []acl.Right) ([]acl.Right, error)

var (
	anyAccount = rule{who: accounts}
	adminOnly  = rule{who: admins}
	backingUp  = rule{who: fullAdmins}
	consuming  = rule{who: accounts, needs: named("consumerGroup", "topic", acl.Sub)}
	pulling    = rule{who: accounts, needs: consuming.needs, lasting: true}
	locking    = rule{who: accounts, needs: lockNeeds}
	ofGroup    = rule{who: operators, needs: named("consumerGroup", "", 0)}
	ofTopic    = rule{who: operators, needs: named("", "topic", acl.Pub|acl.Sub)}
	resetting  = rule{who: operators, needs: named("group", "topic", acl.Sub)}
)

// rules must have every request in handlers. One that it lacks is refused.
var rules = map[int32]rule{
	// A RocketMQ name server checks nothing, and stock clients count on that for these two.
	remoting.GetRoute:     {who: anyone},
	remoting.GetTopicList: {who: anyone},
	remoting.ProveNode:    {who: anyone},

	remoting.SendMessage:          {who: accounts, needs: sendNeeds(&longNames)},
	remoting.SendMessageV2:        {who: accounts, needs: sendNeeds(&shortNames)},
	remoting.SendBatch:            {who: accounts, needs: sendNeeds(&shortNames)},
	remoting.PullMessage:          pulling,
	remoting.LitePullMessage:      pulling,
	remoting.QueryConsumerOffset:  consuming,
	remoting.UpdateConsumerOffset: consuming,
	remoting.Heartbeat:            {who: accounts, needs: heartbeatNeeds, lasting: true},
	remoting.UnregisterClient:     {who: accounts, needs: unregisterNeeds},
	remoting.SendBack:             {who: accounts, needs: named("group", "", 0)},
	remoting.QueryMessage:         {who: accounts, needs: named("", "topic", acl.Sub)},
	remoting.ViewMessageByID:      anyAccount,
	remoting.FindCopies:           {who: accounts, needs: copiesNeeds},
	remoting.DescribeGroups:       {who: operators, needs: describeNeeds},
	remoting.GetReaders:           {who: accounts, needs: named("", "topic", acl.Sub)},
	remoting.EndTransaction:       anyAccount,
	remoting.SendReply:            {who: accounts, needs: replyNeeds(&longNames)},
	remoting.SendReplyV2:          {who: accounts, needs: replyNeeds(&shortNames)},
	remoting.LockQueues:           locking,
	remoting.UnlockQueues:         locking,
	remoting.QueryAssignment:      {who: accounts, needs: assignmentNeeds},
	remoting.CheckFilter:          anyAccount, // it only parses

	remoting.GetConsumerList:        ofGroup,
	remoting.GetConsumeStats:        {who: operators, needs: progressNeeds},
	remoting.GetConsumerConnections: ofGroup,
	remoting.GetQueue:               ofTopic,
	remoting.GetMinOffset:           ofTopic,
	remoting.GetMaxOffset:           ofTopic,
	remoting.SearchOffset:           ofTopic,
	remoting.GetEarliestTime:        ofTopic,
	remoting.GetTopicStats:          ofTopic,
	remoting.GetTopicConfig:         ofTopic,
	remoting.GetTopicConsumers:      ofTopic,
	remoting.ResetOffsets:           resetting,
	remoting.PreviewReset:           resetting,

	remoting.GetClusterInfo:   anyAccount,
	remoting.GetClusterTopics: anyAccount,
	remoting.GetSystemTopics:  anyAccount,
	remoting.GetRuntimeInfo:   anyAccount,
	remoting.GetStatus:        anyAccount,

	remoting.GetProducerConnections: adminOnly,
	remoting.GetConsumerInfo:        adminOnly,
	remoting.ConsumeDirectly:        adminOnly,
	remoting.GetTopicConfigs:        adminOnly,
	remoting.GetAllOffsets:          adminOnly,
	remoting.GetDelayOffsets:        adminOnly,
	remoting.GetTimerCheckpoint:     adminOnly,
	remoting.GetTimerMetrics:        adminOnly,
	remoting.GetRequestModes:        adminOnly,
	remoting.GetGroupConfigs:        adminOnly,
	remoting.GetBrokerConfig:        adminOnly,
	remoting.ViewStats:              adminOnly,
	remoting.GetKV:                  adminOnly,
	remoting.ListKV:                 adminOnly,
	remoting.PutKV:                  adminOnly,
	remoting.DeleteKV:               adminOnly,
	remoting.CreateTopic:            adminOnly,
	remoting.DeleteTopic:            adminOnly,
	remoting.DeleteTopicRoute:       adminOnly,
	remoting.CreateGroup:            adminOnly,
	remoting.DeleteGroup:            adminOnly,
	remoting.CleanExpiredQueues:     adminOnly,
	remoting.CleanUnusedTopics:      adminOnly,
	remoting.DeleteExpiredLog:       adminOnly,
	remoting.ListMembers:            adminOnly,
	remoting.AddMember:              adminOnly,
	remoting.RemoveMember:           adminOnly,
	remoting.TransferLeader:         adminOnly,
	remoting.PlanRecovery:           adminOnly,
	remoting.Recover:                adminOnly,
	remoting.GetDigest:              adminOnly,
	remoting.OfferBackup:            backingUp,
	remoting.ReadLog:                backingUp,
	remoting.ReadBase:               backingUp,
	remoting.Promote:                adminOnly,

	remoting.Forward:  {who: nodes},
	remoting.HandOver: {who: nodes},
	remoting.GetPulse: {who: nodes},

	remoting.GetUnread:     {who: nodes},
	remoting.GetHoldings:   {who: nodes},
	remoting.LookUpReplica: {who: nodes},
	remoting.ReadReplica:   {who: nodes},
}

// named needs the group and the topic that are in these fields, of which either may be "".
func named(groupField, topicField string, perm acl.Perm) needs {
	return func(_ *Broker, req *remoting.Command, rights []acl.Right) ([]acl.Right, error) {
		if groupField != "" {
			rights = append(rights, acl.Group(req.Get(groupField)))
		}
		if topicField != "" {
			rights = append(rights, acl.Topic(req.Get(topicField), perm))
		}
		return rights, nil
	}
}

func heartbeatNeeds(_ *Broker, req *remoting.Command, rights []acl.Right) ([]acl.Right, error) {
	var hb heartbeatBody
	if len(req.Body) > maxHeartbeat {
		return nil, fmt.Errorf("heartbeat of %d bytes: want at most %d", len(req.Body), maxHeartbeat)
	}
	if err := json.Unmarshal(req.Body, &hb); err != nil {
		return nil, fmt.Errorf("heartbeat: %w", err)
	}
	for _, c := range hb.Consumers {
		rights = append(rights, acl.Group(c.Group))
		for _, s := range c.Subscriptions {
			rights = append(rights, acl.Topic(s.Topic, acl.Sub))
		}
	}
	return rights, nil
}

// sendNeeds keeps a sender from passing off a retry or dead letter as a copy from a topic that it has no right to.
// A body that reads as a batch is judged as one, whatever the header says.
func sendNeeds(names *sendNames) needs {
	return func(b *Broker, req *remoting.Command, rights []acl.Right) ([]acl.Right, error) {
		m := store.Message{Topic: req.Get(names.topic)}
		rights = append(rights, acl.Topic(m.Topic, acl.Pub))
		if groupOfTopic(m.Topic) == "" {
			return rights, nil
		}
		m.Properties = store.Properties(req.Get(names.properties))
		b.attribute(&m, req)
		rights = append(rights, acl.Topic(Origin(&m), acl.Pub|acl.Sub))
		for entry, rest, err := remoting.CutBatchEntry(req.Body); err == nil; entry, rest, err = remoting.CutBatchEntry(rest) {
			m.Properties = store.Properties(entry.Properties)
			rights = append(rights, acl.Topic(Origin(&m), acl.Pub|acl.Sub))
		}
		return rights, nil
	}
}

// replyNeeds does not ask for the reply topic to be listed, since RocketMQ checks nothing there.
func replyNeeds(names *sendNames) needs {
	asSend := sendNeeds(names)
	return func(b *Broker, req *remoting.Command, rights []acl.Right) ([]acl.Right, error) {
		if topic := req.Get(names.topic); topic == b.opts.replyTopic() {
			return append(rights, acl.Right{Name: topic, Perm: acl.Pub, Implied: true}), nil
		}
		return asSend(b, req, rights)
	}
}

func lockNeeds(_ *Broker, req *remoting.Command, rights []acl.Right) ([]acl.Right, error) {
	f := fields{req: req}
	r := parseLockRequest(&f)
	for _, q := range r.Queues {
		rights = append(rights, acl.Topic(q.Topic, acl.Sub))
	}
	return append(rights, acl.Group(r.Group)), f.err
}

func progressNeeds(_ *Broker, req *remoting.Command, rights []acl.Right) ([]acl.Right, error) {
	if topic := req.Get("topic"); topic != "" {
		rights = append(rights, acl.Topic(topic, acl.Pub|acl.Sub))
	}
	return append(rights, acl.Group(req.Get("consumerGroup"))), nil
}

func copiesNeeds(_ *Broker, req *remoting.Command, rights []acl.Right) ([]acl.Right, error) {
	if topic := req.Get("topic"); topic != "" {
		rights = append(rights, acl.Topic(topic, acl.Sub))
	}
	return rights, nil
}

func unregisterNeeds(_ *Broker, req *remoting.Command, rights []acl.Right) ([]acl.Right, error) {
	if group := req.Get("consumerGroup"); group != "" {
		rights = append(rights, acl.Group(group))
	}
	return rights, nil
}
