package clientport

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"dlnode/internal/base/schema"
	"dlnode/internal/broker"
	"dlnode/internal/broker/catalog"
	"dlnode/internal/server/remoting"
)

func decodeTopic(x *exchange) broker.TopicUpdate {
	u := broker.TopicUpdate{Name: x.topic(), Topic: schema.Topic{
		ReadQueues: x.int32("readQueueNums"), WriteQueues: x.int32("writeQueueNums"), Perm: x.int32("perm"),
		SysFlag: x.int32Or("topicSysFlag", 0), Order: x.bool("order"),
	}}
	if kind := x.req.Get("topicFilterType"); kind != "" && kind != "SINGLE_TAG" {
		x.check(fmt.Errorf("topicFilterType %.40q is not supported: want SINGLE_TAG", kind))
	}
	messageType, err := parseAttributes(x.req.Get("attributes"))
	if x.check(err); messageType != nil {
		u.MessageType = *messageType
	}
	u.KeepType = messageType == nil
	return u
}

// messageTypes are the values of RocketMQ 5's topic attribute message.type.
var messageTypes = []string{"UNSPECIFIED", "NORMAL", "FIFO", "DELAY", "TRANSACTION", "MIXED"}

// parseAttributes reads a list of changes such as "+message.type=FIFO,-reserve.time".
// It returns the message type that they ask for, if they name one; "" removes it.
//
// That type is a label: in RocketMQ too, only the gRPC proxy enforces it. Any
// other attribute is taken only if it describes what dlnode does anyway.
func parseAttributes(list string) (messageType *string, err error) {
	for change := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		switch name, value, _ := strings.Cut(change, "="); {
		case change == "-message.type", name == "+message.type" && slices.Contains(messageTypes, value):
			value = strings.Clone(value)
			messageType = &value
		case name == "+message.type":
			return nil, fmt.Errorf("message.type %.40q: want one of %s", value, strings.Join(messageTypes, ", "))
		case change == "+queue.type=SimpleCQ", change == "+cleanup.policy=DELETE", change == "+reserve.time=-1", change == "-reserve.time":
		default:
			return nil, fmt.Errorf("topic attribute %.80q is not supported: only message.type is", change)
		}
	}
	return messageType, nil
}

func decodeTopicDeletion(x *exchange) broker.TopicDeletion {
	return broker.TopicDeletion{Name: x.topic(), Cluster: x.req.Get("clusterName")}
}

// topicConfig is RocketMQ's TopicConfig.
type topicConfig struct {
	Name string `json:"topicName"`
	schema.Topic
	FilterType string            `json:"topicFilterType"`
	Attributes map[string]string `json:"attributes,omitempty"`
	BuiltIn    bool              `json:"builtIn,omitempty"` // dlnode's own member
}

func configOf(t broker.TopicInfo) topicConfig {
	c := topicConfig{Name: t.Name, Topic: t.Topic, FilterType: "SINGLE_TAG", BuiltIn: t.Builtin}
	if c.MessageType = ""; t.MessageType != "" {
		c.Attributes = map[string]string{"message.type": t.MessageType}
	}
	return c
}

func configsOf(topics map[string]broker.TopicInfo) map[string]topicConfig {
	configs := map[string]topicConfig{}
	for name, t := range topics {
		configs[name] = configOf(t)
	}
	return configs
}

func encodeTopic(_ *exchange, t broker.TopicInfo) *remoting.Command { return jsonBody(configOf(t)) }

func encodeTopics(_ *exchange, topics map[string]broker.TopicInfo) *remoting.Command {
	return versionedTable("topicConfigTable", configsOf(topics))
}

func encodeTopicStats(x *exchange, queues []broker.QueueStats) *remoting.Command {
	var entries []remoting.QueueEntry[remoting.QueueStats]
	for id, q := range queues {
		entries = append(entries, queueEntry(x.c.s, x.topic(), int32(id), remoting.QueueStats{LastTime: q.LastTime, MaxOffset: q.MaxOffset, MinOffset: q.MinOffset}))
	}
	return offsetTable("", entries)
}

// optionalGroupQueue is groupQueue for a request that may name no group.
func (x *exchange) optionalGroupQueue() schema.GroupQueue {
	return schema.GroupQueue{Group: x.req.Get("consumerGroup"), Topic: x.topic(), ID: x.queueID()}
}

func decodeQueueQuery(x *exchange) broker.QueueQuery {
	return broker.QueueQuery{GroupQueue: x.optionalGroupQueue(), Broadcast: x.req.Get("broadcast") == "true"}
}

func encodeBound(x *exchange, q broker.QueueStats) *remoting.Command {
	if x.req.Code == remoting.GetMaxOffset {
		return offsetResponse(q.MaxOffset)
	}
	return offsetResponse(q.MinOffset)
}

func decodeOffsetSearch(x *exchange) broker.OffsetSearch {
	s := broker.OffsetSearch{Queue: x.queue(), Time: time.UnixMilli(min(x.int64("timestamp"), math.MaxInt64-1))}
	boundary := x.req.Get("boundaryType")
	if s.Upper = strings.EqualFold(boundary, "upper"); !s.Upper && boundary != "" && !strings.EqualFold(boundary, "lower") {
		x.check(fmt.Errorf("field boundaryType is %.40q: want lower or upper", boundary))
	}
	return s
}

func decodeNamespace(x *exchange) catalog.Value { return catalog.Value{Namespace: x.text("namespace")} }

func decodeKey(x *exchange) catalog.Value {
	return catalog.Value{Namespace: x.text("namespace"), Key: x.text("key")}
}

func decodeValue(x *exchange) catalog.Value {
	return catalog.Value{Namespace: x.text("namespace"), Key: x.text("key"), Value: x.text("value")}
}
