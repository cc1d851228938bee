package broker

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"

	"dlnode/internal/base/acl"
	"dlnode/internal/server/remoting"
)

// A Visitor is a user of the console. Its requests come over a connection inside this
// process, signed with its keys, and are judged as any client's are, with two differences:
//
//   - No whitelist applies, here or on the leader. A browser's address may be a proxy's.
//   - What this replica can answer, it does, so the console works without a leader.
type Visitor struct {
	b                    *Broker
	account              *acl.Account // nil without access control
	accessKey, secretKey string
}

// visitorHost is every visitor's address, which no TCP connection has.
var visitorHost = netip.AddrPortFrom(netip.IPv4Unspecified(), 0)

// visiting reports whether c is a visitor's own connection, and not one that forwards for it.
func (c *conn) visiting() bool { return c.bornHost == visitorHost && !c.forwarded }

// Admit checks a pair of keys. Without access control it takes any.
func (b *Broker) Admit(accessKey, secretKey string) (v *Visitor, err error) {
	v = &Visitor{b: b, accessKey: accessKey, secretKey: secretKey}
	if rules := b.opts.Security.Rules; rules != nil {
		if v.account, err = rules().Login(accessKey, secretKey); err != nil {
			return nil, err
		}
	}
	return v, nil
}

// Dial connects the visitor to this node, whatever the address.
func (v *Visitor) Dial(context.Context, string) (*remoting.Client, error) {
	b := v.b
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.serving.Err() != nil { // otherwise Close has yet to list the connections
		return nil, errStopping
	}
	near, far := net.Pipe()
	c := newConn(b, far)
	c.bornHost = visitorHost
	b.seats.move(c, nodeSeat) // a node that is full of clients is worth looking at
	b.conns[c] = struct{}{}
	b.connected.Go(func() { b.serveConn(c) })
	client := remoting.NewClient(near, nil)
	if v.account != nil {
		client.Sign = func(req *remoting.Command) { acl.Sign(req, v.accessKey, v.secretKey) }
	}
	return client, nil
}

// may holds the visitor to the rule of a request that has this one field.
func (v *Visitor) may(code int32, field, value string) error {
	r := rules[code]
	if v.account == nil || r.who == operators && v.account.Admin() == nil {
		return nil
	}
	rights, err := r.needs(v.b, &remoting.Command{Code: code, Fields: []remoting.Field{{Name: field, Value: value}}}, nil)
	for _, right := range rights {
		err = cmp.Or(err, holds(v.account, right))
	}
	if err != nil {
		return denied(err)
	}
	return nil
}

// MayRead refuses a topic whose messages the visitor may not look up.
func (v *Visitor) MayRead(topic string) error { return v.may(remoting.QueryMessage, "topic", topic) }

// MayWatch refuses a group whose progress the visitor may not see.
func (v *Visitor) MayWatch(group string) error {
	return v.may(remoting.GetConsumeStats, "consumerGroup", group)
}

// Sees reports whether the visitor may see a topic's name and figures.
func (v *Visitor) Sees(topic string) bool {
	return v.may(remoting.GetTopicStats, "topic", topic) == nil
}

// Topics returns the topics that the visitor sees, by name.
func (v *Visitor) Topics() []string {
	return slices.DeleteFunc(v.b.topicNames(), func(name string) bool { return !v.Sees(name) })
}

// Lags has each group that the visitor may watch, with its lag in each topic that the visitor sees.
func (v *Visitor) Lags() map[string]map[string]int64 {
	lags := map[string]map[string]int64{}
	for group := range v.b.store.MetaTable(groupsTable) {
		if v.MayWatch(group) == nil {
			lags[group] = map[string]int64{}
		}
	}
	for l := range v.b.Backlogs() {
		if lags[l.Group] != nil && v.Sees(l.Topic) {
			lags[l.Group][l.Topic] += l.Lag()
		}
	}
	return lags
}

// TakesRetries reports whether a message that is sent back for a group is kept, as far as this replica knows.
func (b *Broker) TakesRetries(group string) bool {
	g, _, _ := b.group(group)
	return g.RetryQueues > 0
}

// DeadLetterTopic names the topic of a group's dead letters.
func DeadLetterTopic(group string) string { return deadLetterPrefix + group }

// RetryTopic names the topic of a group's retries.
func RetryTopic(group string) string { return retryPrefix + group }

// IsSystemTopic reports whether a topic is the broker's own, or one that it keeps for a group.
func (b *Broker) IsSystemTopic(name string) bool {
	_, builtin := b.topics.builtin[name]
	return builtin && !b.hasTopic(name) || reserved(name) || groupOfTopic(name) != ""
}

// Name is the cluster's and the broker's, for people.
func (b *Broker) Name() string { return b.opts.ClusterName + " / " + b.opts.BrokerName }

// Pulse never waits for the disk or the network.
func (b *Broker) Pulse() remoting.Pulse {
	t := b.store.Meter().Traffic()
	return remoting.Pulse{Status: b.status().Body, MessagesIn: t.MessagesIn, BytesIn: t.BytesIn, MessagesOut: t.MessagesOut, Sends: t.Send.Buckets[:]}
}

func init() {
	serve(map[int32]handler{remoting.GetPulse: onThisNode(noFields, func(b *Broker, _ nothing) (*remoting.Command, error) {
		return &remoting.Command{Body: toJSON(b.Pulse())}, nil
	})})
}
