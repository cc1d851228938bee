// Command bench measures dlnode on this machine: its store beside
// hashicorp/raft with raft-boltdb, its client port, its failover, its
// start-up, its restart after a kill, and its rate over many queues.
// docs/performance.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"dlnode/internal/load"
	"dlnode/test/cluster"
)

const (
	bodySize = 1024
	topic    = "bench"
	queues   = 4
	// patience bounds every wait for a group to form or to catch up.
	patience = time.Minute
)

// A bench holds what the parts share.
type bench struct {
	dir    string // removed at the end
	binary string
	load   load.Options
	runs   int
	kills  int

	storedMB   int64
	tail       int64
	manyQueues int
	queueTime  time.Duration
}

var parts = map[string]func(*bench, context.Context) error{
	"store":    (*bench).storeAPI,
	"client":   (*bench).clientPort,
	"failover": (*bench).failover,
	"silent":   (*bench).silentLoss,
	"catchup":  (*bench).catchUp,
	"start":    (*bench).startUp,
	"restart":  (*bench).restart,
	"queues":   (*bench).queueCount,
}

func main() {
	var err error
	if len(os.Args) == 2 && os.Args[1] == workerArg {
		err = serveWorker()
	} else {
		err = run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	var b bench
	list := flag.String("part", "store,client,failover,silent,catchup,start,restart,queues", "the parts to run")
	parent := flag.String("dir", os.TempDir(), "a directory on the disk to measure")
	flag.DurationVar(&b.load.Duration, "duration", 3*time.Second, "the length of one run of store or client")
	flag.Int64Var(&b.load.Count, "count", 1_000_000, "the most messages in one such run")
	flag.IntVar(&b.load.InFlight, "inflight", 256, "writes in flight")
	flag.IntVar(&b.runs, "runs", 5, "the runs of store, client, catchup, start and restart")
	flag.IntVar(&b.kills, "kills", 30, "the runs of failover and silent")
	flag.Int64Var(&b.storedMB, "stored", 10_000, "the MB in restart's large store; the small one has a tenth")
	flag.Int64Var(&b.tail, "tail", 20_000, "the messages past the checkpoint at each of restart's kills")
	flag.IntVar(&b.manyQueues, "queues", 10_000, "the queues that the part of that name compares with 4")
	flag.DurationVar(&b.queueTime, "queue-time", 15*time.Second, "the least length of one run of queues")
	flag.Parse()
	names := strings.Split(*list, ",")
	if flag.NArg() > 0 || slices.ContainsFunc(names, func(name string) bool { return parts[name] == nil }) {
		return errors.New("-part: want store, client, failover, silent, catchup, start, restart or queues, joined by commas")
	}
	if min(b.runs, b.kills, b.load.InFlight, b.manyQueues) < 1 || min(b.load.Count, b.storedMB, b.tail) < 1 || min(b.load.Duration, b.queueTime) <= 0 {
		return errors.New("every number and duration must be above zero")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if b.dir, err = os.MkdirTemp(*parent, "dlnode-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()
	if b.binary, err = cluster.Build(b.dir); err != nil {
		return err
	}
	fmt.Printf("%s %s/%s, %d cores, data under %s\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), *parent)
	for _, name := range names {
		if err := parts[name](&b, ctx); ctx.Err() != nil {
			return context.Cause(ctx) // whatever failed, failed of that
		} else if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// inScratch gives f an empty directory and removes it afterwards, so that the
// disk holds one run's data at a time.
func (b *bench) inScratch(f func(dir string) error) error {
	dir, err := os.MkdirTemp(b.dir, "run-")
	if err != nil {
		return err
	}
	return errors.Join(f(dir), os.RemoveAll(dir))
}
