package jepsenlike

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"time"

	"dlnode/internal/client"
	"dlnode/internal/remoting"
	"dlnode/store"
	"dlnode/test/cluster"
	"dlnode/test/jepsen-like/history"
)

const (
	producersPerNode = 8
	// callTimeout outlasts a pause, so that what a node says on waking is heard.
	callTimeout = 5 * time.Second
)

// queues are those of one topic, which the first send creates.
var queues = []history.Queue{{Topic: "load", ID: 0}, {Topic: "load", ID: 1}, {Topic: "load", ID: 2}, {Topic: "load", ID: 3}}

// A session is a connection to one node, whose requests are recorded.
type session struct {
	*run
	node   string
	client *client.Client
}

func (r *run) connect(n *cluster.Node) session {
	s := session{r, n.ID, client.New(n.Listen)}
	r.Cleanup(s.client.Close)
	return s
}

// startLoad gives every node its own clients, so that a fault of one node
// leaves the others loaded.
func (r *run) startLoad() {
	for _, n := range r.cluster.Nodes {
		text, compact := r.connect(n), r.connect(n)
		compact.client.Encoding = remoting.Binary
		for i := range producersPerNode {
			r.every(4*time.Millisecond, []session{text, compact}[i%2].send)
		}
		reader := r.connect(n)
		for _, q := range queues {
			r.every(4*time.Millisecond, reader.tail(q))
		}
		r.every(20*time.Millisecond, r.connect(n).commitAndReadBack())
		r.every(200*time.Millisecond, r.connect(n).createTopic)
	}
}

// every repeats a request until the load stops, at most once in each period.
func (r *run) every(period time.Duration, request func(context.Context)) {
	r.clients.Go(func() {
		tick := time.NewTicker(period)
		defer tick.Stop()
		for ; r.load.Err() == nil; <-tick.C {
			r.once(request)
		}
	})
}

func (r *run) once(request func(context.Context)) {
	ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
	defer cancel()
	request(ctx)
}

func outcome(err error) history.Outcome {
	switch {
	case err == nil:
		return history.Acked
	case errors.Is(err, store.ErrUnknownOutcome):
		return history.Unknown
	default:
		return history.Refused
	}
}

func digest(m *store.Message) uint32 {
	labels := fmt.Sprint(m.Flag, m.Properties.Get("TAGS"), m.Properties.Get("UNIQ_KEY"))
	return crc32.Update(crc32.ChecksumIEEE(m.Body), crc32.IEEETable, []byte(labels))
}

func observe(messages []store.Message) []history.Message {
	seen := make([]history.Message, len(messages))
	for i := range messages {
		m := &messages[i]
		seen[i] = history.Message{Key: m.Properties.Get("KEYS"), Digest: digest(m), Offset: m.QueueOffset, Pos: m.Pos}
	}
	return seen
}

// compose makes the next send: mostly one small message, sometimes a large one
// or a batch.
func (r *run) compose() []store.Message {
	serial := r.serial.Add(1)
	rng := rand.New(rand.NewPCG(r.history.Seed, serial))
	q := queues[rng.IntN(len(queues))]
	count, size := 1, 200
	switch dice := rng.IntN(200); {
	case dice == 0:
		size = 30_000
	case dice < 20:
		count = 2 + rng.IntN(4)
	}
	messages := make([]store.Message, count)
	for i := range messages {
		key := fmt.Sprintf("m%d.%d", serial, i)
		m := store.Message{Topic: q.Topic, QueueID: q.ID, Flag: rng.Int32(), Body: make([]byte, 1+rng.IntN(size))}
		m.Properties = m.Properties.With("KEYS", key).With("UNIQ_KEY", "u"+key).With("TAGS", fmt.Sprint("tag", rng.IntN(5)))
		for j := range m.Body {
			m.Body[j] = byte(rng.Uint32())
		}
		messages[i] = m
	}
	return messages
}

func (s session) send(ctx context.Context) {
	messages := s.compose()
	op := history.Send{Node: s.node, Queue: history.Queue{Topic: messages[0].Topic, ID: messages[0].QueueID}, Messages: observe(messages)}
	op.Begin = s.now()
	receipt, err := s.client.Send(ctx, messages...)
	op.End, op.Outcome = s.now(), outcome(err)
	if err != nil {
		op.Error = err.Error()
	} else {
		s.acked.Add(1)
		if receipt.QueueID != op.Queue.ID || len(receipt.IDs) != len(messages) {
			s.Errorf("%s acked %d messages for %s with %+v", s.node, len(messages), op.Queue, receipt)
			return
		}
		for i, id := range receipt.IDs {
			op.Messages[i].Offset = receipt.QueueOffset + int64(i)
			if _, op.Messages[i].Pos, err = store.ParseID(id); err != nil {
				s.Errorf("%s acked with the id %q: %v", s.node, id, err)
			}
		}
	}
	record(s.run, &s.history.Sends, op)
}

// tail returns a request that long-polls for what follows its last answer.
func (s session) tail(q history.Queue) func(context.Context) {
	var offset int64
	return func(ctx context.Context) {
		op := history.Read{Node: s.node, Queue: q, From: offset}
		op.Begin = s.now()
		messages, next, err := s.client.Pull(ctx, q.Topic, q.ID, offset, 200*time.Millisecond)
		op.End, op.Messages = s.now(), observe(messages)
		if err != nil {
			return
		}
		if next != offset+int64(len(messages)) {
			s.Errorf("%s, %s: a pull from %d returned %d messages and the next offset %d, at %v", s.node, q, offset, len(messages), next, op.End)
		}
		if offset = next; len(messages) > 0 {
			record(s.run, &s.history.Reads, op)
		}
	}
}

// commitAndReadBack returns a request that advances a group's offset, having
// read it first. A commit in doubt may yet land on top of any later one, so it
// is that group's last.
func (s session) commitAndReadBack() func(context.Context) {
	var group string
	var offset int64
	return func(ctx context.Context) {
		q := queues[0]
		if group == "" {
			group, offset = fmt.Sprint("g", s.serial.Add(1)), 0
		} else if !s.readOffset(ctx, group) {
			return // and the group lives on, through the fault
		}
		offset++
		op := history.Commit{Node: s.node, Group: group, Offset: offset}
		op.Begin = s.now()
		err := s.client.CommitOffset(ctx, group, q.Topic, q.ID, offset)
		op.End, op.Outcome = s.now(), outcome(err)
		record(s.run, &s.history.Commits, op)
		if op.Outcome == history.Unknown {
			group = ""
		}
	}
}

// readOffset reports whether the node answered.
func (s session) readOffset(ctx context.Context, group string) bool {
	op := history.OffsetRead{Node: s.node, Group: group}
	op.Begin = s.now()
	offset, err := s.client.ConsumerOffset(ctx, group, queues[0].Topic, queues[0].ID)
	if client.HasCode(err, remoting.QueryNotFound) {
		offset, err = history.NoOffset, nil
	}
	if op.End, op.Offset = s.now(), offset; err == nil {
		record(s.run, &s.history.OffsetReads, op)
	}
	return err == nil
}

func (s session) createTopic(ctx context.Context) {
	serial := s.serial.Add(1)
	op := history.Creation{Node: s.node, Topic: fmt.Sprint("t", serial), Queues: 1 + int(serial%7)}
	op.Begin = s.now()
	err := s.client.CreateTopic(ctx, op.Topic, op.Queues)
	op.End, op.Outcome = s.now(), outcome(err)
	record(s.run, &s.history.Creations, op)
}
