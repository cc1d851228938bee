package main

import (
	"context"
	"net/netip"
	"strconv"

	"github.com/hashicorp/go-hclog"

	"dlnode/store"
)

// A storeReplica is dlnode's store with its default settings.
type storeReplica struct {
	store *store.Store
	keyed bool
}

func openStore(spec Spec) (*storeReplica, error) {
	s, err := store.Open(store.Options{
		Dir: spec.Dir, ID: spec.Self.ID, Peers: spec.Peers, Flush: store.SyncFlush,
		Host: netip.MustParseAddrPort(spec.Self.Addr), Logger: hclog.NewNullLogger(),
	})
	return &storeReplica{s, spec.Keyed}, err
}

func (r *storeReplica) leads() bool { return r.store.Status().Role == store.RoleLeader }

func (r *storeReplica) write(writer int, seq int64, body []byte) error {
	m := store.Message{Topic: topic, QueueID: int32(writer % queues), Body: body}
	if r.keyed {
		// As long as a stock client's key, and like it a fixed prefix and a counter.
		m.Properties = m.Properties.With("UNIQ_KEY", "7F000001000000000000"+strconv.FormatInt(1<<44+seq, 16))
	}
	_, err := r.store.Put(context.Background(), &m)
	return err
}

func (r *storeReplica) applied() (n int64) {
	for queue := range int32(queues) {
		_, end := r.store.Offsets(topic, queue)
		n += end
	}
	return n
}

func (r *storeReplica) readBack() (held int64, err error) {
	for queue := range int32(queues) {
		n, err := readQueue(r.store, topic, queue)
		if err != nil {
			return 0, err
		}
		held += n
	}
	return held, nil
}

// readQueue reads all of a queue's messages and counts the whole ones.
func readQueue(s *store.Store, topic string, queue int32) (held int64, err error) {
	for request := (store.GetRequest{Topic: topic, QueueID: queue, MaxCount: 32}); ; {
		got, err := s.Get(request)
		if err != nil || got.Status != store.Found {
			return held, err
		}
		messages, err := got.Records.Messages()
		if err != nil {
			return 0, err
		}
		for _, m := range messages {
			if len(m.Body) == bodySize {
				held++
			}
		}
		request.Offset, request.Buffer = got.NextOffset, got.Records
	}
}
