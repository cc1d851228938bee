package jepsenlike

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"dlnode/internal/server/remoting"
	"dlnode/internal/tool/client"
	"dlnode/test/jepsen-like/history"
)

// The names of registers start so. A group's name is also that of its offset's register.
const offsetPrefix, topicPrefix, groupPrefix = "offset-", "topic-", "group-"

// The request codes of queue locks.
const lockQueues, unlockQueues = 41, 42

func (r *round) startStateLoad() {
	for i := range 3 {
		slot := i
		if !r.raft() {
			slot = 0 // a slave that is alone keeps offsets of its own
		}
		committer, locker := r.connect(slot), r.connect(i)
		committer.writeEvery(r.load, 150*time.Millisecond, committer.readAndCommit)
		l := &line{session: locker}
		locker.writeEvery(r.load, 120*time.Millisecond, l.contend())
	}
	operator := r.connect(1)
	operator.writeEvery(r.load, 200*time.Millisecond, operator.configureSomething)
}

// epoch moves the clients on to a new register or lock every so often, which
// leaves many last values to check, and no lock that is stuck for long.
func (r *round) epoch(prefix string, length time.Duration) string {
	return fmt.Sprint(prefix, int(r.now()/length))
}

func (s *session) write(register string, put func(context.Context, *client.Client, int64) error) {
	op := history.Access{Register: register, Value: s.serial.Add(1)}
	var err error
	op.Span, err = s.call(func(ctx context.Context, c *client.Client) error { return put(ctx, c, op.Value) })
	op.Node, op.Outcome = s.door.id, outcome(err)
	record(s.round, &s.history.Accesses, op)
}

func queryOffset(ctx context.Context, c *client.Client, group string) (int64, error) {
	offset, err := c.ConsumerOffset(ctx, group, delayedQueue.Topic, delayedQueue.ID)
	if client.HasCode(err, remoting.QueryNotFound) {
		return history.Unset, nil
	}
	return offset, err
}

// readAndCommit changes an offset that others change too. It reads first, so that no loss is written over.
func (s *session) readAndCommit() {
	op := history.Access{Register: s.epoch(offsetPrefix, 2*time.Second)}
	var err error
	op.Span, err = s.call(func(ctx context.Context, c *client.Client) (err error) {
		op.Value, err = queryOffset(ctx, c, op.Register)
		return err
	})
	if op.Node = s.door.id; err != nil {
		return
	}
	record(s.round, &s.history.Accesses, op)
	s.write(op.Register, func(ctx context.Context, c *client.Client, value int64) error {
		return c.CommitOffset(ctx, op.Register, delayedQueue.Topic, delayedQueue.ID, value)
	})
}

// configureSomething creates or changes a topic or a group.
func (s *session) configureSomething() {
	prefix := []string{topicPrefix, groupPrefix}[rand.IntN(2)]
	name := s.epoch(prefix, time.Second)
	s.write(name, func(ctx context.Context, c *client.Client, value int64) error {
		if prefix == topicPrefix {
			return c.SetTopic(ctx, client.TopicConfig{Name: name, ReadQueues: 1, WriteQueues: 1, Perm: 6, SysFlag: int32(value)})
		}
		group := client.NewGroupConfig(name)
		group.RetryMaxTimes = int32(value)
		return c.SetGroup(ctx, group)
	})
}

// fillTables leaves a group and an offset to compare, however few of the load's writes got through the faults.
func (r *round) fillTables() {
	r.await("store a group and its offset", func(ctx context.Context) error {
		c := r.leader().Client
		return errors.Join(c.SetGroup(ctx, client.NewGroupConfig("last")), c.CommitOffset(ctx, "last", delayedQueue.Topic, delayedQueue.ID, 0))
	})
}

// readRegisters asks a node for the value of every register that was written.
func (r *round) readRegisters(ctx context.Context, c *client.Client) (map[string]int64, error) {
	values := map[string]int64{}
	for _, a := range r.history.Accesses {
		values[a.Register] = history.Unset
	}
	topics, err := c.Topics(ctx)
	if err != nil {
		return nil, err
	}
	for _, t := range topics {
		if strings.HasPrefix(t.Name, topicPrefix) {
			values[t.Name] = int64(t.SysFlag)
		}
	}
	groups, err := c.Groups(ctx)
	for _, g := range groups {
		if strings.HasPrefix(g.Name, groupPrefix) {
			values[g.Name] = int64(g.RetryMaxTimes)
		}
	}
	for name := range values {
		if strings.HasPrefix(name, offsetPrefix) && err == nil {
			values[name], err = queryOffset(ctx, c, name)
		}
	}
	return values, err
}

// contend returns a step that tries for a lock, keeps it for some steps, and
// gives it up. Each try is by a new client, so a request in doubt harms no later one.
func (l *line) contend() func() {
	var hold history.Hold
	at, keep, tries := -1, 0, 0
	request := func(code int32) (*remoting.Command, history.Span) {
		return l.ask(&remoting.Command{Code: code, Body: fmt.Appendf(nil, `{"consumerGroup":%q,"clientId":%q,"mqSet":[{"brokerName":"broker-a","topic":%q,"queueId":0}]}`,
			hold.Lock, hold.Client, delayedQueue.Topic)})
	}
	context.AfterFunc(l.life, func() { l.clients.Wait(); l.close() })
	return func() {
		switch {
		case hold.Client == "":
			hold = history.Hold{Lock: l.epoch("lock-", 4*time.Second), Client: fmt.Sprint("c", l.serial.Add(1)), Released: history.Span{Begin: history.Never, End: history.Never}}
			resp, span := request(lockQueues)
			at, keep, tries = -1, 0, 0
			if succeeded(resp) && bytes.Contains(resp.Body, []byte(delayedQueue.Topic)) {
				hold.Granted, keep = span, rand.IntN(7)
				at = record(l.round, &l.history.Holds, hold)
			} else if succeeded(resp) {
				hold.Client = ""
			}
		case keep > 0:
			keep--
			request(lockQueues) // a renewal
		default:
			resp, span := request(unlockQueues)
			if hold.Released.Begin = min(hold.Released.Begin, span.Begin); succeeded(resp) {
				hold.Released.End = span.End
			}
			if at >= 0 {
				l.mu.Lock()
				l.history.Holds[at] = hold
				l.mu.Unlock()
			}
			if tries++; succeeded(resp) || tries > 10 {
				hold.Client = ""
			}
		}
	}
}
