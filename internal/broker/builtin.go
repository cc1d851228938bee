package broker

import (
	"cmp"

	"dlnode/internal/storage/deferred"
	"dlnode/store"
)

const (
	// templateTopic is the topic whose route producers use for one that does not exist yet.
	templateTopic = "TBW102"
	// undecidedTopic has the transactions that were checked too often.
	undecidedTopic = deferred.DiscardTopic
)

// TopicOptions choose the topics that exist without being created, and limit the others.
type TopicOptions struct {
	Max            int  // how many may be created; default 50,000
	NoClusterTopic bool // the topic named after the cluster is neither readable nor writable
	NoBrokerTopic  bool // likewise the one named after the broker

	HasTrace bool   // there is a topic for clients' message traces
	Trace    string // its name; default RMQ_SYS_TRACE_TOPIC
	Region   string // what traces name as the broker's region; default DefaultRegion
	NoTrace  bool   // producers are told not to trace their sends
}

func (o *Options) replyTopic() string { return o.ClusterName + "_REPLY_TOPIC" }

// builtinTopics follow from the options, and are not stored. A stored topic of the same name wins.
func (b *Broker) builtinTopics() map[string]topic {
	o, all := &b.opts, map[string]topic{}
	add := func(name string, queues int, perm int32) {
		if store.CheckTopic(name) == nil { // a cluster's name may have a dot, and a topic's not
			all[name] = topic{ReadQueues: int32(queues), WriteQueues: int32(queues), Perm: perm}
		}
	}
	unless := func(closed bool) int32 {
		if closed {
			return permInherit
		}
		return permRead | permWrite | permInherit
	}
	add(o.ClusterName, 16, unless(o.Topics.NoClusterTopic))
	add(o.BrokerName, 1, unless(o.Topics.NoBrokerTopic))
	add(o.replyTopic(), 1, permRead|permWrite)
	if o.Topics.HasTrace {
		add(cmp.Or(o.Topics.Trace, "RMQ_SYS_TRACE_TOPIC"), 1, permRead|permWrite)
	}
	add(undecidedTopic, 1, permRead)
	if !o.DisableAutoCreateTopic {
		add(templateTopic, o.DefaultTopicQueues, permRead|permWrite|permInherit)
	}
	return all
}
