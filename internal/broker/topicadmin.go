package broker

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"dlnode/internal/base/schema"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// deletedTable is the metadata table whose keys are the topics that were deleted
// and not made again. A deletion takes two log entries, and a send or an offset
// that was under way can land after both. So whoever makes the topic again clears
// it once more. Queues that merely lack a topic are not cleared: they may hold
// acknowledged messages.
const deletedTable = "deletedTopics"

type namedTopic struct {
	Name string `json:"topicName"`
	topic
}

// topicUpdate is a topic's new settings. Its message type stays unless that is named.
type topicUpdate struct {
	namedTopic
	messageType *string
}

func parseTopic(f *fields) (t topicUpdate) {
	t.namedTopic = namedTopic{ownTopic(f), topic{
		ReadQueues:  f.int32("readQueueNums"),
		WriteQueues: f.int32("writeQueueNums"),
		Perm:        f.int32("perm"),
		SysFlag:     f.int32Or("topicSysFlag", 0),
		Order:       f.bool("order"),
	}}
	f.check(schema.Topic(t.topic).Check())
	if kind := f.req.Get("topicFilterType"); kind != "" && kind != "SINGLE_TAG" {
		f.check(fmt.Errorf("topicFilterType %.40q is not supported: want SINGLE_TAG", kind))
	}
	var err error
	t.messageType, err = parseAttributes(f.req.Get("attributes"))
	f.check(err)
	return t
}

// ownTopic reads the name of a topic that users may create and delete.
func ownTopic(f *fields) string {
	name := f.topic("topic")
	if reserved(name) {
		f.check(fmt.Errorf("topic %s is reserved for the broker", name))
	}
	return name
}

// createTopic creates a topic or replaces its settings.
func (c *conn) createTopic(t topicUpdate) (*remoting.Command, error) {
	b := c.b
	defer b.publishTopics()
	defer b.topics.lock(t.Name)()
	if err := b.applyLogged(); err != nil { // the topic may look alive, with its deletion in the log
		return nil, err
	}
	if err := b.makeWay(t.Name); err != nil {
		return nil, err
	}
	old, _ := b.topic(t.Name)
	if err := b.checkShrink(t.Name, old.ReadQueues, t.ReadQueues); err != nil {
		return nil, err
	}
	if t.messageType == nil {
		t.messageType = &old.MessageType
	}
	t.MessageType = *t.messageType
	if err := b.storeTopic(t.Name, t.topic, false); err != nil || t.ReadQueues >= old.ReadQueues {
		return new(remoting.Command), err
	}
	// Sends went on while the change was being stored. If one got into a queue that is now gone, the change is taken back.
	if err := b.applyLogged(); err != nil {
		return nil, err
	}
	refusal := b.checkShrink(t.Name, old.ReadQueues, t.ReadQueues)
	if refusal == nil {
		return new(remoting.Command), nil
	}
	return nil, cmp.Or(b.storeTopic(t.Name, old, false), refusal)
}

// applyLogged returns once this replica shows all that is in its log. A write that
// timed out has let go of its topic's lock, and may still take effect.
func (b *Broker) applyLogged() error { return b.store.UpdateMeta(b.ctx) }

// storeTopic is the only way to create a topic, so that none is also marked as deleted.
func (b *Broker) storeTopic(name string, t topic, ifAbsent bool) error {
	defer b.registrar.Changed()
	return b.store.UpdateMeta(b.ctx,
		store.MetaChange{Table: topicsTable, Key: name, Value: string(toJSON(t)), IfAbsent: ifAbsent},
		store.MetaChange{Table: deletedTable, Key: name, Delete: true})
}

func (b *Broker) hasTopic(name string) bool {
	_, exists := b.store.Meta(topicsTable, name)
	return exists
}

// ensureTopic returns a topic of the broker's making, such as a retry topic, and creates it if need be.
func (b *Broker) ensureTopic(name string, queues int32) (topic, error) {
	defer b.topics.lock(name)()
	if t, err := b.topic(name); !hasCode(err, remoting.TopicNotExist) {
		return t, err
	}
	if err := b.makeWay(name); err != nil {
		return topic{}, err
	}
	t := topic{ReadQueues: queues, WriteQueues: queues, Perm: permRead | permWrite}
	if err := b.storeTopic(name, t, true); err != nil {
		return topic{}, err
	}
	return b.topic(name)
}

// makeWay must come before a topic is created, under its lock. It leaves a topic that exists alone.
func (b *Broker) makeWay(name string) error {
	if limit := b.opts.Topics.Max; !b.hasTopic(name) && !b.ofStoredGroup(name) && b.store.MetaCount(topicsTable) >= limit {
		return refuse(remoting.SystemError, "cannot create topic %s: there are %d topics, which is maxTopics", name, limit)
	}
	return b.clearDeleted(name)
}

// ofStoredGroup reports whether a topic is a group's retry or dead-letter topic. A group gets those
// past maxTopics too, or its failed messages would have nowhere to go. The limit on groups bounds them.
func (b *Broker) ofStoredGroup(name string) bool {
	group, ok := strings.CutPrefix(name, retryPrefix)
	if !ok {
		group, ok = strings.CutPrefix(name, deadLetterPrefix)
	}
	_, stored := b.store.Meta(groupsTable, group)
	return ok && stored
}

// clearDeleted removes the mark at once, since a send stores its message before its topic.
func (b *Broker) clearDeleted(name string) error {
	if _, deleted := b.store.Meta(deletedTable, name); !deleted {
		return nil
	}
	if err := b.applyLogged(); err != nil || b.hasTopic(name) {
		return err
	}
	if err := b.clearTopic(name); err != nil {
		return err
	}
	return b.store.UpdateMeta(b.ctx, store.MetaChange{Table: deletedTable, Key: name, Delete: true})
}

// clearTopic drops a topic's offsets and queues, and what waits for it.
func (b *Broker) clearTopic(name string) (err error) {
	b.offsets.exclusively(func() {
		err = b.updateMeta(b.ctx, b.forgetReaders(func(_, topic string) bool { return topic == name }))
	})
	if err == nil {
		err = b.store.DeleteTopic(b.ctx, name)
	}
	return err
}

type topicDeletion struct{ name, cluster string }

func parseTopicDeletion(f *fields) topicDeletion {
	return topicDeletion{ownTopic(f), f.req.Get("clusterName")}
}

// deleteTopic succeeds if the topic is gone already: tools repeat it to every name server.
func (c *conn) deleteTopic(d topicDeletion) (*remoting.Command, error) {
	b, name := c.b, d.name
	if d.cluster != "" && d.cluster != b.opts.ClusterName {
		return new(remoting.Command), nil
	}
	defer b.publishTopics() // so that no older registration brings its route back
	defer b.topics.lock(name)()
	exists := b.hasTopic(name)
	if _, builtin := b.topics.builtin[name]; builtin && !exists {
		return nil, refuse(remoting.SystemError, "topic %s is built in, and cannot be deleted", name)
	}
	if _, deleted := b.store.Meta(deletedTable, name); !exists && !deleted {
		return new(remoting.Command), nil
	}
	if exists {
		err := b.store.UpdateMeta(b.ctx,
			store.MetaChange{Table: topicsTable, Key: name, Delete: true},
			store.MetaChange{Table: deletedTable, Key: name, Value: "{}"})
		if err != nil {
			return nil, err
		}
		b.log.Info("deleted a topic", "topic", name)
	}
	return new(remoting.Command), halfDone(b.clearTopic(name))
}

// cleanUnusedTopics drops the queues of every topic that does not exist.
func (c *conn) cleanUnusedTopics(nothing) (*remoting.Command, error) {
	b := c.b
	defer b.topics.lockAll()() // a send that creates a topic stores its message first
	err := b.applyLogged()
	if err != nil {
		return nil, err
	}
	keep := func(name string) bool {
		_, builtin := b.topics.builtin[name]
		return b.hasTopic(name) || builtin || reserved(name)
	}
	b.offsets.exclusively(func() {
		err = b.updateMeta(b.ctx, b.forgetReaders(func(_, topic string) bool { return !keep(topic) }))
	})
	if err != nil {
		return nil, err
	}
	n, err := b.store.CleanUnusedTopics(b.ctx, keep)
	return countResponse(n), err
}

// cleanExpiredQueues drops the queues whose messages have all been deleted. They
// restart at 0, so their consumer offsets go back first. That loses nothing if
// the queue stays after all: a pull from 0 is sent on to the first message.
func (c *conn) cleanExpiredQueues(nothing) (*remoting.Command, error) {
	b := c.b
	var n int
	var err error
	b.offsets.exclusively(func() {
		expired := map[queue]int64{} // where each ends; one that expires later keeps its offsets, and so must stay
		for _, q := range b.store.Queues() {
			if low, high := b.replicas.Bounds(q.Topic, q.QueueID); low == high {
				expired[queue{q.Topic, q.QueueID}] = high
			}
		}
		var changes []store.MetaChange
		for q, offset := range b.allOffsets() {
			_, listed := expired[queue{q.topic, q.id}]
			if _, high := b.store.Offsets(q.topic, q.id); offset > 0 && (listed || high == 0) {
				changes = append(changes, b.resetChange(q, 0))
			}
		}
		if err = b.updateMeta(b.ctx, changes); err == nil {
			n, err = b.store.CleanExpiredQueuesIf(b.ctx, func(q store.QueueInfo) bool {
				end, listed := expired[queue{q.Topic, q.QueueID}]
				return listed && end == q.MaxOffset
			})
		}
	})
	return countResponse(n), err
}

func countResponse(n int) *remoting.Command {
	resp := new(remoting.Command)
	resp.AddInt("count", int64(n))
	return resp
}

// topicConfig is RocketMQ's TopicConfig.
type topicConfig struct {
	namedTopic
	FilterType string            `json:"topicFilterType"`
	Attributes map[string]string `json:"attributes,omitempty"`
	BuiltIn    bool              `json:"builtIn,omitempty"` // dlnode's own member
}

func (b *Broker) configOf(name string, t topic) topicConfig {
	c := topicConfig{namedTopic: namedTopic{name, t}, FilterType: "SINGLE_TAG", BuiltIn: !b.hasTopic(name)}
	if c.MessageType = ""; t.MessageType != "" {
		c.Attributes = map[string]string{"message.type": t.MessageType}
	}
	return c
}

func (b *Broker) topicConfig(name string) (*remoting.Command, error) {
	t, err := b.topic(name)
	return &remoting.Command{Body: toJSON(b.configOf(name, t))}, err
}

func (b *Broker) topicConfigs(nothing) (*remoting.Command, error) {
	table, err := b.topicConfigTable()
	return versionedTable("topicConfigTable", table), err
}

func (b *Broker) topicConfigTable() (map[string]topicConfig, error) {
	table := map[string]topicConfig{}
	for _, name := range b.topicNames() {
		if t, err := b.topic(name); err == nil {
			table[name] = b.configOf(name, t)
		} else if !hasCode(err, remoting.TopicNotExist) {
			return nil, err
		}
	}
	return table, nil
}

// topicConsumers lists the groups that have an offset in a topic, or subscribe to it now.
func (b *Broker) topicConsumers(name string) (*remoting.Command, error) {
	return &remoting.Command{Body: toJSON(map[string][]string{"groupList": b.groupsOf(name)})}, nil
}

// groupsOf returns the groups that have an offset in a topic, or subscribe to it, or have done so.
func (b *Broker) groupsOf(name string) []string {
	groups := append([]string{}, b.groups.subscribers(name)...)
	for q := range b.allOffsets() {
		if q.topic == name {
			groups = append(groups, q.group)
		}
	}
	for group := range b.store.MetaTable(subscriptionsTable) {
		if _, known := b.logged.get(group).Topics[name]; known {
			groups = append(groups, group)
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}
