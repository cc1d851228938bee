package broker

import (
	"fmt"
	"hash/crc32"

	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// A handler is conn.handle for one request code.
type handler func(*conn, *remoting.Command) error

// adminHandlers has the requests that operators' tools make.
var adminHandlers = map[int32]handler{
	remoting.SearchOffset:       onThisNode(parseSearch, (*Broker).searchOffset),
	remoting.GetEarliestTime:    onThisNode((*fields).queue, (*Broker).earliestTime),
	remoting.GetRuntimeInfo:     onThisNode(noFields, (*Broker).runtimeInfo),
	remoting.DeleteExpiredLog:   onThisNode(noFields, (*Broker).deleteExpiredLog),
	remoting.GetTopicConfigs:    leaderRead(noFields, (*Broker).topicConfigs),
	remoting.GetTopicConfig:     leaderRead(topicField, (*Broker).topicConfig),
	remoting.GetTopicStats:      leaderRead(topicField, (*Broker).topicStats),
	remoting.GetTopicConsumers:  leaderRead(topicField, (*Broker).topicConsumers),
	remoting.GetGroupConfigs:    leaderRead(noFields, (*Broker).groupConfigs),
	remoting.GetConsumeStats:    leaderRead(parseConsumeStats, (*Broker).consumeStats),
	remoting.CreateTopic:        leaderWrite(parseTopic, (*conn).createTopic),
	remoting.DeleteTopic:        leaderWrite(parseTopicDeletion, (*conn).deleteTopic),
	remoting.DeleteTopicRoute:   leaderWrite(parseTopicDeletion, (*conn).deleteTopic),
	remoting.CleanExpiredQueues: leaderWrite(noFields, (*conn).cleanExpiredQueues),
	remoting.CleanUnusedTopics:  leaderWrite(noFields, (*conn).cleanUnusedTopics),
	remoting.CreateGroup:        leaderWrite(parseGroupConfig, (*conn).createGroup),
	remoting.DeleteGroup:        leaderWrite(parseGroupDeletion, (*conn).deleteGroup),
	remoting.ResetOffsets:       leaderWrite(parseReset, (*conn).resetOffsets),
	remoting.PreviewReset:       leaderWrite(parseReset, (*conn).resetOffsets),
	remoting.HandOver:           leaderWrite(parseHandOver, (*conn).takeHandOver),
	remoting.Promote:            onThisNode(parsePromotion, (*Broker).promote),
	remoting.SendBack:           leaderWrite(parseSendBack, (*conn).sendBack),
}

type nothing struct{}

func noFields(*fields) nothing { return nothing{} }

func topicField(f *fields) string { return f.topic("topic") }

// onThisNode makes a handler that answers from the local replica.
func onThisNode[A any](parse func(*fields) A, answer func(*Broker, A) (*remoting.Command, error)) handler {
	return func(c *conn, req *remoting.Command) error {
		f := fields{req: req}
		args := parse(&f)
		if f.err != nil {
			return f.err
		}
		resp, err := answer(c.b, args)
		if err == nil {
			c.reply(callerOf(req), resp)
		}
		return err
	}
}

// leaderRead makes a handler that the leader answers, or failing that the local replica.
func leaderRead[A any](parse func(*fields) A, answer func(*Broker, A) (*remoting.Command, error)) handler {
	run := func(j *job) *remoting.Command {
		resp, err := answer(j.c.b, parse(&fields{req: &j.req}))
		if err != nil {
			return failure(err)
		}
		return resp
	}
	local := onThisNode(parse, answer)
	viaLeader := viaLane(parse, &jobKind{replyCost: largeReplyCost, lead: confirmed(run), leaderless: func(j *job) *remoting.Command {
		resp := run(j)
		if resp.Code == remoting.TopicNotExist { // it may only be unknown here
			resp.Code, resp.Remark = remoting.ServiceNotAvailable, errNoLeader.Error()
		}
		return resp
	}})
	return func(c *conn, req *remoting.Command) error {
		if c.visiting() {
			return local(c, req)
		}
		return viaLeader(c, req)
	}
}

// leaderWrite makes a handler that runs on a confirmed leader. It blocks the
// lane, so that the requests behind it see what it did. An error that is not a
// refusal is taken for the store's.
func leaderWrite[A any](parse func(*fields) A, do func(*conn, A) (*remoting.Command, error)) handler {
	return viaLane(parse, &jobKind{write: true, lead: func(j *job) func() {
		return func() {
			if j.c.b.store.ConfirmLeader(j.c.b.ctx) != nil {
				j.recall(store.ErrNotLeader)
				return
			}
			j.settle(do(j.c, parse(&fields{req: &j.req})))
		}
	}})
}

// viaLane refuses on any node the requests that do not parse.
func viaLane[A any](parse func(*fields) A, kind *jobKind) handler {
	return func(c *conn, req *remoting.Command) error {
		f := fields{req: req}
		if parse(&f); f.err == nil {
			c.lane.add(c.newJob(kind, req))
		}
		return f.err
	}
}

// halfDone marks the failure of a write whose first step is stored.
func halfDone(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: only a part was done, so do it again: %w", store.ErrUnknownOutcome, err)
}

// versionedTable is the form in which RocketMQ sends a whole table. Its readers
// only compare versions for equality, so a checksum serves, and is the same on every node.
func versionedTable(name string, table any) *remoting.Command {
	sum := crc32.ChecksumIEEE(toJSON(table))
	return &remoting.Command{Body: toJSON(map[string]any{
		"dataVersion": map[string]uint32{"counter": 0, "timestamp": sum}, name: table,
	})}
}

// offsetTable answers with a body that has an offset table after the members in head.
func offsetTable[V any](head string, entries []remoting.QueueEntry[V]) (*remoting.Command, error) {
	body, err := remoting.AppendOffsetTable([]byte("{"+head), entries)
	return &remoting.Command{Body: append(body, '}')}, err
}

func entry[V any](b *Broker, topic string, id int32, value V) remoting.QueueEntry[V] {
	return remoting.QueueEntry[V]{Queue: remoting.Queue{Broker: b.opts.BrokerName, ID: id, Topic: topic}, Value: value}
}
