package store_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"dlnode/store"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// openTemporary opens a single node in a new directory, with small files.
func openTemporary() (s *store.Store, remove func()) {
	dir, err := os.MkdirTemp("", "dlnode-example")
	check(err)
	s, err = store.Open(store.Options{Dir: dir, SegmentSize: 1 << 20, QueueFileSize: 2000, IndexSlots: 100, IndexEntries: 1000})
	check(err)
	return s, func() { check(errors.Join(s.Close(), os.RemoveAll(dir))) }
}

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "dlnode-example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	s, err := store.Open(store.Options{Dir: dir, SegmentSize: 8 << 20}) // the default is 1 GiB
	check(err)
	defer func() { check(s.Close()) }()

	// Put returns once the message is on disk.
	receipt, err := s.Put(ctx, &store.Message{Topic: "Orders", Tag: "paid", Body: []byte("2 tickets")})
	check(err)

	result, err := s.GetContext(ctx, store.GetRequest{Topic: "Orders", Offset: receipt.QueueOffset})
	check(err)
	messages, err := result.Records.Messages()
	check(err)
	fmt.Printf("%s: %s\n", messages[0].Tag, messages[0].Body)
	// Output: paid: 2 tickets
}

func ExampleStore_Put() {
	s, remove := openTemporary()
	defer remove()

	switch _, err := s.Put(context.Background(), &store.Message{Topic: "Orders", Keys: []string{"order 17"}}); {
	case err == nil:
		fmt.Println("stored")
	case errors.Is(err, store.ErrUnknownOutcome):
		fmt.Println("it may be stored, so a retry may make a duplicate")
	default:
		fmt.Println("not stored:", err)
	}
	// Output: not stored: invalid message: key "order 17": want one word, with no byte 1 or 2
}

func ExampleStore_Follow() {
	ctx := context.Background()
	s, remove := openTemporary()
	defer remove()

	go func() {
		for _, tag := range []string{"created", "paid", "shipped"} {
			check(s.PutAsync(&store.Message{Topic: "Orders", Tag: tag}, func(_ store.Receipt, err error) { check(err) }))
		}
	}()

	for m, err := range s.Follow(ctx, store.GetRequest{Topic: "Orders", QueueID: 0, Offset: 0}) {
		check(err)
		fmt.Println(m.QueueOffset, m.Tag)
		if m.Tag == "shipped" {
			break
		}
	}
	// Output:
	// 0 created
	// 1 paid
	// 2 shipped
}

func ExampleStore_QueryContext() {
	ctx := context.Background()
	s, remove := openTemporary()
	defer remove()
	_, err := s.PutBatch(ctx, []store.Message{
		{Topic: "Orders", Keys: []string{"order-17", "ada"}, Body: []byte("2 tickets")},
		{Topic: "Orders", Keys: []string{"order-18", "max"}, Body: []byte("1 ticket")},
	})
	check(err)

	result, err := s.QueryContext(ctx, store.Query{Topic: "Orders", Key: "ada"})
	check(err)
	messages, err := result.Records.Messages()
	check(err)
	for _, m := range messages {
		fmt.Printf("%v: %s\n", m.Keys, m.Body)
	}
	// Output: [order-17 ada]: 2 tickets
}

func ExampleStore_EndTransaction() {
	ctx := context.Background()
	s, remove := openTemporary()
	defer remove()

	half, err := s.Put(ctx, &store.Message{Topic: "Orders", Half: true, Properties: store.Properties("").With("PGROUP", "shop")})
	check(err)
	_, end := s.Offsets("Orders", 0)
	fmt.Println("before the commit:", end)

	check(s.EndTransaction(ctx, store.Transaction{Group: "shop", Pos: half.Pos, QueueOffset: half.QueueOffset}, true))
	_, end = s.Offsets("Orders", 0)
	fmt.Println("after the commit:", end)
	// Output:
	// before the commit: 0
	// after the commit: 1
}
