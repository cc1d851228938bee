package broker

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"dlnode/internal/base/record"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

const (
	deadLetterPrefix = record.DeadLetterPrefix
	// firstRetryLevel is the delay level of a message's first retry: 10 s. Each one after it takes the next.
	firstRetryLevel = 3
	// originID is the property in which a retry has the offset id of the message that was first handed back.
	originID = "ORIGIN_MESSAGE_ID"
)

// sendBack is a consumer's word that it could not consume the message at pos.
type sendBack struct {
	group    string
	pos      int64
	level    int32 // 0 leaves the delay to the broker, and less gives up on the message
	maxTimes int32 // less than 0 leaves it to the group's settings
	req      *remoting.Command
}

func parseSendBack(f *fields) sendBack {
	s := sendBack{f.text("group"), f.intIn("offset", 0, math.MaxInt64), f.int32Or("delayLevel", 0), f.int32Or("maxReconsumeTimes", -1), f.req}
	f.check(CheckGroup(s.group))
	return s
}

// sendBack stores a copy of a message for its group alone: delayed, on the retry
// topic, or on the dead-letter topic after too many tries or if the group takes no retries.
func (c *conn) sendBack(s sendBack) (*remoting.Command, error) {
	b := c.b
	g, _, err := b.group(s.group)
	if err == nil {
		err = b.permits(permWrite)
	}
	if err != nil {
		return nil, err
	}
	records, err := b.replicas.Lookup(b.serving, s.pos)
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrCorrupt) {
		return nil, refuse(remoting.SystemError, "%v", err)
	} else if err != nil {
		return nil, err
	}
	if err := c.checkRead(s.req, records); err != nil {
		return nil, err
	}
	found, err := records.Messages()
	if err != nil {
		return nil, refuse(remoting.SystemError, "%v", err)
	}
	m := found[0]
	if !record.Record(records).Queued() || m.Topic != undecidedTopic && reserved(m.Topic) {
		return nil, refuse(remoting.SystemError, "the record at offset %d is not one that consumers are given", s.pos)
	}
	if b.store.Deleted(&m) {
		b.complain("a message that was handed back is not retried, because its topic has been deleted", "group", s.group, "topic", m.Topic)
		return new(remoting.Command), nil
	}
	firstTopic := m.Topic // a RETRY_TOPIC on another topic came with a message that an application sent on
	if exempt(m.Topic) {
		firstTopic = cmp.Or(m.Properties.Get(record.RetryTopic), m.Topic)
	}
	m.SysFlag &^= record.TransactionMask
	m.Properties = withoutTimers(m.Properties).With("WAIT", "false").With(record.RetryTopic, firstTopic).
		With(originID, cmp.Or(m.Properties.Get(originID), m.ID()))
	level := cmp.Or(int64(s.level), firstRetryLevel+int64(max(m.ReconsumeTimes, 0)))
	m.Properties = m.Properties.With("DELAY", strconv.FormatInt(min(level, math.MaxInt32), 10))
	dead := s.level < 0 || g.RetryQueues == 0 || exhausted(g, m.ReconsumeTimes, s.maxTimes)
	m.ReconsumeTimes = min(m.ReconsumeTimes, math.MaxInt32-1) + 1
	receipt, err := b.putRetry(&m, s.group, g, dead)
	if !receipt.StoreTime.IsZero() {
		// It is stored, if only on a master. After any error the client would store
		// another, and while a slave was away the copies would double at each try.
		err = nil
	}
	return new(remoting.Command), err
}

// mistakesRefusal reports whether the sender of req takes any answer to it for success. RocketMQ's
// Go client does that with a send-back up to version 2.1.2, and then commits an offset past the
// message. Without an answer it keeps the message, and consumes it again.
func mistakesRefusal(req *remoting.Command) bool {
	return req.Code == remoting.SendBack && req.Sender.IsStockGo()
}

func exhausted(g groupConfig, times, consumersLimit int32) bool {
	if consumersLimit < 0 {
		return times >= g.RetryMaxTimes
	}
	return times >= consumersLimit
}

// putRetry stores m in any queue of a group's retry topic, or if it is dead of its dead-letter topic.
func (b *Broker) putRetry(m *store.Message, group string, g groupConfig, dead bool) (store.Receipt, error) {
	name, queues := retryPrefix+group, max(g.RetryQueues, 1)
	if dead {
		name, queues, m.Properties = deadLetterPrefix+group, 1, m.Properties.With("DELAY", "0")
	}
	if err := store.CheckTopic(name); err != nil {
		return store.Receipt{}, refuse(remoting.SystemError, "the name of group %s is too long for a retry or dead-letter topic: %v", group, err)
	}
	t, err := b.ensureTopic(name, queues)
	if err != nil {
		return store.Receipt{}, err
	}
	m.Topic, m.QueueID = name, rand.Int32N(t.WriteQueues)
	return b.store.PutCopy(b.ctx, m)
}

// A new group's consumers ask for its retry topic's route just before the heartbeat
// that creates the topic, and would not ask again for 30 s.

// showRetryTopic makes a group's Java consumers rebalance twice: the first time they
// fetch a route that they lack, and the second time they use it.
func (b *Broker) showRetryTopic(group string) {
	for _, after := range []time.Duration{time.Second, 3 * time.Second} {
		time.AfterFunc(after, func() {
			for _, o := range b.groups.clients(&b.groups.members, group) {
				_, subscribed := o.groups[group].filters[retryPrefix+group]
				if subscribed && o.sender.Language == "JAVA" && b.groups.notifies(group) {
					req := remoting.Command{Code: remoting.ConsumersChanged, Encoding: o.encoding}
					req.Add("consumerGroup", group)
					o.conn.notify(&req)
				}
			}
		})
	}
}

// comingRetryTopic returns the retry topic that a heartbeat would create, for a route
// ahead of time. Only the Go client gets one: nothing else makes it ask again, and
// mqadmin tells by this route whether a group exists.
func (b *Broker) comingRetryTopic(name string, asker remoting.Sender) (topic, bool) {
	group, isRetry := strings.CutPrefix(name, retryPrefix)
	if !isRetry || !asker.IsStockGo() || CheckGroup(group) != nil {
		return topic{}, false
	}
	g, _, err := b.group(group)
	queues := max(g.RetryQueues, 1)
	return topic{ReadQueues: queues, WriteQueues: queues, Perm: permRead | permWrite}, err == nil
}

// retrySendJob is a plain send to a retry topic, which is how clients hand a
// message back when a send-back fails or an orderly consumer gives up.
var retrySendJob = jobKind{write: true, lead: func(j *job) func() {
	return func() {
		b, m := j.c.b, j.send.msg // a copy, since the job may be tried again
		group := strings.TrimPrefix(m.Topic, retryPrefix)
		// An orderly consumer retries in place. A retry topic would bring the message back out of order.
		orderly, err := b.locks.orderly(group)
		if err != nil {
			j.recall(err)
			return
		}
		g, _, err := b.group(group)
		if err != nil {
			j.settle(nil, err)
			return
		}
		limit, _ := retryLimit(&j.req)
		receipt, err := b.putRetry(&m, group, g, orderly || exhausted(g, m.ReconsumeTimes, limit))
		j.send.msg.QueueID = m.QueueID
		j.stored(receipt, err)
	}
}}

func retryLimit(req *remoting.Command) (int32, error) {
	name := "l"
	if req.Code == remoting.SendMessage {
		name = "maxReconsumeTimes"
	}
	f := fields{req: req}
	limit := f.int32Or(name, -1)
	return limit, f.err
}

// asRetry turns a send that names a retry topic into a retrySendJob.
func (j *job) asRetry() error {
	if j.send.batch != nil {
		return illegal("a retry topic takes no batch")
	}
	j.kind = &retrySendJob
	_, err := retryLimit(&j.req)
	return cmp.Or(CheckGroup(strings.TrimPrefix(j.send.msg.Topic, retryPrefix)), err)
}
