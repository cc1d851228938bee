package broker

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"dlnode/internal/base/record"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// connection is RocketMQ's Connection.
type connection struct {
	ID   string `json:"clientId"`
	Addr string `json:"clientAddr"`
	remoting.Sender
}

func connectionSet(clients []online) (set []connection) {
	for _, o := range clients {
		set = append(set, connection{o.clientID, o.conn.bornHost.String(), o.sender})
	}
	return set
}

// shownSubscription is RocketMQ's SubscriptionData.
type shownSubscription struct {
	subscription
	Tags  []string `json:"tagsSet"`
	Codes []int64  `json:"codeSet"`
}

// consumerConnections lists a group's members, and its newest subscription to each topic.
func (b *Broker) consumerConnections(group string) (*remoting.Command, error) {
	clients := b.groups.clients(&b.groups.members, group)
	if len(clients) == 0 {
		return nil, refuse(remoting.ConsumerNotOnline, "group %s has no consumer online", group)
	}
	table := map[string]shownSubscription{}
	for _, o := range clients {
		member := o.groups[group]
		for _, s := range member.data.Subscriptions {
			if known, ok := table[s.Topic]; ok && known.Version >= s.Version {
				continue
			}
			shown := shownSubscription{s, append([]string{}, member.filters[s.Topic].Tags...), []int64{}}
			for _, tag := range shown.Tags {
				shown.Codes = append(shown.Codes, record.TagCode(tag))
			}
			table[s.Topic] = shown
		}
	}
	last := slices.MaxFunc(clients, func(a, b online) int { return a.at.Compare(b.at) }).groups[group].data
	return &remoting.Command{Body: toJSON(struct {
		Connections   []connection                 `json:"connectionSet"`
		Subscriptions map[string]shownSubscription `json:"subscriptionTable"`
		Type          string                       `json:"consumeType,omitempty"`
		Model         string                       `json:"messageModel,omitempty"`
		From          string                       `json:"consumeFromWhere,omitempty"`
	}{connectionSet(clients), table, last.Type, last.Model, last.From})}, nil
}

func producerGroupField(f *fields) string { return f.text("producerGroup") }

func (b *Broker) producerConnections(group string) (*remoting.Command, error) {
	clients := b.groups.clients(&b.groups.producing, group)
	if len(clients) == 0 {
		return nil, fmt.Errorf("producer group %.255q has no producer online", group)
	}
	return &remoting.Command{Body: toJSON(map[string][]connection{"connectionSet": connectionSet(clients)})}, nil
}

// question is a tool's request that one consumer answers.
type question struct {
	group, clientID string
	pos             int64 // of the message to consume, if that is what it asks
}

func parseQuestion(f *fields) question {
	q := question{group: f.group(), clientID: f.text("clientId")}
	if f.req.Code != remoting.ConsumeDirectly {
		return q
	}
	const shortID, longID, posDigits = 32, 56, 16
	id := f.text("msgId")
	if _, err := hex.DecodeString(id); err != nil || len(id) != shortID && len(id) != longID {
		f.check(fmt.Errorf("field msgId is %.60q: want an offset id of %d or %d hex digits", id, shortID, longID))
		return q
	}
	var err error
	if q.pos, err = strconv.ParseInt(id[len(id)-posDigits:], 16, 64); err != nil {
		f.check(fmt.Errorf("field msgId: %s names no position in the log", id))
	}
	return q
}

// questionJob counts as a write, so that no message is consumed twice on one request.
var questionJob = jobKind{write: true, replyCost: laneBudget / 16, lead: func(j *job) func() {
	return func() {
		b := j.c.b
		if b.store.ConfirmLeader(b.ctx) != nil && !b.onSlave() {
			j.recall(store.ErrNotLeader)
			return
		}
		q := parseQuestion(&fields{req: &j.req})
		to, req, err := b.prepareQuestion(q, &j.req)
		if err == nil && req.Code == remoting.ConsumeDirectly {
			err = j.c.checkRead(&j.req, req.Body, to.member())
		}
		if err != nil {
			j.finish(failure(err))
			return
		}
		to.call(req, callLimit, func(resp *remoting.Command, err error) {
			if err != nil {
				if resp = failure(fmt.Errorf("consumer %q of group %s: %w", q.clientID, q.group, err)); errors.Is(err, errCallTimeout) {
					resp.Code = remoting.ConsumerTimeout
				}
			}
			// Without fields, a consumer's answer cannot pass for a node's.
			j.finish(&remoting.Command{Code: resp.Code, Remark: resp.Remark, Body: resp.Body})
		})
	}
}}

// prepareQuestion passes on only the fields that a consumer reads, and so none of the asker's credentials.
func (b *Broker) prepareQuestion(q question, asked *remoting.Command) (*conn, *remoting.Command, error) {
	clients := b.groups.clients(&b.groups.members, q.group)
	i := slices.IndexFunc(clients, func(o online) bool { return o.clientID == q.clientID })
	if i < 0 {
		return nil, nil, fmt.Errorf("consumer %.255q of group %s is not online", q.clientID, q.group)
	}
	req := &remoting.Command{Code: asked.Code, Encoding: clients[i].encoding}
	for _, name := range []string{"consumerGroup", "clientId", "jstackEnable", "msgId", "topic"} {
		if value := asked.Get(name); value != "" {
			req.Add(name, value)
		}
	}
	var err error
	if req.Code == remoting.ConsumeDirectly {
		req.Add("brokerName", b.opts.BrokerName)
		req.Body, err = b.store.Lookup(q.pos)
	}
	return clients[i].conn, req, err
}
