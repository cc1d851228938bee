package main

import (
	"context"
	"io"
	"net/rpc"
	"os"
	"time"

	"dlnode/internal/tool/load"
	"dlnode/store"
)

// workerArg makes this program one member of a group, driven by its parent over
// standard input and output.
const workerArg = "worker"

// pipes joins two pipes into one connection.
type pipes struct {
	io.Reader
	io.WriteCloser
}

func serveWorker() error {
	if err := rpc.Register(&Worker{}); err != nil {
		return err
	}
	rpc.ServeConn(pipes{os.Stdin, os.Stdout})
	return nil
}

// A replica is one member of either system.
type replica interface {
	leads() bool
	// write returns once a majority has synced body.
	write(writer int, seq int64, body []byte) error
	// applied returns the number of messages that this member knows to be committed.
	applied() int64
	// readBack reads this member's messages from its files and counts the whole ones.
	readBack() (int64, error)
}

// A Spec describes a replica.
type Spec struct {
	Dir          string
	Self         store.Peer
	Peers        []store.Peer
	Keyed        bool // dlnode indexes a unique key for each message
	Bolt         bool // raft-boltdb, not dlnode
	LargeBatches bool // raft-boltdb takes all writers in one batch
}

// A Worker is the service that a worker process offers.
type Worker struct {
	replica replica
}

// Open starts the replica.
func (w *Worker) Open(spec Spec, _ *bool) (err error) {
	if spec.Bolt {
		w.replica, err = openBolt(spec)
	} else {
		w.replica, err = openStore(spec)
	}
	return err
}

// Leads reports whether the replica takes writes.
func (w *Worker) Leads(_ bool, leads *bool) error {
	*leads = w.replica.leads()
	return nil
}

// Load runs the writers.
func (w *Worker) Load(o load.Options, result *load.Result) (err error) {
	body := randomBody()
	*result, err = load.Run(context.Background(), o, func(writer int, seq int64) error {
		return w.replica.write(writer, seq, body)
	})
	return err
}

// Count gives the replica time to apply want messages, then counts what it holds.
func (w *Worker) Count(want int64, held *int64) (err error) {
	for deadline := time.Now().Add(patience); w.replica.applied() < want && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	*held, err = w.replica.readBack()
	return err
}

func randomBody() []byte { return randomBytes(bodySize) }
