package jepsenlike

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"dlnode/internal/client"
	"dlnode/internal/remoting"
	"dlnode/store"
	"dlnode/test/cluster"
	"dlnode/test/jepsen-like/history"
)

var (
	seedFlag     = flag.Uint64("seed", 0, "the seed of the faults and the messages; 0 draws one")
	durationFlag = flag.Duration("duration", 0, "repeat each scenario, with the following seeds, for this long")

	binary string
)

func TestMain(m *testing.M) { os.Exit(cluster.Main(m.Run, &binary)) }

// patience bounds every wait for the group to recover.
const patience = time.Minute

// tinyFiles makes every kind of file roll many times in a run.
var tinyFiles = []string{
	"maxMessageSize=65536",
	"mappedFileSizeCommitLog=524288",
	"mappedFileSizeConsumeQueue=20000",
	"maxHashSlotNum=1000",
	"maxIndexNum=10000",
}

// A run is one cluster's life under load. Only the test's goroutine injects
// faults; any goroutine records.
type run struct {
	*testing.T
	cluster *cluster.Cluster
	dir     string
	rng     *rand.Rand
	began   time.Time

	load     context.Context // ends when clients are to stop
	stopLoad context.CancelFunc
	clients  sync.WaitGroup
	serial   atomic.Uint64 // makes keys, groups and topics unique
	acked    atomic.Int64  // sends

	mu      sync.Mutex
	history history.History
}

// play runs a scenario against a new cluster under load, then checks everything.
// With -duration it does so again and again, which bounds memory and disk.
func play(t *testing.T, size int, set []string, scenario func(*run)) {
	seed := *seedFlag
	if seed == 0 {
		seed = uint64(rand.Uint32()) + 1
	}
	for end := time.Now().Add(*durationFlag); ; seed++ {
		passed := t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			r := newRun(t, seed, size, set)
			r.heal()
			r.leader()
			r.startLoad()
			r.awaitProgress()
			scenario(r)
			r.heal()
			r.awaitProgress()
			r.check()
		})
		if !passed || time.Now().After(end) {
			return
		}
	}
}

func newRun(t *testing.T, seed uint64, size int, set []string) *run {
	r := &run{T: t, rng: rand.New(rand.NewPCG(seed, 0)), began: time.Now(), history: history.History{Seed: seed}}
	var err error
	r.dir, err = os.MkdirTemp("", fmt.Sprintf("dlnode-faults-%d-", seed))
	r.must(err)
	// Under ASYNC_FLUSH the pool is the process's own memory, and SIGKILL is allowed to lose it.
	buffered := seed%2 == 0 && !slices.Contains(set, "flushDiskType=ASYNC_FLUSH")
	set = slices.Concat(set, tinyFiles, []string{fmt.Sprint("transientStorePoolEnable=", buffered)})
	r.cluster, err = cluster.New(cluster.Options{Binary: binary, Dir: r.dir, Size: size, Set: set})
	r.must(err)
	r.load, r.stopLoad = context.WithCancel(t.Context())
	t.Cleanup(func() {
		if err := r.cluster.Close(); err != nil {
			t.Error(err)
		}
		r.clients.Wait()
		if !t.Failed() {
			r.must(os.RemoveAll(r.dir))
			return
		}
		data, err := json.Marshal(r.history)
		r.must(errors.Join(err, os.WriteFile(filepath.Join(r.dir, "history.json"), data, 0o600)))
		t.Logf("-seed %d failed; its history, logs and stores are kept in %s", seed, r.dir)
	})
	return r
}

func (r *run) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *run) now() time.Duration { return time.Since(r.began) }

// record appends to one of the history's lists.
func record[T any](r *run, list *[]T, item T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*list = append(*list, item)
}

// patiently returns a context for one wait.
func (r *run) patiently() context.Context {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	r.Cleanup(cancel)
	return ctx
}

func (r *run) leader() *cluster.Node {
	r.Helper()
	leader, err := r.cluster.Leader(r.patiently())
	r.must(err)
	return leader
}

// awaitProgress waits until sends are being acked.
func (r *run) awaitProgress() {
	r.Helper()
	goal := r.acked.Load() + 300
	r.must(r.cluster.Await(r.patiently(), func() error {
		if acked := r.acked.Load(); acked < goal {
			return fmt.Errorf("sends did not resume: %d more acks were due", goal-acked)
		}
		return nil
	}))
}

// check stops the load, reads every replica back, and then stops the nodes to
// examine their files.
func (r *run) check() {
	r.stopLoad()
	r.clients.Wait()
	replicas, end := r.readReplicas()
	violations := history.Check(&r.history, replicas)
	for _, v := range violations[:min(len(violations), 20)] {
		r.Error(v)
	}
	if len(violations) > 0 {
		r.Fatalf("%d violations", len(violations))
	}
	r.checkCoverage()
	for _, n := range r.cluster.Nodes {
		r.checkLookups(n, replicas[0])
	}
	for _, n := range r.cluster.Nodes {
		r.must(n.Stop())
	}
	r.must(checkFiles(r.Context(), r.cluster, end))
}

// readReplicas reads all nodes at one log position, which it returns. A write
// that its client gave up on may still land meanwhile, and then it starts over.
func (r *run) readReplicas() (replicas []history.Replica, end int64) {
	ctx := r.patiently()
	for {
		before, err := r.cluster.Settle(ctx)
		r.must(err)
		replicas = nil
		for _, n := range r.cluster.Nodes {
			var replica history.Replica
			r.must(r.cluster.Await(ctx, func() (err error) {
				replica, err = r.readReplica(ctx, n)
				return err
			}))
			replicas = append(replicas, replica)
		}
		end, err = r.cluster.Settle(ctx)
		r.must(err)
		if end == before {
			return replicas, end
		}
	}
}

func (r *run) readReplica(ctx context.Context, n *cluster.Node) (history.Replica, error) {
	replica := history.Replica{Node: n.ID, Queues: map[history.Queue][]history.Message{}, Offsets: map[string]int64{}, Topics: map[string]int{}}
	for _, q := range queues {
		for offset := int64(0); ; {
			messages, next, err := n.Client.Pull(ctx, q.Topic, q.ID, offset, 0)
			if err != nil {
				return replica, fmt.Errorf("%s, %s: %w", n.ID, q, err)
			}
			if next <= offset {
				break
			}
			replica.Queues[q], offset = append(replica.Queues[q], observe(messages)...), next
		}
	}
	for _, commit := range r.history.Commits {
		if _, ok := replica.Offsets[commit.Group]; ok {
			continue
		}
		offset, err := n.Client.ConsumerOffset(ctx, commit.Group, queues[0].Topic, queues[0].ID)
		if err == nil {
			replica.Offsets[commit.Group] = offset
		} else if !client.HasCode(err, remoting.QueryNotFound) {
			return replica, fmt.Errorf("%s, group %s: %w", n.ID, commit.Group, err)
		}
	}
	for _, creation := range r.history.Creations {
		count, err := n.Client.Queues(ctx, creation.Topic)
		if err == nil {
			replica.Topics[creation.Topic] = count
		} else if !client.HasCode(err, remoting.TopicNotExist) {
			return replica, fmt.Errorf("%s, topic %s: %w", n.ID, creation.Topic, err)
		}
	}
	return replica, nil
}

// checkLookups finds a sample of the stored messages by key and by position.
func (r *run) checkLookups(n *cluster.Node, replica history.Replica) {
	ctx := r.patiently()
	for _, q := range queues {
		held := replica.Queues[q]
		for i := len(held) - 1; i >= 0; i -= len(held)/25 + 1 {
			byKey, keyErr := n.Client.Query(ctx, q.Topic, held[i].Key)
			byPos, posErr := n.Client.Lookup(ctx, held[i].Pos)
			r.must(errors.Join(keyErr, posErr))
			for _, found := range [][]store.Message{byKey, byPos} {
				if got := observe(found); len(got) != 1 || got[0] != held[i] {
					r.Fatalf("%s, %s: looking up %+v found %+v", n.ID, q, held[i], got)
				}
			}
		}
	}
}

// checkCoverage fails a run that gave some check nothing to work on.
func (r *run) checkCoverage() {
	count := map[string]int{"reads": len(r.history.Reads), "offset reads": len(r.history.OffsetReads)}
	for _, s := range r.history.Sends {
		count[string(s.Outcome)+" sends"]++
	}
	for _, c := range r.history.Commits {
		count[string(c.Outcome)+" commits"]++
	}
	for _, c := range r.history.Creations {
		count[string(c.Outcome)+" topics"]++
	}
	r.Logf("%d faults: %v", len(r.history.Faults), count)
	for _, what := range []string{"acked sends", "refused sends", "acked commits", "acked topics", "reads", "offset reads"} {
		if count[what] == 0 {
			r.Errorf("the run had no %s", what)
		}
	}
}
