package main

import (
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

// A boltReplica is hashicorp/raft as it is usually deployed, but spared some work:
// its state machine only counts, and it never snapshots.
type boltReplica struct {
	raft *raft.Raft
	logs *raftboltdb.BoltStore
	fsm  counter
}

func openBolt(spec Spec) (*boltReplica, error) {
	if err := os.MkdirAll(spec.Dir, 0o750); err != nil {
		return nil, err
	}
	logs, err := raftboltdb.New(raftboltdb.Options{
		Path: filepath.Join(spec.Dir, "raft.db"),
		// Commits are synced. The free list is not, and the file is never mapped again.
		BoltOptions: &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, InitialMmapSize: 1 << 30},
	})
	if err != nil {
		return nil, err
	}
	cache, err := raft.NewLogCache(4096, logs)
	if err != nil {
		return nil, err
	}
	transport, err := raft.NewTCPTransportWithLogger(spec.Self.Addr, nil, 3, 10*time.Second, hclog.NewNullLogger())
	if err != nil {
		return nil, err
	}

	config := raft.DefaultConfig()
	config.LocalID = raft.ServerID(spec.Self.ID)
	config.Logger = hclog.NewNullLogger()
	config.BatchApplyCh = true
	config.SnapshotThreshold = math.MaxUint64
	if spec.LargeBatches {
		config.MaxAppendEntries = 256
		config.CommitTimeout = 5 * time.Millisecond // how long a part-sent backlog waits for its next batch
	}

	var members raft.Configuration
	for _, peer := range spec.Peers {
		members.Servers = append(members.Servers, raft.Server{ID: raft.ServerID(peer.ID), Address: raft.ServerAddress(peer.Addr)})
	}
	snapshots := raft.NewDiscardSnapshotStore()
	if err := raft.BootstrapCluster(config, cache, logs, snapshots, transport, members); err != nil {
		return nil, err
	}
	r := &boltReplica{logs: logs}
	r.raft, err = raft.NewRaft(config, &r.fsm, cache, logs, snapshots, transport)
	return r, err
}

func (r *boltReplica) leads() bool { return r.raft.Barrier(time.Second).Error() == nil }

func (r *boltReplica) write(_ int, _ int64, body []byte) error { return r.raft.Apply(body, 0).Error() }

func (r *boltReplica) applied() int64 { return r.fsm.Load() }

func (r *boltReplica) readBack() (held int64, err error) {
	for index := range r.raft.AppliedIndex() {
		var entry raft.Log
		if err := r.logs.GetLog(index+1, &entry); err != nil {
			return 0, err
		}
		if entry.Type == raft.LogCommand && len(entry.Data) == bodySize {
			held++
		}
	}
	return held, nil
}

// A counter is a raft.BatchingFSM that counts commands.
type counter struct{ atomic.Int64 }

func (c *counter) Apply(entry *raft.Log) any {
	if entry.Type == raft.LogCommand {
		c.Add(1)
	}
	return nil
}

func (c *counter) ApplyBatch(entries []*raft.Log) []any {
	for _, entry := range entries {
		c.Apply(entry)
	}
	return make([]any, len(entries))
}

func (*counter) Snapshot() (raft.FSMSnapshot, error) { return nil, errors.ErrUnsupported }

func (*counter) Restore(io.ReadCloser) error { return errors.ErrUnsupported }
