package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"sync"

	"dlnode/internal/base/record"
	"dlnode/internal/base/schema"
	"dlnode/internal/server/remoting"
	"dlnode/internal/storage/javameta"
	"dlnode/store"
)

const (
	topicsTable = schema.TopicsTable
	retryPrefix = record.RetryPrefix
	// MaxQueues is the most queues that a topic can have.
	MaxQueues = schema.MaxQueues

	permInherit, permWrite, permRead = schema.PermInherit, schema.PermWrite, schema.PermRead
)

// A topic's settings always pass catalog's check.
type topic schema.Topic

func (t topic) queues() int32 { return t.ReadQueues }

// checkQueue lets a queue be used as long as it is readable, so that clients
// with an older route can go on while a topic shrinks.
func (t topic) checkQueue(name string, id int32) error {
	if n := t.queues(); id >= n {
		return refuse(remoting.SystemError, "queueId %d: topic %s has queues 0 to %d", id, name, n-1)
	}
	return nil
}

// reserved reports whether RocketMQ keeps a topic name for the broker's own use.
func reserved(name string) bool { return javameta.Internal(name) || name == undecidedTopic }

// topicTable is what a broker keeps beside the store's table of topics.
type topicTable struct {
	builtin map[string]topic
	parsed  schema.Parser
	// changing makes looking at a topic and changing it one step on this node.
	changing [16]sync.Mutex
}

func (t *topicTable) lock(name string) (unlock func()) {
	mu := &t.changing[crc32.ChecksumIEEE([]byte(name))%uint32(len(t.changing))]
	mu.Lock()
	return mu.Unlock
}

func (t *topicTable) lockAll() (unlock func()) {
	for i := range t.changing {
		t.changing[i].Lock()
	}
	return func() {
		for i := range t.changing {
			t.changing[i].Unlock()
		}
	}
}

// topic looks a topic up in this replica, which may lag.
func (b *Broker) topic(name string) (topic, error) {
	text, ok := b.store.Meta(topicsTable, name)
	if !ok {
		if t, ok := b.topics.builtin[name]; ok {
			return t, nil
		}
		if strings.HasPrefix(name, "%LMQ%") {
			return topic{}, refuse(remoting.TopicNotExist, "topic %s does not exist: light message queues are not supported", name)
		}
		return topic{}, refuse(remoting.TopicNotExist, "topic %s does not exist", name)
	}
	t, err := b.topics.parsed.Topic(text)
	if err != nil {
		return topic{}, refuse(remoting.SystemError, "stored settings of topic %s: %v", name, err)
	}
	return topic(t), nil
}

// checkQueue reports whether this replica knows a topic and its queue.
func (b *Broker) checkQueue(name string, id int32) error {
	t, err := b.topic(name)
	if err != nil {
		return err
	}
	return t.checkQueue(name, id)
}

func hasCode(err error, code int32) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && r.code == code
}

// updateMeta stores changes that need not be atomic, in as many log entries as they take.
func (b *Broker) updateMeta(ctx context.Context, changes []store.MetaChange) error {
	if len(changes) == 0 {
		return nil
	}
	err := b.store.UpdateMeta(ctx, changes...)
	if !errors.Is(err, store.ErrInvalid) || len(changes) == 1 {
		return err
	}
	half := len(changes) / 2
	if err := b.updateMeta(ctx, changes[:half]); err != nil {
		return err
	}
	if err := b.updateMeta(ctx, changes[half:]); err != nil {
		return fmt.Errorf("%w: %w", store.ErrUnknownOutcome, err)
	}
	return nil
}

// queueFacts is the body of a response to GetQueue.
type queueFacts struct {
	Topic     topic `json:"topic"`
	MinOffset int64 `json:"minOffset"`
	MaxOffset int64 `json:"maxOffset"`
	// ResumeAt, if set, is where the group goes on from past the end, in place of MaxOffset.
	ResumeAt *int64 `json:"resumeAt,omitempty"`
}

func parseQueue(req *remoting.Command) (name string, id int32, err error) {
	f := fields{req: req}
	if name, id = f.topic("topic"), f.queueID(); req.Get("consumerGroup") != "" {
		f.group()
	}
	return name, id, f.err
}

func (c *conn) getQueue(req *remoting.Command) error {
	if _, _, err := parseQueue(req); err != nil {
		return err
	}
	c.lane.add(c.newJob(&getQueueJob, req))
	return nil
}

var getQueueJob = jobKind{lead: confirmed(func(j *job) *remoting.Command {
	name, id, _ := parseQueue(&j.req)
	t, err := j.c.b.topic(name)
	facts := queueFacts{Topic: t}
	if group, broadcast := j.req.Get("consumerGroup"), j.req.Get("broadcast") == "true"; group != "" {
		facts.ResumeAt = j.c.b.resumeAt(queueOfGroup{group, name, id}, broadcast)
		_, _, groupErr := j.c.b.mayConsume(group, broadcast)
		err = cmp.Or(groupErr, err)
	}
	if err != nil {
		return failure(err)
	}
	facts.MinOffset, facts.MaxOffset = j.c.b.store.Offsets(name, id)
	return &remoting.Command{Body: toJSON(facts)}
})}

// askLeader finds out what is true of a queue that this replica has doubts
// about. With no leader the error's code is ServiceNotAvailable. then must not block.
// Given the fields consumerGroup and broadcast, the leader also checks that the group may pull.
func (c *conn) askLeader(name string, id int32, then func(queueFacts, error), more ...remoting.Field) {
	req := remoting.Command{Code: remoting.GetQueue, Fields: more}
	req.Add("topic", name)
	req.AddInt("queueId", int64(id))
	c.ask(&getQueueJob, &req, func(resp *remoting.Command) {
		var facts queueFacts
		if resp.Code != remoting.Success {
			then(facts, refuse(resp.Code, "%s", resp.Remark))
			return
		}
		err := json.Unmarshal(resp.Body, &facts)
		then(facts, err)
	})
}

// queueBound answers with a queue's first offset on any replica, or its next on this one.
func (c *conn) queueBound(req *remoting.Command) error {
	name, id, err := parseQueue(req)
	if err != nil {
		return err
	}
	offset, next := c.b.replicas.Bounds(name, id)
	if req.Code == remoting.GetMaxOffset {
		offset = next
	}
	c.reply(callerOf(req), offsetResponse(offset))
	return nil
}

var topicListJob = jobKind{replyCost: largeReplyCost, lead: confirmed(topicList), leaderless: topicList}

func topicList(j *job) *remoting.Command {
	return topicListResponse(j.c.b.topicNames())
}

func (b *Broker) topicNames() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(b.topics.builtin)), maps.Keys(b.store.MetaTable(topicsTable)))
	slices.Sort(names)
	return slices.Compact(names)
}
