// Command library uses dlnode's store inside a program: it forms a Raft group of
// three, stores an order, closes the leader, and reads the order from its successor.
//
// Each member would normally be in a process, and on a machine, of its own.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"time"

	"dlnode/store"
)

func main() {
	peers := flag.String("peers", "n0-127.0.0.1:40921;n1-127.0.0.1:40922;n2-127.0.0.1:40923", "the members' ids and addresses")
	flag.Parse()
	if err := run(*peers, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(peerList string, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	peers, err := store.ParsePeers(peerList)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "dlnode-example")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	var members []*store.Store
	for _, peer := range peers {
		s, openErr := store.Open(store.Options{Dir: filepath.Join(dir, peer.ID), Peers: peers, ID: peer.ID, SegmentSize: 8 << 20})
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, s.Close()) }()
		members = append(members, s)
	}

	leader, err := findLeader(ctx, members)
	if err != nil {
		return err
	}
	// Put returns once a majority has the message on disk.
	receipt, err := leader.Put(ctx, &store.Message{Topic: "Orders", Tag: "paid", Keys: []string{"order-17"}, Body: []byte("2 tickets")})
	if err != nil {
		return err // if it is store.ErrUnknownOutcome, the message may be stored all the same
	}
	fmt.Fprintf(out, "stored at offset %d\n", receipt.QueueOffset)

	if err := leader.Close(); err != nil {
		return err
	}
	successor, err := findLeader(ctx, slices.DeleteFunc(members, func(s *store.Store) bool { return s == leader }))
	if err != nil {
		return err
	}
	return show(ctx, successor, out)
}

// findLeader asks round until a member says that it leads.
func findLeader(ctx context.Context, members []*store.Store) (*store.Store, error) {
	for i := 0; ctx.Err() == nil; i++ {
		s := members[i%len(members)]
		if _, self, err := s.WaitLeader(ctx); self || err != nil {
			return s, err
		}
	}
	return nil, ctx.Err()
}

func show(ctx context.Context, s *store.Store, out io.Writer) error {
	byOffset, err := s.GetContext(ctx, store.GetRequest{Topic: "Orders", Offset: 0, Filter: store.Filter{Tags: []string{"paid"}}})
	if err != nil {
		return err
	}
	byKey, err := s.QueryContext(ctx, store.Query{Topic: "Orders", Key: "order-17"})
	if err != nil {
		return err
	}
	messages, err := slices.Concat(byOffset.Records, byKey.Records).Messages()
	for _, m := range messages {
		fmt.Fprintf(out, "the new leader has %q at offset %d\n", m.Body, m.QueueOffset)
	}
	return err
}
